#include "kernels/ops/shared/geometry.h"

#include <algorithm>

namespace lanewise {
namespace {

int64_t FloorDiv(int64_t value, int64_t divisor) {
  return value / divisor - (value % divisor < 0 ? 1 : 0);
}

int64_t WindowsWithin(const Axis& axis, int64_t length) {
  return std::max<int64_t>(FloorDiv(length - axis.reach() - 1, axis.stride) + 1, 0);
}

}  // namespace

int64_t Axis::Outputs(int64_t inputs) const {
  if (inputs == 0) return 0;
  if (!transposed) return WindowsWithin(*this, pad_start + inputs + pad_end);
  return std::max<int64_t>(
      (inputs - 1) * stride + reach() + 1 - pad_start - pad_end + output_padding, 0);
}

int64_t Axis::SettledOutputs(int64_t inputs) const {
  const int64_t complete =
      !transposed ? WindowsWithin(*this, pad_start + inputs) : inputs * stride - pad_start;
  return std::clamp<int64_t>(complete, 0, Outputs(inputs));
}

int64_t Axis::History() const {
  if (!transposed) return reach();
  // The second term is for outputs that are held back because the end padding might remove them.
  return std::max(reach(), stride - 1 + pad_end - output_padding) / stride;
}

Range Axis::Window(const Range& outputs) const {
  if (!transposed) {
    return {outputs.begin * stride - pad_start,
            (outputs.end - 1) * stride - pad_start + reach() + 1};
  }
  return {FloorDiv(outputs.begin + pad_start - reach(), stride),
          (outputs.end - 1 + pad_start) / stride + 1};
}

}  // namespace lanewise
