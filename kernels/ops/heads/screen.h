// The screen: a small integer copy of the weights, with what is needed to bound its error.
//
// Each head's rows are centred and scaled by column, w = mean + column_scale * u, where the scale
// is the column's standard deviation. Trained heads have a large common row, and vary least along
// the features where hidden states are huge, so this tightens the bounds by orders of magnitude.
//
// Each row u is then rounded to 10-bit codes n, where n stands for (n - 511.5) * quantum. Read at
// ten bits that gives the fine row; the upper six bits alone give the coarse row. For each row:
//   coarse_error >= |u - coarse row|,  fine_error >= |u - fine row|,
//   norm >= each of |u|, |coarse row| and |fine row|,
// in Euclidean norms, computed in double and rounded up. `bias` is the row's bias raised by its
// share of the rounding allowance, and minus infinity for padding rows.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/base/aligned_buffer.h"
#include "kernels/ops/heads/head_weights.h"
#include "kernels/ops/heads/kernel_table.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

// Immutable, so thread-safe.
class Screen {
 public:
  // Whether a screen can be trusted for `weights`, and is worth its time and memory.
  static bool Suits(const HeadWeights& weights);

  // `weights` must be sealed.
  static absl::StatusOr<Screen> Build(const HeadWeights& weights, ThreadPool& pool);

  ScreenView view(int64_t head) const;
  int64_t bytes() const { return hot_.size() + fine_.size(); }

 private:
  Screen() = default;

  HeadShape shape_;
  int64_t hot_stride_ = 0;
  int64_t fine_stride_ = 0;
  AlignedBuffer hot_;  // What every query reads, kept together so that it covers the fewest pages.
  AlignedBuffer fine_;
};

}  // namespace lanewise
