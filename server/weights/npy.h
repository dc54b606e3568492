// NumPy's npy files, in either byte order and either axis order.
#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/base/tensor.h"
#include "server/weights/file.h"
#include "server/weights/stored_tensor.h"

namespace lanewise {

// The file's tensor, without a name.
absl::StatusOr<StoredTensor> OpenNpy(const std::shared_ptr<const File>& file);

// Errors from these two name the path.
absl::StatusOr<Tensor> ReadNpy(const std::filesystem::path& path);
// Replaces a regular file whole or not at all.
absl::Status WriteNpy(const std::filesystem::path& path, const TensorView& tensor);

}  // namespace lanewise
