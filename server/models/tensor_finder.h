// Turns the tensor references in a manifest into stored tensors.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/weights/checkpoint.h"
#include "server/weights/stored_tensor.h"

namespace lanewise {

// A reference is a name in the model's file (Checkpoint::Find), or the path of an npy file.
class TensorFinder {
 public:
  explicit TensorFinder(std::filesystem::path manifest_folder)
      : folder_(std::move(manifest_folder)) {}

  // Sets the model's file, which may be empty. Models in a row that share a file share its header.
  absl::Status UseFile(const std::string& file);

  // In these, `key` is where the reference stands in the manifest, and errors name it.

  // The op's main tensor, which needs no reference if the model's file is an npy file.
  absl::StatusOr<std::vector<StoredTensor>> FindWeight(const std::string& key,
                                                       const std::string& reference) const;
  // Any other.
  absl::StatusOr<std::vector<StoredTensor>> Find(const std::string& key,
                                                 const std::string& reference) const;

  // The same two for one tensor, read whole. Read gives nothing for an empty reference.
  absl::StatusOr<Tensor> ReadWeight(const std::string& key, const std::string& reference) const;
  absl::StatusOr<std::optional<Tensor>> Read(const std::string& key,
                                             const std::string& reference) const;

  bool FileHas(const std::string& name) const { return checkpoint_ && checkpoint_->Has(name); }

  // "key: file: name", to put before an error about what was found.
  std::string Context(const std::string& key, const std::string& reference) const;

 private:
  absl::StatusOr<Tensor> ReadOne(const std::vector<StoredTensor>& found, const std::string& key,
                                 const std::string& reference) const;
  absl::StatusOr<std::vector<StoredTensor>> Resolve(const std::string& reference) const;

  std::filesystem::path folder_;
  std::string file_;
  std::optional<Checkpoint> checkpoint_;
};

inline std::optional<TensorView> ViewOf(const std::optional<Tensor>& tensor) {
  return tensor ? std::optional(tensor->view()) : std::nullopt;
}

}  // namespace lanewise
