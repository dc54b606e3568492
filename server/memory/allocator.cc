#include "server/memory/allocator.h"

#include <fcntl.h>
#include <unistd.h>

#include <sstream>

#include "absl/strings/str_cat.h"
#include "kernels/base/aligned_buffer.h"

// The sanitizers bring an allocator of their own.
#ifdef LANEWISE_TCMALLOC
#include <gperftools/malloc_extension.h>
#endif

namespace lanewise {
namespace {

int64_t HeapFigure([[maybe_unused]] const char* name) {
  size_t bytes = 0;
#ifdef LANEWISE_TCMALLOC
  MallocExtension::instance()->GetNumericProperty(name, &bytes);
#endif
  return static_cast<int64_t>(bytes);
}

}  // namespace

void SetUpAllocator(int64_t ceiling) {
#ifdef LANEWISE_TCMALLOC
  MallocExtension::instance()->SetMemoryReleaseRate(0);
#endif
  static int64_t most;
  most = ceiling;
  AlignedBuffer::SetCheck([] {
    const int64_t needed = BytesInUse();
    if (needed <= most) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrCat("the server would need ", needed,
                                                     " bytes, and its memory limit allows ", most));
  });
}

int64_t BytesInUse() {
  return HeapFigure("generic.current_allocated_bytes") + AlignedBuffer::MappedBytes();
}

int64_t ResidentBytes() {
  // The file stays open, since descriptors may run out just when memory does.
  static const int statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  char text[128] = {};
  int64_t size = 0;
  int64_t resident = 0;
  int64_t of_files = 0;
  if (pread(statm, text, sizeof(text) - 1, 0) > 0)
    std::istringstream(text) >> size >> resident >> of_files;
  return (resident - of_files) * sysconf(_SC_PAGESIZE);
}

void GiveBackMemory([[maybe_unused]] int64_t keep) {
#ifdef LANEWISE_TCMALLOC
  if (keep == 0) return MallocExtension::instance()->ReleaseFreeMemory();
  if (const int64_t free = HeapFigure("tcmalloc.pageheap_free_bytes"); free > keep)
    MallocExtension::instance()->ReleaseToSystem(free - keep);
#endif
}

}  // namespace lanewise
