#include "server/weights/file_watch.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <thread>
#include <utility>

#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

using std::chrono::nanoseconds;

thread_local ScopedFileWatch* current_watch = nullptr;

enum class Writers : uint8_t { kNone, kSome, kUnknown };

// Linux grants a lease for reading only if nobody has the file open, or mapped, for writing. It
// tells only the file's owner and root. A network file system refuses for other reasons too.
Writers WritersOf(int descriptor) {
  // A writer that comes while the lease is held sends us a signal. This one is ignored by default.
  fcntl(descriptor, F_SETSIG, SIGURG);
  if (fcntl(descriptor, F_SETLEASE, F_RDLCK) == 0) {
    fcntl(descriptor, F_SETLEASE, F_UNLCK);
    return Writers::kNone;
  }
  const bool refused = errno == EAGAIN;
  struct statfs system = {};
  fstatfs(descriptor, &system);
  const auto type = static_cast<uint32_t>(system.f_type);
  const bool remote =
      type == NFS_SUPER_MAGIC || type == CIFS_SUPER_MAGIC || type == SMB2_SUPER_MAGIC;
  return refused && !remote ? Writers::kSome : Writers::kUnknown;
}

// Text that is half written does not parse, so an editor or a script may keep it open.
bool MayStayOpen(const std::filesystem::path& path) { return path.extension() == ".json"; }

nanoseconds SinceEpoch(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + nanoseconds(time.tv_nsec);
}

// A writer can set the time of modification back, but not that of the last change.
bool SameVersion(const struct stat& a, const struct stat& b) {
  return a.st_ino == b.st_ino && a.st_size == b.st_size &&
         SinceEpoch(a.st_ctim) == SinceEpoch(b.st_ctim);
}

absl::Status StillWritten() {
  return absl::FailedPreconditionError(
      "is still being written: a process has it open for writing; try again once that has ended");
}

absl::Status CheckUnchanged(const std::filesystem::path& path, const struct stat& before) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat now = {};
  const bool written = !MayStayOpen(path) && WritersOf(descriptor) == Writers::kSome;
  const bool same = fstat(descriptor, &now) == 0 && SameVersion(before, now);
  close(descriptor);
  if (!same) return absl::DataLossError("the file changed while the models were being read");
  return written ? StillWritten() : absl::OkStatus();
}

}  // namespace

ScopedFileWatch::ScopedFileWatch() : outer_(std::exchange(current_watch, this)) {}
ScopedFileWatch::~ScopedFileWatch() { current_watch = outer_; }

absl::Status ScopedFileWatch::Note(const std::filesystem::path& path, int descriptor,
                                   const struct stat& info) {
  if (current_watch == nullptr) return absl::OkStatus();
  const Writers writers = MayStayOpen(path) ? Writers::kNone : WritersOf(descriptor);
  if (writers == Writers::kSome) return StillWritten();
  current_watch->files_.emplace(path, Seen{info, writers == Writers::kNone});
  return absl::OkStatus();
}

absl::Status ScopedFileWatch::Confirm() const {
  constexpr int64_t kWrittenAtOneGo = 1 << 20;
  const nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  nanoseconds wait(0);
  for (const auto& [path, seen] : files_) {
    const bool simple = seen.writers_known && seen.info.st_size < kWrittenAtOneGo;
    const nanoseconds quiet = std::chrono::milliseconds(simple ? 50 : 1000);
    // A file server's clock may be ahead of ours.
    wait = std::max(wait, std::min(quiet, SinceEpoch(seen.info.st_ctim) + quiet - now));
  }
  std::this_thread::sleep_for(wait);
  for (const auto& [path, seen] : files_)
    LANEWISE_RETURN_IF_ERROR(InContext(path.string(), CheckUnchanged(path, seen.info)));
  return absl::OkStatus();
}

}  // namespace lanewise
