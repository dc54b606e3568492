// Reads the config.json of a checkpoint, as the transformers library writes it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/graph/nodes/transformer.h"
#include "server/weights/json.h"

namespace lanewise {

inline constexpr int64_t kMaxLayers = 256;

// An object within a config. It keeps the first error, and gives the fallback in its place.
class ConfigSection {
 public:
  static constexpr int64_t kMaxLength = int64_t{1} << 16;

  ConfigSection(const Json& json, std::string path, absl::Status& status)
      : json_(json), path_(std::move(path)), status_(status) {}

  bool Has(const std::string& key) const { return json_.contains(key) && !json_[key].is_null(); }
  bool IsNull(const std::string& key) const { return json_.contains(key) && json_[key].is_null(); }
  bool Is(const std::string& key, const Json& value) const {
    return Has(key) && json_[key] == value;
  }

  ConfigSection Child(const std::string& key) const;
  // Without a fallback, the key must be there.
  int64_t Integer(const std::string& key, std::optional<int64_t> fallback, int64_t least = 1,
                  int64_t most = kMaxLength) const;
  double Number(const std::string& key, std::optional<double> fallback, double least,
                double most = 1e30) const;
  // A list of up to `longest` integers, each from 1 to `most`.
  std::vector<int64_t> Integers(const std::string& key, std::vector<int64_t> fallback,
                                int64_t longest, int64_t most) const;
  bool Flag(const std::string& key, bool fallback) const;

  // For a key of which only the default is supported.
  void Only(const std::string& key, const Json& value) const;
  void Refuse(const std::string& key, absl::string_view expected) const;

 private:
  const Json& json_;
  std::string path_;
  absl::Status& status_;
};

// Reads the heads of attention and their RoPE into `shape`, which comes with its width and the
// model's defaults. A head width of 0 means an equal share of the width.
void ReadHeads(const ConfigSection& model, TransformerShape& shape);

// Text that differs only if a transformer's answers may. Fingerprints hash it, so it never changes.
std::string MeaningOf(const TransformerShape& shape);

}  // namespace lanewise
