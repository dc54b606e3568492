// Reading and writing files.
//
// Files are read with pread rather than mapped, so that one truncated during a load gives an error
// instead of SIGBUS, and a loaded model owes nothing to the disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace lanewise {

// Thread-safe. Its errors leave naming the file to the caller.
class File {
 public:
  static absl::StatusOr<std::shared_ptr<const File>> Open(const std::filesystem::path& path);

  // `read` is asked only for ranges within `size`.
  using Reader = std::function<absl::Status(int64_t offset, int64_t count, void* out)>;
  File(int64_t size, Reader read) : size_(size), read_(std::move(read)) {}

  static std::shared_ptr<const File> InMemory(std::string bytes);
  // A file whose `size` bytes are made by `make` at the first read, and then kept in memory.
  static std::shared_ptr<const File> Deferred(int64_t size,
                                              std::function<absl::StatusOr<std::string>()> make);

  int64_t size() const { return size_; }

  absl::Status Read(int64_t offset, int64_t count, void* out) const;
  // The first `count` bytes, or all if there are fewer.
  absl::StatusOr<std::string> ReadStart(int64_t count) const;

  // Fails, saying that the file is cut off, if it has fewer than `needed` bytes.
  absl::Status CheckHolds(int64_t needed) const;

  // Fails, saying what the file is, if it is a common result of a bad download: empty, a Git LFS
  // pointer or a web page.
  absl::Status CheckNotPlaceholder() const;
  // Does CheckNotPlaceholder, and also fails for a format that must be converted first, such as a
  // PyTorch pickle.
  absl::Status CheckNotImpostor() const;

 private:
  int64_t size_;
  Reader read_;
};

// The whole of a file of at most `most` bytes.
absl::StatusOr<std::string> ReadSmallFile(const std::filesystem::path& path, int64_t most);

// Writes `parts` to a file, whole or not at all. A device or a pipe is written in place, and a link
// is written through. Errors name the path.
absl::Status ReplaceFile(const std::filesystem::path& path,
                         absl::Span<const absl::string_view> parts);

// Checks that ReplaceFile is likely to succeed, so that a command can fail before its work instead
// of after.
absl::Status CheckReplaceable(const std::filesystem::path& path);

}  // namespace lanewise
