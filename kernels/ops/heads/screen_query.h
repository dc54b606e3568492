// A query prepared for the screen, and why the screen's bounds hold.
//
// With w = mean + column_scale * u (screen.h) and y = column_scale * x,
//     w.x = mean.x + u.y.
// Write y = y' + f, where y' is one or two rows of int8 digits times their quanta, and u = u' + e,
// where u' is the coarse or the fine row. Then u.y = u'.y' + e.y + u'.f, and by Cauchy-Schwarz
//     u.y <= u'.y' + |e| |y| + |u'| |f|,
// in which u'.y' comes from exact integer sums.
//
// The scan rounds, so its score exceeds w.x + bias by at most a (sum |w_k x_k| + |bias|), with a
// from rounding.h, plus 2^-150 for each operation that underflows; and
// sum |w_k x_k| <= sum |mean_k x_k| + |u| |y|. The allowance a also covers the rounding of y, of
// mean.x and of the bound's own arithmetic. Gathering the terms, for every row
//     score <= bound + offset, where
//     bound  = u'.y' + (bias + a |bias|) + row error * norm + row norm * remainder,
//     norm >= |y|,  remainder >= |f| + a |y|,
//     offset = mean.x + 2 a sum |mean_k x_k| + underflow.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/ops/heads/kernel_table.h"

namespace lanewise {

struct ScreenQuery {
  QueryDigits digits;
  double offset;

  // A row whose bound is below this scores less than `score`.
  float ThresholdFor(float score) const;
};

// Returns nothing if `x` is zero, not finite, or so large or small that the bounds cannot be
// trusted. `x` and `work` have screen.width floats. `digits` has room for two rows of
// screen.fine_width. With `precise`, both rows are used even if one would hold the query well.
std::optional<ScreenQuery> PrepareQuery(const HeadKernels& kernels, const ScreenView& screen,
                                        const float* x, float* work, int8_t* digits, bool precise);

}  // namespace lanewise
