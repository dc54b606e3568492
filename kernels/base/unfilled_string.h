// Zeroing an output that a kernel is about to overwrite can cost half as much as the kernel, and
// faulting its pages in several times as much.
#pragma once

#include <cstddef>
#include <string>

namespace lanewise {

// Smaller strings are not worth keeping, since malloc keeps their memory itself.
inline constexpr size_t kLeastRecycledBytes = size_t{256} << 10;

// Has arbitrary contents. Thread-safe.
std::string UnfilledString(size_t size);

// Offers a string's memory to later calls of UnfilledString. The newest few are kept, up to 64 MiB.
void RecycleString(std::string&& bytes);

}  // namespace lanewise
