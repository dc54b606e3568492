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

// One JSON object within a config. A bad value records an error in `status`, unless there already
// is one, and reads as the fallback. So a caller reads many keys and checks the status once.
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
  // If `fallback` is nothing, the key is required.
  int64_t Integer(const std::string& key, std::optional<int64_t> fallback, int64_t least = 1,
                  int64_t most = kMaxLength) const;
  double Number(const std::string& key, std::optional<double> fallback, double least,
                double most = 1e30) const;
  // A list of up to `longest` integers, each from 1 to `most`.
  std::vector<int64_t> Integers(const std::string& key, std::vector<int64_t> fallback,
                                int64_t longest, int64_t most) const;
  bool Flag(const std::string& key, bool fallback) const;

  // Refuses the key unless it is absent or has this value, which is the only one that Lanewise
  // supports.
  void Only(const std::string& key, const Json& value) const;
  void Refuse(const std::string& key, absl::string_view expected) const;

 private:
  const Json& json_;
  std::string path_;
  absl::Status& status_;
};

// Reads the attention heads and their RoPE into `shape`, which arrives holding the width and the
// model's defaults. A default head width of 0 means the width divided by the number of heads.
void ReadHeads(const ConfigSection& model, TransformerShape& shape);

// Returns the settings that affect a transformer's answers, as text. Fingerprints hash this text,
// so its form must never change.
std::string MeaningOf(const TransformerShape& shape);

}  // namespace lanewise
