// Each row is quantised on its own, multiplied in exact integers, and scaled back. Its few outliers
// would make the quanta too coarse for the rest, so they are multiplied apart, in f32.
#include <algorithm>

#include "kernels/base/status_macros.h"
#include "kernels/ops/gemm/product.h"
#include "kernels/runtime/scratch.h"
#include "kernels/runtime/slices.h"

namespace lanewise {
namespace {

// A block is a few panels, which share each group of strips while it is in the cache.
constexpr int64_t kPanelRows = kMaxDigitRows;
constexpr int64_t kBlockRows = 4 * kPanelRows;
constexpr int64_t kGroup = 16;

struct Quantized {
  Quantized(const GemmProduct& product, Carver& memory)
      : depth(product.packed.depth()),
        rows(RoundUp(std::min(product.rows, kBlockRows), 2)),
        row(memory.Take<float>(depth)),
        digits(memory.Take<int8_t>(std::min(rows, kPanelRows) * depth)),
        panels(memory.Take<int8_t>(rows * depth)),
        scales(memory.Take<RowScale>(rows)),
        outliers(memory.Take<Outlier>(rows * MostOutliers(depth))),
        outlier_counts(memory.Take<int64_t>(rows)) {}

  Outlier* OutliersOf(int64_t index) const { return outliers + index * MostOutliers(depth); }

  int64_t depth;
  int64_t rows;
  float* row;
  int8_t* digits;
  int8_t* panels;
  RowScale* scales;
  Outlier* outliers;
  int64_t* outlier_counts;
};

struct Sums {
  int32_t dots[kPanelRows * kGroup * kStrip];
  float row[kGroup * kStrip];
};

void Quantize(const GemmProduct& product, int64_t first_row, int64_t rows, const Quantized& out) {
  const int64_t inputs = product.packed.inputs;
  std::fill(out.row + inputs, out.row + out.depth, 0.0F);
  for (int64_t first = 0; first < rows; first += kPanelRows) {
    const int count = std::min(kPanelRows, rows - first);
    for (int i = 0; i < count; ++i) {
      product.values.copy(Skip(product.x, (first_row + first + i) * inputs), 1, inputs,
                          {DType::kF32, out.row, 0});
      out.outlier_counts[first + i] =
          product.kernels.take_outliers(out.row, out.depth, out.OutliersOf(first + i));
      out.scales[first + i] =
          product.kernels.quantize_row(out.row, out.depth, out.digits + i * out.depth);
    }
    std::fill_n(out.digits + count * out.depth, count % 2 * out.depth, 0);
    product.kernels.interleave(out.digits, out.depth, count, out.depth,
                               out.panels + first * out.depth);
  }
}

void RunGroup(const GemmProduct& product, int64_t first_row, int64_t rows, const Quantized& x,
              int64_t strip, int64_t strips, Sums& sums) {
  const StripsView& packed = product.packed;
  const int64_t columns = strips * kStrip;
  for (int64_t first = 0; first < rows; first += kPanelRows) {
    const int count = std::min(kPanelRows, rows - first);
    product.kernels.byte_dots(
        {.codes = reinterpret_cast<const uint8_t*>(packed.values) + strip * packed.strip_bytes,
         .tiles = strips,
         .width = x.depth,
         .panel = x.panels + first * x.depth,
         .digit_rows = count,
         .dots = sums.dots,
         .dots_stride = columns});
    for (int i = 0; i < count; ++i) {
      product.kernels.dequantize(sums.dots + i * columns, x.scales[first + i],
                                 &packed.quanta[strip * kStrip], &packed.bias[strip * kStrip],
                                 columns, sums.row);
      if (const int64_t outliers = x.outlier_counts[first + i]; outliers > 0) {
        product.kernels.add_outliers(
            {x.OutliersOf(first + i), outliers, packed.values + strip * packed.strip_bytes,
             packed.strip_bytes, strips, &packed.quanta[strip * kStrip], sums.row});
      }
      product.Finish(sums.row, first_row + first + i, 1, strip, strips);
    }
  }
}

absl::Status RunBlock(const GemmProduct& product, int64_t first_row, const Quantized& x,
                      ThreadPool& pool) {
  const int64_t rows = std::min(kBlockRows, product.rows - first_row);
  Quantize(product, first_row, rows, x);
  const int64_t strips = product.packed.strips();
  // Whole register tiles, unless that would leave threads idle.
  const int64_t unit = strips >= kMostTileStrips * pool.threads() ? kMostTileStrips : 2;
  // Bytes multiply about four times as fast as floats.
  int64_t grain = product.Grain(CeilDiv(rows, 4), unit);
  // A range starts with nothing prefetched, so where memory sets the pace each thread takes one.
  if (rows <= kPanelRows / 2) grain = std::max(grain, strips / unit / pool.threads());
  return pool.TryForRanges(strips, unit * grain, [&](int64_t begin, int64_t end) {
    LANEWISE_ASSIGN_OR_RETURN(const Scratch sums, Scratch::Borrow(sizeof(Sums)));
    for (int64_t strip = begin; strip < end; strip += kGroup) {
      RunGroup(product, first_row, rows, x, strip, std::min(kGroup, end - strip),
               *reinterpret_cast<Sums*>(sums.data()));
    }
    return absl::OkStatus();
  });
}

}  // namespace

int64_t Int8ScratchBytes(const GemmProduct& product) {
  return CarvedBytes<Quantized>(product) + sizeof(Sums);
}

absl::Status RunInt8Product(const GemmProduct& product, ThreadPool& pool) {
  const int64_t grain = product.Grain(kBlockRows / 4, product.packed.strips());
  return RunInSlices({CeilDiv(product.rows, kBlockRows), grain, product.WorkFor(kBlockRows) / 2},
                     pool, product.supervisor, [&](int64_t begin, int64_t end) {
                       LANEWISE_ASSIGN_OR_RETURN(const Scratch scratch,
                                                 Scratch::Borrow(Int8ScratchBytes(product)));
                       Carver memory(scratch.data());
                       const Quantized x(product, memory);
                       for (int64_t block = begin; block < end; ++block) {
                         LANEWISE_RETURN_IF_ERROR(RunBlock(product, block * kBlockRows, x, pool));
                       }
                       return absl::OkStatus();
                     });
}

}  // namespace lanewise
