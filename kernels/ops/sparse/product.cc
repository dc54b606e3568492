// A batch of rows of x is packed into panels, which stay in the L2 cache. Each band of weights then
// meets every panel. Threads take batches, and runs of bands with equal numbers of blocks.
#include "kernels/ops/sparse/product.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "kernels/base/status_macros.h"
#include "kernels/runtime/scratch.h"
#include "kernels/runtime/slices.h"

namespace lanewise {
namespace {

constexpr int64_t kBatchBytes = int64_t{256} << 10;
// The work that is worth another thread, as blocks of weights times vectors of rows.
constexpr int64_t kWorkPerRange = 12000;

enum class Method : uint8_t { kPanels, kGather, kDense };

struct Plan {
  Plan(const SparseProduct& product, int threads) {
    const PackedSparse& packed = product.packed;
    const SparseKernels& kernels = product.kernels;
    const int64_t rows = std::max<int64_t>(product.rows, 1);
    method = packed.kernel == SparseKernel::kDense ? Method::kDense
             : rows <= kernels.most_gathered_rows  ? Method::kGather
                                                   : Method::kPanels;
    panel_rows = method == Method::kPanels  ? kernels.panel_rows
                 : method == Method::kDense ? kMaxDigitRows
                                            : 1;
    row_bytes = RoundUp(packed.inputs,
                        method == Method::kGather ? kTileBlocks * kBlockColumns : kCacheLine);
    int64_t batches = CeilDiv(rows, std::max(kBatchBytes / row_bytes, panel_rows));
    // Threads do better to share the weights than to share x, unless the weights are much larger.
    if (method != Method::kGather && 4 * rows * row_bytes >= packed.values.size())
      batches = RoundUp(batches, threads);
    batch_rows = RoundUp(CeilDiv(rows, batches), panel_rows);
    // One row on its own takes half as long as a vector of them.
    const int64_t halves = rows <= kernels.most_gathered_rows
                               ? rows
                               : 2 * CeilDiv(std::min(batch_rows, rows), kernels.lanes);
    work_per_range = std::max<int64_t>(2 * kWorkPerRange / halves, 1);
  }

  Method method;
  int64_t panel_rows;
  int64_t row_bytes;
  int64_t batch_rows;
  int64_t work_per_range;
};

struct BatchMemory {
  BatchMemory(const Plan& plan, Carver& memory)
      : panels(memory.Take<uint8_t>(plan.batch_rows * plan.row_bytes)),
        digits(memory.Take<uint8_t>(plan.method == Method::kDense ? plan.panel_rows * plan.row_bytes
                                                                  : 0)),
        row_sums(memory.Take<int32_t>(plan.method == Method::kDense ? plan.batch_rows : 0)) {}

  uint8_t* panels;
  uint8_t* digits;
  int32_t* row_sums;
};

struct alignas(kCacheLine) BandMemory {
  int32_t sums[kMostBandRows * kMostPanelRows];
  RowTerms terms;
};

class Batch {
 public:
  Batch(const SparseProduct& product, const Plan& plan, const BatchMemory& memory,
        int64_t first_row)
      : product_(product),
        packed_(product.packed),
        plan_(plan),
        memory_(memory),
        first_row_(first_row),
        rows_(std::min(plan.batch_rows, product.rows - first_row)),
        x_offset_(plan.method == Method::kDense ? 128 : product.kernels.x_offset) {}

  absl::Status Run(ThreadPool& pool) const {
    for (int64_t first = 0; first < rows_; first += plan_.panel_rows) PackPanel(first);
    const std::vector<Band>& bands = packed_.bands;
    const auto band_at = [&](int64_t work) {
      return std::partition_point(bands.begin(), bands.end(),
                                  [&](const Band& band) { return band.work < work; });
    };
    return pool.TryForRanges(bands.back().work, plan_.work_per_range,
                             [&](int64_t begin, int64_t end) {
                               BandMemory memory;
                               for (auto band = band_at(begin); band->work < end; ++band) {
                                 LANEWISE_RETURN_IF_ERROR(RunBand(band[0], band[1], memory));
                               }
                               return absl::OkStatus();
                             });
  }

 private:
  int RowsFrom(int64_t first) const { return std::min(plan_.panel_rows, rows_ - first); }
  uint8_t* Panel(int64_t first) const { return memory_.panels + first * plan_.row_bytes; }

  // Copies a row of x with x_offset_ subtracted, and pads it with zeros.
  void CopyRow(int64_t row, uint8_t* __restrict to) const {
    const int64_t inputs = packed_.inputs;
    const uint8_t offset = x_offset_;
    if (product_.transposed && product_.rows > 1) {
      for (int64_t k = 0; k < inputs; ++k) to[k] = product_.x[k * product_.rows + row] ^ offset;
    } else {
      const uint8_t* const from = product_.x + row * inputs;
      for (int64_t k = 0; k < inputs; ++k) to[k] = from[k] ^ offset;
    }
    std::fill(to + inputs, to + plan_.row_bytes, 0);
  }

  void PackPanel(int64_t first) const {
    const int64_t row = first_row_ + first;
    const int rows = RowsFrom(first);
    if (plan_.method == Method::kGather) return CopyRow(row, Panel(first));
    if (plan_.method == Method::kPanels) {
      return product_.kernels.pack_panel(
          {.x = product_.x + row * (product_.transposed ? 1 : packed_.inputs),
           .end = product_.x + product_.rows * packed_.inputs,
           .transposed = product_.transposed,
           .stride = product_.transposed ? product_.rows : packed_.inputs,
           .rows = rows,
           .columns = packed_.inputs,
           .panel = Panel(first)});
    }
    const auto* const digits = reinterpret_cast<const int8_t*>(memory_.digits);
    for (int i = 0; i < rows; ++i) {
      CopyRow(row + i, memory_.digits + i * plan_.row_bytes);
      memory_.row_sums[first + i] =
          std::accumulate(digits + i * plan_.row_bytes, digits + (i + 1) * plan_.row_bytes, 0);
    }
    std::fill_n(memory_.digits + rows * plan_.row_bytes, rows % 2 * plan_.row_bytes, 0);
    product_.gemm_kernels.interleave(digits, plan_.row_bytes, rows, packed_.depth(),
                                     reinterpret_cast<int8_t*>(Panel(first)));
  }

  // Multiplies a band by the panel that starts at row `first`, and returns the stride of the sums.
  int64_t Multiply(const Band& band, const Band& next, int64_t first, int32_t* sums) const {
    const int rows = RowsFrom(first);
    if (plan_.method != Method::kDense) {
      const BandArgs args = {.groups = &packed_.groups[band.group],
                             .group_count = next.group - band.group,
                             .rounds = packed_.values.as<BlockRound>() + band.round,
                             .x = Panel(first),
                             .blocks = CeilDiv(packed_.inputs, kBlockColumns),
                             .vectors = static_cast<int>(CeilDiv(rows, product_.kernels.lanes)),
                             .sums = sums};
      if (plan_.method == Method::kGather) {
        product_.kernels.gather_band(args);
        return kMostBandRows;
      }
      product_.kernels.multiply_band(args);
      return int64_t{args.vectors} * product_.kernels.lanes;
    }
    const int64_t stride = RoundUp(next.row - band.row, kStrip);
    product_.gemm_kernels.byte_dots(
        {.codes = packed_.values.as<uint8_t>() + band.row * packed_.depth(),
         .tiles = stride / kStrip,
         .width = packed_.depth(),
         .panel = reinterpret_cast<const int8_t*>(Panel(first)),
         .digit_rows = rows,
         .dots = sums,
         .dots_stride = stride});
    for (int i = 0; product_.gemm_kernels.weight_offset != 0 && i < rows; ++i) {
      const int32_t excess = product_.gemm_kernels.weight_offset * memory_.row_sums[first + i];
      for (int64_t j = 0; j < stride; ++j) sums[i * stride + j] -= excess;
    }
    return stride;
  }

  // The index of one output of one row, in y and in the addends.
  int64_t PlaceOf(int64_t row, int64_t output) const {
    return product_.transposed ? output * product_.rows + row : row * packed_.outputs + output;
  }

  // Adds the caller's addends to the sums. These still lack x_offset_'s share, so they may wrap
  // around here, and wrap back when it is added.
  // NOLINTNEXTLINE(readability-non-const-parameter): written through `sum`.
  absl::Status Accumulate(const WriteArgs& tile, int64_t row, int64_t output, int32_t* sums) const {
    for (int64_t i = 0; i < tile.rows; ++i) {
      for (int64_t j = 0; j < tile.outputs; ++j) {
        int32_t& sum =
            sums[tile.sums_by_output ? j * tile.sums_stride + i : i * tile.sums_stride + j];
        int32_t addend = 0;
        std::memcpy(&addend, product_.addends + PlaceOf(row + i, output + j) * sizeof(addend),
                    sizeof(addend));
        const int64_t row_sum = packed_.row_sums[output + j];
        const int64_t total = int64_t{sum} + addend + x_offset_ * row_sum;
        const int64_t corrected = total + product_.rule.sum_factor * row_sum;
        if (!std::in_range<int32_t>(total) || !std::in_range<int32_t>(corrected)) {
          return Invalid("sums: the total for row ", row + i, " and output ", output + j, " is ",
                         total,
                         std::in_range<int32_t>(total)
                             ? absl::StrCat(", or ", corrected, " less the zero point's share")
                             : "",
                         ", which is outside int32");
        }
        sum = static_cast<int32_t>(int64_t{sum} + addend);
      }
    }
    return absl::OkStatus();
  }

  absl::Status RunBand(const Band& band, const Band& next, BandMemory& memory) const {
    OutputRule rule = product_.rule;
    rule.sum_factor += x_offset_;
    const int64_t outputs = next.row - band.row;
    product_.kernels.prepare_terms(rule, &packed_.row_sums[band.row],
                                   packed_.scales.empty() ? nullptr : &packed_.scales[band.row],
                                   &packed_.bias[band.row], RoundUp(outputs, kGroupRows),
                                   memory.terms);
    // A lone row is laid out the same either way, and is written faster along the outputs.
    const bool by_output = product_.transposed && product_.rows > 1;
    for (int64_t first = 0; first < rows_; first += plan_.panel_rows) {
      const int64_t row = first_row_ + first;
      const WriteArgs tile = {.rule = rule,
                              .terms = memory.terms,
                              .outputs = outputs,
                              .rows = RowsFrom(first),
                              .sums = memory.sums,
                              .sums_stride = Multiply(band, next, first, memory.sums),
                              .sums_by_output = plan_.method == Method::kPanels,
                              .y = product_.y + PlaceOf(row, band.row) * DTypeSize(rule.dtype),
                              .y_stride = by_output ? product_.rows : packed_.outputs,
                              .y_by_output = by_output};
      if (product_.addends != nullptr)
        LANEWISE_RETURN_IF_ERROR(Accumulate(tile, row, band.row, memory.sums));
      product_.kernels.write(tile);
    }
    return absl::OkStatus();
  }

  const SparseProduct& product_;
  const PackedSparse& packed_;
  const Plan& plan_;
  const BatchMemory& memory_;
  int64_t first_row_;
  int64_t rows_;
  int x_offset_;
};

}  // namespace

int64_t SparseScratchBytes(const SparseProduct& product) {
  return CarvedBytes<BatchMemory>(Plan(product, 1));
}

absl::Status RunSparseProduct(const SparseProduct& product, ThreadPool& pool) {
  const Plan plan(product, pool.threads());
  const int64_t grain =
      CeilDiv(plan.work_per_range, product.packed.bands.back().work + product.packed.inputs);
  const int64_t batch_work = plan.batch_rows * 2 * product.packed.bands.back().work;
  return RunInSlices(
      {CeilDiv(product.rows, plan.batch_rows), grain, batch_work}, pool, product.supervisor,
      [&](int64_t begin, int64_t end) {
        LANEWISE_ASSIGN_OR_RETURN(const Scratch scratch,
                                  Scratch::Borrow(CarvedBytes<BatchMemory>(plan)));
        Carver carver(scratch.data());
        const BatchMemory memory(plan, carver);
        for (int64_t i = begin; i < end; ++i) {
          LANEWISE_RETURN_IF_ERROR(Batch(product, plan, memory, i * plan.batch_rows).Run(pool));
        }
        return absl::OkStatus();
      });
}

}  // namespace lanewise
