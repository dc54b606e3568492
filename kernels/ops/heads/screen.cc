#include "kernels/ops/heads/screen.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/base/floats.h"
#include "kernels/base/sizes.h"
#include "kernels/base/status_macros.h"
#include "kernels/ops/heads/rounding.h"

namespace lanewise {
namespace {

// With fewer rows, preparing the query costs as much as the full scan. With fewer columns, the
// screen would be about as large as the weights.
constexpr int64_t kLeastVocab = 64;
constexpr int64_t kLeastWidth = 64;

// One head's arrays; a ScreenView that can be written.
struct Arrays {
  Arrays(const HeadShape& shape, Carver& hot, Carver& cold)
      : rows(shape.padded_vocab()),
        width(shape.padded_width()),
        fine_width(RoundUp(width, kFineGroup)),
        mean(hot.Take<float>(width)),
        column_scale(hot.Take<float>(width)),
        coarse(hot.Take<uint8_t>(rows * width * 6 / 8)),
        quantum(hot.Take<float>(rows)),
        bias(hot.Take<float>(rows)),
        norm(hot.Take<float>(rows)),
        coarse_error(hot.Take<float>(rows)),
        fine_error(cold.Take<float>(rows)),
        fine(cold.Take<uint8_t>(rows * fine_width / 2)) {}

  int64_t rows;
  int64_t width;
  int64_t fine_width;
  float* mean;
  float* column_scale;
  uint8_t* coarse;
  float* quantum;
  float* bias;
  float* norm;
  float* coarse_error;
  float* fine_error;
  uint8_t* fine;
};

// Any mean and any positive scale keep the bounds true; these make them tight. A constant column
// gets scale 0, which drops it from both the rows and the query.
void MeasureColumns(const HeadWeights& weights, int64_t head, const Arrays& out) {
  const int64_t vocab = weights.shape().vocab;
  std::vector<float> row(out.width);
  std::vector<double> sums(out.width);
  const auto sum_columns = [&](const auto& term) {
    std::fill(sums.begin(), sums.end(), 0);
    for (int64_t i = 0; i < vocab; ++i) {
      WidenToF32(weights.dtype(), weights.row(head, i), out.width, row.data());
      for (int64_t k = 0; k < out.width; ++k) sums[k] += term(double{row[k]}, k);
    }
    for (double& sum : sums) sum /= static_cast<double>(vocab);
  };
  sum_columns([](double w, int64_t /*k*/) { return w; });
  for (int64_t k = 0; k < out.width; ++k) out.mean[k] = static_cast<float>(sums[k]);
  sum_columns([&](double w, int64_t k) { return (w - out.mean[k]) * (w - out.mean[k]); });
  for (int64_t k = 0; k < out.width; ++k) {
    const double scale = std::clamp<double>(std::sqrt(sums[k]), std::numeric_limits<float>::min(),
                                            std::numeric_limits<float>::max());
    out.column_scale[k] = sums[k] == 0 ? 0 : static_cast<float>(scale);
  }
}

// Rounds `u` to codes, and records the row's quantum and norms.
void Quantise(const std::vector<double>& u, int64_t row, const Arrays& out,
              std::vector<int32_t>& codes) {
  double max_abs = 0;
  for (const double value : u) max_abs = std::max(max_abs, std::abs(value));
  const float quantum = std::max(FloatAbove(max_abs / 512), kSmallestScale);
  const double inverse = 1.0 / quantum;
  double norm = 0;
  double coarse_error = 0;
  double fine_error = 0;
  for (size_t k = 0; k < u.size(); ++k) {
    codes[k] = std::min(static_cast<int32_t>(u[k] * inverse + 512), 1023);
    const double coarse_miss = u[k] - ((codes[k] & ~15) - 504.0) * quantum;
    const double fine_miss = u[k] - (codes[k] - 511.5) * quantum;
    norm += u[k] * u[k];
    coarse_error += coarse_miss * coarse_miss;
    fine_error += fine_miss * fine_miss;
  }
  out.quantum[row] = quantum;
  out.coarse_error[row] = std::max(FloatAbove(std::sqrt(coarse_error)), kSmallestScale);
  out.fine_error[row] = std::max(FloatAbove(std::sqrt(fine_error)), kSmallestScale);
  out.norm[row] =
      FloatAbove(std::sqrt(norm) + std::max(out.coarse_error[row], out.fine_error[row]));
}

// Writes one row's codes in the layouts of kernel_table.h.
void StoreCodes(const std::vector<int32_t>& codes, int64_t row, const Arrays& out) {
  const int64_t groups = out.width / kHeadTile;
  uint8_t* coarse = out.coarse + row / kHeadTile * groups * kCoarseGroupBytes + row % kHeadTile * 4;
  for (int64_t group = 0; group < groups; ++group, coarse += kCoarseGroupBytes) {
    const int32_t* columns = &codes[group * kHeadTile];
    for (int64_t line = 0; line < 3; ++line) {
      for (int64_t j = 0; j < 4; ++j) {
        const int32_t third = (columns[12 + j] >> (8 - 2 * line)) & 3;
        coarse[line * kCoarseLineBytes + j] = (columns[4 * line + j] >> 4) | (third << 6);
      }
    }
  }
  uint8_t* fine = out.fine + row * out.fine_width / 2;
  for (int64_t k = 0; k < out.fine_width; k += kFineGroup) {
    for (int64_t j = 0; j < kFineGroup / 2; ++j) {
      fine[k / 2 + j] = (codes[k + j] & 15) | ((codes[k + kFineGroup / 2 + j] & 15) << 4);
    }
  }
}

void BuildHead(const HeadWeights& weights, int64_t head, const Arrays& out, ThreadPool& pool) {
  MeasureColumns(weights, head, out);
  const HeadShape& shape = weights.shape();
  std::vector<double> inverse_scale(shape.width);
  for (int64_t k = 0; k < shape.width; ++k) {
    inverse_scale[k] = out.column_scale[k] == 0 ? 0 : 1.0 / out.column_scale[k];
  }
  pool.ParallelForRanges(shape.vocab, 16 * kHeadTile, [&](int64_t begin, int64_t end) {
    std::vector<float> w(shape.width);
    std::vector<double> u(shape.width);
    std::vector<int32_t> codes(out.fine_width);  // Padding meets only zero digits.
    for (int64_t row = begin; row < end; ++row) {
      WidenToF32(weights.dtype(), weights.row(head, row), shape.width, w.data());
      for (int64_t k = 0; k < shape.width; ++k) {
        u[k] = (double{w[k]} - out.mean[k]) * inverse_scale[k];
      }
      Quantise(u, row, out, codes);
      StoreCodes(codes, row, out);
      const double bias = weights.bias(head)[row];
      out.bias[row] =
          bias == 0 ? 0 : FloatAbove(bias + RoundingAllowance(out.width) * std::abs(bias));
    }
  });
  std::fill(out.bias + shape.vocab, out.bias + out.rows, -std::numeric_limits<float>::infinity());
}

}  // namespace

bool Screen::Suits(const HeadWeights& weights) {
  const HeadShape& shape = weights.shape();
  Carver size(nullptr);
  const Arrays measured(shape, size, size);
  // Padding makes the screen of narrow rows costly, which matters only if there are very many.
  const int64_t tenths = weights.dtype() == DType::kF32 ? 4 : 7;
  const int64_t budget = weights.bytes() / 10 * tenths + (int64_t{8} << 20);
  return shape.heads * size.used() <= budget && shape.vocab >= kLeastVocab &&
         shape.width >= kLeastWidth &&
         std::all_of(weights.bias(0), weights.bias(shape.heads),
                     [](float bias) { return std::abs(bias) <= kLargestOffset; });
}

absl::StatusOr<Screen> Screen::Build(const HeadWeights& weights, ThreadPool& pool) {
  Screen screen;
  const HeadShape& shape = screen.shape_ = weights.shape();
  Carver hot_size(nullptr);
  Carver fine_size(nullptr);
  const Arrays measured(shape, hot_size, fine_size);
  screen.hot_stride_ = hot_size.used();
  screen.fine_stride_ = fine_size.used();
  LANEWISE_ASSIGN_OR_RETURN(screen.hot_, AlignedBuffer::Allocate(shape.heads * hot_size.used()));
  LANEWISE_ASSIGN_OR_RETURN(screen.fine_, AlignedBuffer::Allocate(shape.heads * fine_size.used()));
  pool.ParallelFor(shape.heads, [&](int64_t head) {
    Carver hot(screen.hot_.as<char>() + head * screen.hot_stride_);
    Carver fine(screen.fine_.as<char>() + head * screen.fine_stride_);
    BuildHead(weights, head, Arrays(shape, hot, fine), pool);
  });
  return screen;
}

ScreenView Screen::view(int64_t head) const {
  Carver hot(hot_.as<char>() + head * hot_stride_);
  Carver fine(fine_.as<char>() + head * fine_stride_);
  const Arrays arrays(shape_, hot, fine);
  return {.mean = arrays.mean,
          .column_scale = arrays.column_scale,
          .coarse = arrays.coarse,
          .fine = arrays.fine,
          .quantum = arrays.quantum,
          .bias = arrays.bias,
          .norm = arrays.norm,
          .coarse_error = arrays.coarse_error,
          .fine_error = arrays.fine_error,
          .rows = arrays.rows,
          .width = arrays.width,
          .fine_width = arrays.fine_width};
}

}  // namespace lanewise
