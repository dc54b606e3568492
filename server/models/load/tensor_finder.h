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
#include "server/models/load/fingerprint.h"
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

  // These two are for an upload. The finder then has that one file, and opens no other.
  explicit TensorFinder(Checkpoint upload) : checkpoint_(std::move(upload)) {}
  explicit TensorFinder(OnnxSource upload) : onnx_(std::move(upload)) {}

  // Opens the model's file, if it has one. Models in a row that share a checkpoint share its
  // header.
  absl::Status UseFileOf(const v1::ModelConfig& config);

  // The file of a graph, which is read whole rather than searched for tensors.
  absl::StatusOr<OnnxSource> onnx() const;

  // In the methods below, `key` is the reference's path in the manifest, such as "dense.bias".
  // Errors name it. Read tensors in the alphabetical order of their keys, so that the fingerprint
  // needs no second pass over the file.

  // Finds the op's main tensor, which needs no reference if the model's file is an npy file.
  absl::StatusOr<std::vector<StoredTensor>> FindWeight(const std::string& key,
                                                       const std::string& reference);
  // Finds any other tensor. A reference with a "*" finds several.
  absl::StatusOr<std::vector<StoredTensor>> Find(const std::string& key,
                                                 const std::string& reference);
  // Finds a tensor that `op` knows by name, and that has no key in the manifest. If the file has
  // `alias`, that is taken instead.
  absl::StatusOr<std::vector<StoredTensor>> FindFixed(const std::string& op,
                                                      const std::string& name,
                                                      const std::string& alias = "");

  // These are FindWeight and Find for exactly one tensor, which they also read. Read returns
  // nothing for an empty reference.
  absl::StatusOr<Tensor> ReadWeight(const std::string& key, const std::string& reference);
  absl::StatusOr<std::optional<Tensor>> Read(const std::string& key, const std::string& reference);

  // Reads JSON from `reference`, which is a path or the text of an object. If it is empty, this
  // reads the file called `usual` beside the model's file, if there is one.
  absl::StatusOr<std::optional<Json>> ReadJson(const std::string& key, const std::string& reference,
                                               const std::string& usual);
  // Calls ReadJson for the checkpoint's config.json, which is required.
  absl::StatusOr<Json> ReadConfig(const std::string& key, const std::string& reference);
  // Adds text to the fingerprint. Models use it for the settings in their configs that affect their
  // answers.
  void NoteMeaning(const std::string& key, std::string meaning);

  bool is_upload() const { return !folder_; }
  bool FileHas(const std::string& name) const { return checkpoint_ && checkpoint_->Has(name); }

  // Sets a prefix for the keys of what is found from now on, since the steps of a chain have the
  // same keys.
  void set_scope(std::string scope) { scope_ = std::move(scope); }

  // What is found from now on is added to `fingerprinter`, unless that is null.
  void set_fingerprinter(Fingerprinter* fingerprinter) { fingerprinter_ = fingerprinter; }

  // Returns and forgets what has been found so far.
  Found TakeFound() { return std::exchange(found_, {}); }
  // Forgets what has been found, and returns its size in the files. For a graph, that is the size
  // of its file.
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
  Fingerprinter* fingerprinter_ = nullptr;
};

inline std::optional<TensorView> ViewOf(const std::optional<Tensor>& tensor) {
  return tensor ? std::optional(tensor->view()) : std::nullopt;
}

}  // namespace lanewise
