// NumPy's npz files: zip archives of npy files, compressed or not.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "server/weights/file.h"
#include "server/weights/stored_tensor.h"

namespace lanewise {

// Whether these, the first kNpzStartBytes of a file, begin a zip archive with an npy file in front.
inline constexpr int64_t kNpzStartBytes = 1024;
bool StartsAsNpz(absl::string_view start);

// A member is inflated when it is first read. One that is no array of numbers, such as a string,
// has no dtype, and reads as its whole npy file.
absl::StatusOr<std::vector<StoredTensor>> OpenNpz(const std::shared_ptr<const File>& file);

}  // namespace lanewise
