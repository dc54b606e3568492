// The named tensors of a weight file, whatever its format.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/weights/file.h"
#include "server/weights/stored_tensor.h"

namespace lanewise {

// Its errors name the file. Tensors go by their names without PyTorch's wrappers (torch_names.h),
// unless two would then share one.
class Checkpoint {
 public:
  // `path` is a safetensors file, a sharded index (*.json), a folder that holds
  // model.safetensors.index.json or model.safetensors, or an npy or npz file. Reads only headers.
  static absl::StatusOr<Checkpoint> Open(const std::filesystem::path& path);

  // Reads a file that is already open, and that is not an index. Errors use `label` as its path.
  static absl::StatusOr<Checkpoint> Of(const std::string& label,
                                       const std::shared_ptr<const File>& file);

  // Finds the tensor called `name`. If that has a "*", it finds all that have a number in that
  // place, in numeric order and with none skipped. An npy file's tensor has no name, so any name
  // without a "*" finds it. `name` may include PyTorch's wrappers. Finding one part of a
  // reparametrised weight is an error.
  absl::StatusOr<std::vector<StoredTensor>> Find(const std::string& name) const;

  bool Has(const std::string& name) const { return tensors_.contains(name); }

  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }
  const std::filesystem::path& path() const { return path_; }
  bool is_npy() const { return is_npy_; }

 private:
  Checkpoint() = default;

  absl::Status ReadFile();
  absl::Status Read(const std::shared_ptr<const File>& file);
  absl::Status ReadIndex();
  void DropWrappers();
  absl::StatusOr<std::vector<StoredTensor>> FindOne(const std::string& name) const;
  absl::StatusOr<std::vector<StoredTensor>> FindNumbered(const std::string& pattern) const;
  absl::Status Missing(const std::string& name) const;

  std::filesystem::path path_;
  bool is_npy_ = false;
  bool drops_wrappers_ = false;
  std::map<std::string, StoredTensor> tensors_;
};

}  // namespace lanewise
