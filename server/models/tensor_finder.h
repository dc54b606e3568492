// Turns the tensor references in a manifest into stored tensors.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/models/onnx/source.h"
#include "server/weights/checkpoint.h"
#include "server/weights/json.h"
#include "server/weights/stored_tensor.h"

namespace lanewise {

// A reference is a name in the model's file (Checkpoint::Find), or the path of an npy file.
class TensorFinder {
 public:
  using Found = std::map<std::string, std::vector<StoredTensor>>;  // By key.

  explicit TensorFinder(std::filesystem::path manifest_folder)
      : folder_(std::move(manifest_folder)) {}

  // For an upload: it has that one file, and opens no other.
  explicit TensorFinder(Checkpoint upload) : checkpoint_(std::move(upload)) {}
  explicit TensorFinder(OnnxSource upload) : onnx_(std::move(upload)) {}

  // Opens the model's file, if it has one. Models in a row that share a checkpoint share its
  // header.
  absl::Status UseFileOf(const v1::ModelConfig& config);

  // The file of a graph, which is read whole rather than searched for tensors.
  absl::StatusOr<OnnxSource> onnx() const;

  // In these, `key` is where the reference stands in the manifest, and errors name it.

  // The op's main tensor, which needs no reference if the model's file is an npy file.
  absl::StatusOr<std::vector<StoredTensor>> FindWeight(const std::string& key,
                                                       const std::string& reference);
  // Any other.
  absl::StatusOr<std::vector<StoredTensor>> Find(const std::string& key,
                                                 const std::string& reference);
  // One of the tensors that `op` knows by name, so that the manifest has no key for it. If the
  // file has `alias`, that stands in for it.
  absl::StatusOr<std::vector<StoredTensor>> FindFixed(const std::string& op,
                                                      const std::string& name,
                                                      const std::string& alias = "");

  // The first two for one tensor, read whole. Read gives nothing for an empty reference.
  absl::StatusOr<Tensor> ReadWeight(const std::string& key, const std::string& reference);
  absl::StatusOr<std::optional<Tensor>> Read(const std::string& key, const std::string& reference);

  // Here `reference` is a path, or the text of an object. If it is empty, the file called `usual`
  // beside the model's is read, if there is one.
  absl::StatusOr<std::optional<Json>> ReadJson(const std::string& key, const std::string& reference,
                                               const std::string& usual);
  // The same for the checkpoint's config.json, which must be there.
  absl::StatusOr<Json> ReadConfig(const std::string& key, const std::string& reference);
  // What such a file means to the model counts as found, as a tensor of text.
  void NoteMeaning(const std::string& key, std::string meaning);

  bool is_upload() const { return !folder_; }
  bool FileHas(const std::string& name) const { return checkpoint_ && checkpoint_->Has(name); }

  // Goes before the keys of what is found from now on, since a chain's steps repeat their keys.
  void set_scope(std::string scope) { scope_ = std::move(scope); }

  // What has been looked up since the last time.
  Found TakeFound() { return std::exchange(found_, {}); }
  // The same, as its size in the files. For a graph, the size of its file.
  int64_t TakeStoredBytes();

  // "key: file: name", to put before an error about what was found.
  std::string Context(const std::string& key, const std::string& reference) const;

 private:
  absl::StatusOr<Tensor> ReadOne(const std::vector<StoredTensor>& found, const std::string& key,
                                 const std::string& reference) const;
  absl::StatusOr<std::vector<StoredTensor>> Note(const std::string& key,
                                                 absl::StatusOr<std::vector<StoredTensor>> tensors);
  absl::StatusOr<Checkpoint> Open(const std::string& path) const;
  absl::StatusOr<std::vector<StoredTensor>> Resolve(const std::string& reference) const;

  std::optional<std::filesystem::path> folder_;
  std::string file_;
  std::optional<Checkpoint> checkpoint_;
  std::optional<OnnxSource> onnx_;
  std::string scope_;
  Found found_;
};

inline std::optional<TensorView> ViewOf(const std::optional<Tensor>& tensor) {
  return tensor ? std::optional(tensor->view()) : std::nullopt;
}

}  // namespace lanewise
