// One checked product of rows with packed weights, and the ways to compute it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/status/status.h"
#include "kernels/base/limits.h"
#include "kernels/ops/gemm/packing.h"
#include "kernels/ops/values/values.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

struct GemmProduct {
  const GemmKernels& kernels;
  const ValueKernels& values;
  const StripsView& packed;
  Activation activation;
  int64_t rows;
  ValuesIn x;
  ValuesIn residual;  // With the stride of y.
  ValuesOut y;
  Supervisor* supervisor;

  // Writes y from sums for `row_count` rows of `strips` strips, which lie `strips * kStrip` apart.
  void Finish(const float* sums, int64_t row, int64_t row_count, int64_t strip,
              int64_t strips) const {
    const int64_t column = strip * kStrip;
    const int64_t first = row * y.stride + column;
    values.finish({.sums = sums,
                   .sums_stride = strips * kStrip,
                   .rows = row_count,
                   .columns = std::min(strips * kStrip, packed.outputs - column),
                   .activation = activation,
                   .scale = packed.scale == nullptr ? nullptr : packed.scale + column,
                   .residual = Skip(residual, first),
                   .out = Skip(y, first)});
  }

  // The cost of that many rows in multiply-adds. It counts the writing of y, which takes most of
  // the time if K is small.
  int64_t WorkFor(int64_t row_count) const {
    return row_count * packed.strips() * kStrip * (packed.depth() + 32);
  }

  // How many `unit`s of strips make enough work, for `row_count` rows, to be worth another thread.
  int64_t Grain(int64_t row_count, int64_t unit) const {
    // Reading a weight takes about as long as multiplying it by eight rows.
    constexpr int64_t kWorkPerRange = int64_t{1} << 20;
    return CeilDiv(kWorkPerRange, std::max<int64_t>(row_count, 8) * unit * kStrip * packed.depth());
  }
};

int64_t FloatScratchBytes(const GemmProduct& product);
absl::Status RunFloatProduct(const GemmProduct& product, ThreadPool& pool);

int64_t Int8ScratchBytes(const GemmProduct& product);
absl::Status RunInt8Product(const GemmProduct& product, ThreadPool& pool);

}  // namespace lanewise
