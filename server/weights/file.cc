#include "server/weights/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <mutex>

#include "absl/strings/match.h"
#include "kernels/base/memory_meter.h"
#include "kernels/base/status_macros.h"
#include "server/weights/file_watch.h"

namespace lanewise {
namespace {

// Reads a range, and fails if the file has been modified. Overwriting it during a load would mix
// two versions of a tensor.
absl::Status ReadAt(int descriptor, const timespec& modified, int64_t offset, int64_t count,
                    void* out) {
  for (int64_t done = 0; done < count;) {
    const ssize_t got =
        pread(descriptor, static_cast<char*>(out) + done, count - done, offset + done);
    if (got == 0) return absl::DataLossError("the file shrank while it was being read");
    if (got < 0 && errno != EINTR) return absl::ErrnoToStatus(errno, "cannot read");
    done += std::max<ssize_t>(got, 0);
  }
  struct stat now = {};
  if (fstat(descriptor, &now) == 0 &&
      (now.st_mtim.tv_sec != modified.tv_sec || now.st_mtim.tv_nsec != modified.tv_nsec)) {
    return absl::DataLossError("the file changed while it was being read");
  }
  return absl::OkStatus();
}

// Explains why a file would not open. A dangling link and a refused permission usually come from
// the way that a folder was mounted into a container.
absl::Status WhyNotOpen(const std::filesystem::path& path, int error) {
  std::error_code ignored;
  const std::filesystem::path target = std::filesystem::read_symlink(path, ignored);
  if (error == ENOENT && !target.empty()) {
    return absl::NotFoundError(absl::StrCat(
        "is a link to ", target.string(), ", which does not exist. In a container, mount a folder ",
        "that holds the link's target too (for a Hugging Face snapshot, the whole models--* ",
        "folder), or mount a copy made with `cp -rL`"));
  }
  absl::Status status = absl::ErrnoToStatus(error, "cannot open");
  if (error != EACCES) return status;
  struct stat info = {};
  const bool reached = stat(path.c_str(), &info) == 0;
  return absl::PermissionDeniedError(
      absl::StrCat(status.message(), "; user ", geteuid(),
                   reached ? " may not read it. Allow that (chmod a+r)"
                           : " may not enter a folder on its path. Allow that (chmod a+rx)",
                   ", or run as its owner (docker run --user ",
                   reached ? absl::StrCat(info.st_uid) : "UID", ")"));
}

// ONNX has no magic number. Its writers put the small ir_version first, and then the tag of one of
// the fields from producer_name to opset_import.
bool StartsAsOnnx(absl::string_view start) {
  return start.size() > 2 && start[0] == 0x08 && start[1] >= 3 && start[1] < 32 &&
         absl::StrContains("\x12\x1a\x22\x28\x32\x3a\x42", start[2]);
}

absl::Status NeedsConverter(const char* format, const char* extra) {
  return Invalid("is ", format, "; convert it with `lanewise-convert FILE model.safetensors`, ",
                 "from the Python package `lanewise[", extra, "]`");
}

}  // namespace

absl::StatusOr<std::shared_ptr<const File>> File::Open(const std::filesystem::path& path) {
  // O_NONBLOCK, or opening a named pipe would hang.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return WhyNotOpen(path, errno);
  const std::shared_ptr<void> closer(nullptr, [descriptor](void*) { close(descriptor); });
  struct stat info = {};
  if (fstat(descriptor, &info) != 0 || !S_ISREG(info.st_mode)) {
    return Invalid(S_ISDIR(info.st_mode) ? "is a folder" : "is not a regular file");
  }
  LANEWISE_RETURN_IF_ERROR(ScopedFileWatch::Note(path, descriptor, info));
  return std::make_shared<const File>(info.st_size, [descriptor, closer, modified = info.st_mtim](
                                                        int64_t offset, int64_t count, void* out) {
    return ReadAt(descriptor, modified, offset, count, out);
  });
}

std::shared_ptr<const File> File::InMemory(std::string bytes) {
  const int64_t size = std::ssize(bytes);
  return std::make_shared<const File>(
      size, [bytes = std::move(bytes)](int64_t offset, int64_t count, void* out) {
        bytes.copy(static_cast<char*>(out), count, offset);
        return absl::OkStatus();
      });
}

std::shared_ptr<const File> File::Deferred(int64_t size,
                                           std::function<absl::StatusOr<std::string>()> make) {
  struct Made {
    std::once_flag once;
    absl::StatusOr<std::string> bytes;
  };
  return std::make_shared<const File>(
      size, [size, made = std::make_shared<Made>(), make = std::move(make)](
                int64_t offset, int64_t count, void* out) {
        std::call_once(made->once, [&] {
          // The charge is doubled, since the bytes that it is made from are in memory too.
          const absl::Status room = ScopedMemoryMeter::Charge(2 * size);
          made->bytes = room.ok() ? make() : room;
        });
        if (made->bytes.ok()) made->bytes->copy(static_cast<char*>(out), count, offset);
        return made->bytes.status();
      });
}

absl::Status File::Read(int64_t offset, int64_t count, void* out) const {
  LANEWISE_RETURN_IF_ERROR(CheckHolds(offset + count));
  return read_(offset, count, out);
}

absl::StatusOr<std::string> File::ReadStart(int64_t count) const {
  count = std::min(count, size_);
  std::string bytes(count, '\0');
  LANEWISE_RETURN_IF_ERROR(Read(0, count, bytes.data()));
  return bytes;
}

absl::Status File::CheckHolds(int64_t needed) const {
  if (size_ >= needed) return absl::OkStatus();
  return Invalid("the file is cut off (truncated): it has ", size_, " bytes and needs at least ",
                 needed, "; was its download or copy incomplete?");
}

absl::Status File::CheckNotPlaceholder() const {
  if (size_ == 0) return Invalid("the file is empty; was its download or copy incomplete?");
  LANEWISE_ASSIGN_OR_RETURN(const std::string start, ReadStart(64));
  if (absl::StartsWith(start, "version https://git-lfs")) {
    return Invalid("is a Git LFS pointer, not the data itself; run `git lfs pull`");
  }
  if (absl::StartsWithIgnoreCase(start, "<!doctype") ||
      absl::StartsWithIgnoreCase(start, "<html")) {
    return Invalid("is an HTML page, not the data itself; download the raw file");
  }
  return absl::OkStatus();
}

absl::Status File::CheckNotImpostor() const {
  LANEWISE_RETURN_IF_ERROR(CheckNotPlaceholder());
  LANEWISE_ASSIGN_OR_RETURN(const std::string start, ReadStart(64));
  // A safetensors file opens with a length, which could spell anything, and then a brace.
  if (start.size() > 8 && start[8] == '{') return absl::OkStatus();
  if (absl::StartsWith(start, "PK\x03\x04")) {
    return NeedsConverter("a zip archive (such as a PyTorch checkpoint)", "torch");
  }
  if (absl::StartsWith(start, "\x80\x02\x8a")) return NeedsConverter("a PyTorch pickle", "torch");
  if (StartsAsOnnx(start))
    return NeedsConverter("an ONNX model, which only a \"graph\" runs whole", "onnx");
  for (const auto& [magic, name] :
       {std::pair{"GGUF", "a GGUF file"}, std::pair{"\x1f\x8b\x08", "a gzip archive"}}) {
    if (absl::StartsWith(start, magic)) {
      return Invalid("is ", name, "; save its tensors as safetensors or npy");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadSmallFile(const std::filesystem::path& path, int64_t most) {
  LANEWISE_ASSIGN_OR_RETURN(const auto file, File::Open(path));
  if (file->size() > most) return Invalid("has ", file->size(), " bytes, expected at most ", most);
  return file->ReadStart(most);
}

}  // namespace lanewise
