// Makes sure that a load saw one version of each of its files.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <map>

#include "absl/status/status.h"

namespace lanewise {

// While it lives, it notes every file that this thread opens as a File.
class ScopedFileWatch {
 public:
  ScopedFileWatch();
  ~ScopedFileWatch();
  ScopedFileWatch(const ScopedFileWatch&) = delete;
  ScopedFileWatch& operator=(const ScopedFileWatch&) = delete;

  // Fails if some process has the file open for writing. `info` is from `descriptor`.
  static absl::Status Note(const std::filesystem::path& path, int descriptor,
                           const struct stat& info);

  // Call this after the last read. Fails, naming the file, if any has changed since it was first
  // opened or is being written. A writer may be between two pieces or two files, so a file that was
  // changed a moment ago is first given up to a second in which to change again.
  absl::Status Confirm() const;

 private:
  struct Seen {
    struct stat info;
    bool writers_known;
  };

  std::map<std::filesystem::path, Seen> files_;
  ScopedFileWatch* outer_;
};

}  // namespace lanewise
