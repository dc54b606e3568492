// The one file compiled as C++23, for resize_and_overwrite.
#include "kernels/base/unfilled_string.h"

#include <sys/mman.h>

#include <cstdint>

namespace lanewise {
namespace {

// Huge pages take far fewer faults, and are quicker to write. This is only advice to the operating
// system, so a refusal is harmless.
void AskForHugePages(std::string& bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  const size_t lead = -reinterpret_cast<uintptr_t>(bytes.data()) % kHugePage;
  if (bytes.size() >= lead + kHugePage)
    madvise(bytes.data() + lead, (bytes.size() - lead) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace

std::string UnfilledString(size_t size) {
  std::string bytes;
  bytes.resize_and_overwrite(size, [size](char* /*data*/, size_t /*room*/) { return size; });
  AskForHugePages(bytes);
  return bytes;
}

}  // namespace lanewise
