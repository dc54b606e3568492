// Which inputs an output reads, along one axis. Positions count from the start of the signal.
#pragma once

#include <algorithm>
#include <cstdint>

namespace lanewise {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  Range Within(int64_t least, int64_t most) const {
    return {std::clamp(begin, least, most), std::clamp(end, least, most)};
  }
};

// An ordinary axis reads input t * stride - pad_start + k * dilation for output t and tap k. A
// transposed one adds input i to output i * stride - pad_start + k * dilation.
struct Axis {
  // Beyond any real signal, and small enough that no position overflows.
  static constexpr int64_t kMaxLength = int64_t{1} << 40;

  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_start = 0;
  int64_t pad_end = 0;
  int64_t output_padding = 0;
  bool transposed = false;

  // From the first tap to the last.
  int64_t reach() const { return (taps - 1) * dilation; }

  // The outputs of a whole signal of `inputs` steps.
  int64_t Outputs(int64_t inputs) const;
  // Those of them that no further input could change or remove.
  int64_t SettledOutputs(int64_t inputs) const;
  // How many of the latest inputs the unsettled outputs can read.
  int64_t History() const;
  // The inputs that `outputs` read, padding included.
  Range Window(const Range& outputs) const;
};

}  // namespace lanewise
