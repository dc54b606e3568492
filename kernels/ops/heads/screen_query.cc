#include "kernels/ops/heads/screen_query.h"

#include <algorithm>
#include <cmath>

#include "kernels/ops/heads/rounding.h"

namespace lanewise {
namespace {

// A coarse row's error is about 1/32 of its norm. Once the query's own error nears that share, as
// it does when a few features dwarf the rest, a second row of digits is worth its cost.
constexpr double kSecondDigitShare = 1.0 / 50;
// A precise query keeps its own error below a quarter of a fine row's.
constexpr double kPreciseShare = 1.0 / 2000;

}  // namespace

float ScreenQuery::ThresholdFor(float score) const { return FloatBelow(score - offset); }

std::optional<ScreenQuery> PrepareQuery(const HeadKernels& kernels, const ScreenView& screen,
                                        const float* x, float* work, int8_t* digits, bool precise) {
  const ScaledSums scaled = kernels.scale_query(screen, x, work);
  if (!std::isfinite(scaled.square_sum) || scaled.max_abs < kSmallestScale ||
      scaled.max_abs > kLargestScale || scaled.mean_abs > kLargestOffset) {
    return std::nullopt;
  }
  const double allowance = RoundingAllowance(screen.width);
  const auto norm_of = [&](double square_sum) { return std::sqrt(square_sum) * (1 + allowance); };
  const double norm = norm_of(scaled.square_sum);

  ScreenQuery query = {};
  QueryDigits& out = query.digits;
  out.values = digits;
  DigitSums rest = {.sum = 0, .max_abs = scaled.max_abs, .square_sum = scaled.square_sum};
  const double tolerated = (precise ? kPreciseShare : kSecondDigitShare) * norm;
  while (out.count < 2 && norm_of(rest.square_sum) > tolerated) {
    int8_t* row = digits + out.count * screen.fine_width;
    out.quantum[out.count] = rest.max_abs / 127;
    rest = kernels.take_digits(work, screen.width, out.quantum[out.count], row);
    std::fill(row + screen.width, row + screen.fine_width, 0);
    out.sum[out.count++] = rest.sum;
  }
  out.norm = FloatAbove(norm);
  out.remainder = FloatAbove(norm_of(rest.square_sum) + allowance * norm);
  const double underflow = static_cast<double>(screen.width) * 0x1p-147;
  query.offset = scaled.mean_dot + 2 * allowance * scaled.mean_abs + underflow;
  return query;
}

}  // namespace lanewise
