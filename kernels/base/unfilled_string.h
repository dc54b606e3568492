// Allocates the bytes of Tensor::Unfilled without zeroing them. Zeroing an output that a kernel is
// about to overwrite can cost half as much as the kernel.
#pragma once

#include <cstddef>
#include <string>

namespace lanewise {

// A string of `size` bytes with arbitrary contents.
std::string UnfilledString(size_t size);

}  // namespace lanewise
