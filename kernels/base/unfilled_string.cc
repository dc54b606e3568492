// The one file compiled as C++23, for resize_and_overwrite. It is correct as C++20 too.
#include "kernels/base/unfilled_string.h"

namespace lanewise {

std::string UnfilledString(size_t size) {
  std::string bytes;
#if defined(__cpp_lib_string_resize_and_overwrite)
  bytes.resize_and_overwrite(size, [size](char* /*data*/, size_t /*room*/) { return size; });
#else
  bytes.resize(size);
#endif
  return bytes;
}

}  // namespace lanewise
