#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "kernels/base/status_macros.h"
#include "server/weights/file.h"

namespace lanewise {
namespace {

namespace fs = std::filesystem;

absl::Status CannotWrite(const fs::path& path, int error) {
  absl::Status status =
      absl::ErrnoToStatus(error != 0 ? error : EIO, path.string() + ": cannot write");
  if (error != EACCES) return status;
  return absl::PermissionDeniedError(
      absl::StrCat(status.message(), " to user ", geteuid(),
                   "; in a container, run as the folder's owner (docker run --user UID)"));
}

bool IsSpecial(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return fs::exists(path, ignored);
  // Standard output may be redirected to a regular file, such as a log. That must not be replaced.
  return fs::equivalent(path, "/dev/stdout", ignored) ||
         fs::equivalent(path, "/dev/stderr", ignored);
}

bool Write(const fs::path& path, absl::Span<const absl::string_view> parts,
           std::ios::openmode mode) {
  std::ofstream out(path, std::ios::binary | mode);
  for (const absl::string_view part : parts) out.write(part.data(), std::ssize(part));
  out.close();
  return out.good();
}

}  // namespace

absl::Status ReplaceFile(const fs::path& path, absl::Span<const absl::string_view> parts) {
  if (IsSpecial(path))
    return Write(path, parts, std::ios::app) ? absl::OkStatus() : CannotWrite(path, errno);
  std::error_code error;
  const fs::path target = fs::weakly_canonical(path, error);
  if (error) return CannotWrite(path, error.value());
  const fs::path partial = absl::StrCat(target.string(), ".", getpid(), ".partial");
  struct stat old = {};
  const auto keep_mode = [&] {
    return stat(target.c_str(), &old) != 0 || chmod(partial.c_str(), old.st_mode & 0777) == 0 ||
           errno == EPERM;
  };
  if (Write(partial, parts, std::ios::trunc) && keep_mode() &&
      std::rename(partial.c_str(), target.c_str()) == 0)
    return absl::OkStatus();
  const int cause = errno;
  fs::remove(partial, error);
  return CannotWrite(path, cause);
}

absl::Status CheckReplaceable(const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) return CannotWrite(path, EISDIR);
  const fs::path written =
      IsSpecial(path) ? path
                      : fs::weakly_canonical(fs::absolute(path, error), error).parent_path() / "";
  return access(written.c_str(), W_OK) == 0 ? absl::OkStatus() : CannotWrite(path, errno);
}

}  // namespace lanewise
