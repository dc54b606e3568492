// The one file compiled as C++23, for resize_and_overwrite. It is correct as C++20 too.
#include "kernels/base/unfilled_string.h"

#include <sys/mman.h>

#include <cstdint>
#include <list>
#include <mutex>

namespace lanewise {
namespace {

constexpr size_t kMostSpareBytes = size_t{64} << 20;
constexpr size_t kMostSpares = 8;

struct Spares {
  std::mutex mutex;
  std::list<std::string> strings;  // Newest first.
  size_t bytes = 0;
};

// Never destroyed: other threads may still be at work when the program exits.
Spares& TheSpares() {
  static auto* const spares = new Spares;
  return *spares;
}

// A much larger string would hold memory that no budget counts.
std::string TakeSpare(size_t size) {
  Spares& spares = TheSpares();
  const std::lock_guard lock(spares.mutex);
  for (auto each = spares.strings.begin(); each != spares.strings.end(); ++each) {
    if (each->capacity() < size || each->capacity() > size + size / 4) continue;
    spares.bytes -= each->capacity();
    std::string spare = std::move(*each);
    spares.strings.erase(each);
    return spare;
  }
  return {};
}

// Huge pages take far fewer faults, and are quicker to write. It is advice: refusal is harmless.
void AskForHugePages(std::string& bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  const size_t lead = -reinterpret_cast<uintptr_t>(bytes.data()) % kHugePage;
  if (bytes.size() >= lead + kHugePage)
    madvise(bytes.data() + lead, (bytes.size() - lead) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace

std::string UnfilledString(size_t size) {
  std::string bytes = size < kLeastRecycledBytes ? std::string() : TakeSpare(size);
#if defined(__cpp_lib_string_resize_and_overwrite)
  bytes.resize_and_overwrite(size, [size](char* /*data*/, size_t /*room*/) { return size; });
#else
  bytes.resize(size);
#endif
  AskForHugePages(bytes);
  return bytes;
}

void RecycleString(std::string&& bytes) {
  if (bytes.capacity() < kLeastRecycledBytes || bytes.capacity() > kMostSpareBytes) return;
  std::list<std::string> dropped;  // Freed after the lock is given up.
  Spares& spares = TheSpares();
  const std::lock_guard lock(spares.mutex);
  spares.bytes += bytes.capacity();
  spares.strings.push_front(std::move(bytes));
  while (spares.bytes > kMostSpareBytes || spares.strings.size() > kMostSpares) {
    spares.bytes -= spares.strings.back().capacity();
    dropped.splice(dropped.end(), spares.strings, std::prev(spares.strings.end()));
  }
}

}  // namespace lanewise
