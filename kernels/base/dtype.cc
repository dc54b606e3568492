#include "kernels/base/dtype.h"

#include <iterator>

namespace lanewise {
namespace {

struct Description {
  const char* name;
  int64_t size;
};

// In the order of the enum.
constexpr Description kDescriptions[] = {
    {"f32", 4},    {"f16", 2},    {"bf16", 2},  {"f64", 8},   {"int8", 1},
    {"int16", 2},  {"int32", 4},  {"int64", 8}, {"uint8", 1}, {"uint16", 2},
    {"uint32", 4}, {"uint64", 8}, {"bool", 1},
};
static_assert(std::size(kDescriptions) == kDTypeCount);

}  // namespace

int64_t DTypeSize(DType dtype) { return kDescriptions[static_cast<int>(dtype)].size; }

const char* DTypeName(DType dtype) { return kDescriptions[static_cast<int>(dtype)].name; }

bool WidensToF32(DType dtype) {
  return dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBF16;
}

}  // namespace lanewise
