// Zeroing an output that a kernel is about to overwrite can cost half as much as the kernel.
#pragma once

#include <cstddef>
#include <string>

namespace lanewise {

// Has arbitrary contents.
std::string UnfilledString(size_t size);

}  // namespace lanewise
