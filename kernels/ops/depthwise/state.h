// What a streaming convolution carries between calls. Callers treat it as opaque bytes.
//
// Version 1, little-endian:
//    0  "LWDS", then the version as uint32
//    8  XXH3-64 of everything after this field
//   16  the model's fingerprint
//   24  as int64: batch, input channels, and the steps consumed (which gives the stride phase)
//   48  the latest Axis::History() inputs as f32 [batch][history][channels], oldest first
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/base/tensor.h"
#include "kernels/ops/depthwise/filter.h"

namespace lanewise {

// A hash of everything that decides the filter's results, the same on every machine.
uint64_t Fingerprint(const DepthwiseKernels& kernels, const Filter& filter);

// The stream that a state belongs to.
struct StreamShape {
  const DepthwiseKernels& kernels;
  uint64_t fingerprint;
  int64_t batch;
  int64_t channels;
  int64_t history = 0;
  const char* op = "depthwise";

  int64_t StateBytes() const;
};

struct StreamPosition {
  int64_t consumed = 0;
  const float* history = nullptr;  // It is null at the start of a stream.
};

// Refuses damaged bytes, and those of another model, batch or version. The result borrows `state`.
absl::StatusOr<StreamPosition> ReadState(absl::string_view state, const StreamShape& shape);

// ReadState in two parts. A chain needs that, because its state's size depends on its position.
absl::StatusOr<StreamPosition> OpenState(absl::string_view state, const StreamShape& shape);
absl::Status CheckStateSize(absl::string_view state, int64_t floats);
int64_t StateBytesFor(int64_t floats);

// To write a state, make a uint8 tensor of StateBytes(), fill its history, and seal it.
float* HistoryOf(Tensor& state);
void SealState(const StreamShape& shape, int64_t consumed, Tensor& state);

}  // namespace lanewise
