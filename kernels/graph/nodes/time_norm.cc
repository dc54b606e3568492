// A norm over time needs the whole signal, so it ends one region and begins the next. The first
// region summarises its rows while they are still in the cache, and the second removes the mean as
// it reads them. So the signal is written once and read once.
#include <algorithm>
#include <cmath>

#include "kernels/graph/nodes/compose.h"
#include "kernels/graph/nodes/strided.h"
#include "kernels/ops/moments/kernel_table.h"

namespace lanewise::graph {
namespace {

// Rows are summarised in blocks of this many. Blocks start at fixed rows of the signal, so cutting
// it into other chunks changes no bits.
constexpr int64_t kSummaryRows = 64;

// Computes one row for each block of its input: the channels' means, and then their sums of squared
// deviations.
class BlockSummaries final : public Node {
 public:
  Reach reach() const override { return Reach::kWindow; }
  absl::StatusOr<Size> SizeOf(absl::Span<const Size> inputs, bool ended) const override {
    const auto [length, width] = inputs[0];
    return Size{ended ? CeilDiv(length, kSummaryRows) : length / kSummaryRows, 2 * width};
  }
  int64_t FirstNeeded(int64_t consumed, int64_t produced) const override {
    return std::min(produced * kSummaryRows, consumed);
  }
  Cost CostOf(const NodeCall& call) const override {
    const Rows& x = call.inputs[0];
    return {.multiply_adds = Bounded({call.batch, x.range.size(), x.width, kWorkPerFloat})};
  }

  absl::Status Run(const NodeCall& call) const override {
    constexpr int64_t kFloatsForAThread = 1 << 15;
    const Rows& x = call.inputs[0];
    const Range& blocks = call.result.range;
    call.pool.ParallelForRanges(
        call.rows(), CeilDiv(kFloatsForAThread, kSummaryRows * x.width),
        [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            const int64_t first = (blocks.begin + i % blocks.size()) * kSummaryRows;
            const int64_t row = i / blocks.size() * x.range.size() + first - x.range.begin;
            MomentKernelsFor(call.isa).summarize(x.data + row * x.width,
                                                 std::min(kSummaryRows, x.range.end - first),
                                                 x.width, call.result.data + i * call.result.width);
          }
        });
    return absl::OkStatus();
  }
};

class Standardized final : public Node {
 public:
  explicit Standardized(Channels norm) : norm_(std::move(norm)) {}

  Pointwise pointwise() const override {
    return {.kind = Pointwise::Kind::kStandardize, .channels = norm_.values};
  }
  absl::Status Run(const NodeCall& call) const override {
    MomentKernelsFor(call.isa).standardize({.x = call.inputs[0].data,
                                            .rows = call.rows(),
                                            .columns = call.result.width,
                                            .norm = norm_.values.data(),
                                            .y = call.result.data});
    return absl::OkStatus();
  }

 private:
  Channels norm_;
};

// Joins the summaries of one item's blocks in f64, and writes each channel's mean and the inverse
// of its standard deviation. `sums` is scratch, with two values for each channel.
void JoinSummaries(const float* summaries, const Size& size, float epsilon, double* sums,
                   float* mean, float* inverse) {
  const auto [length, width] = size;
  double* const squares = sums + width;
  std::fill_n(sums, 2 * width, 0.0);
  // Means are taken relative to the first block's, so that a large mean does not swamp a small
  // variance.
  const float* block = summaries;
  for (int64_t first = 0; first < length; first += kSummaryRows, block += 2 * width) {
    const auto rows = static_cast<double>(std::min(kSummaryRows, length - first));
    for (int64_t i = 0; i < width; ++i) {
      const double gap = double{block[i]} - summaries[i];
      sums[i] += rows * gap;
      squares[i] += rows * gap * gap + block[width + i];
    }
  }
  for (int64_t i = 0; i < width; ++i) {
    const double gap = sums[i] / static_cast<double>(length);
    const double variance = std::max(squares[i] / static_cast<double>(length) - gap * gap, 0.0);
    mean[i] = static_cast<float>(summaries[i] + gap);
    inverse[i] = static_cast<float>(1 / std::sqrt(variance + epsilon));
  }
}

}  // namespace

absl::StatusOr<Value> NormalizedOverTime(const OperatorCall& call, Value& x, float epsilon,
                                         const Value& scale, const Value& bias) {
  Workspace& workspace = call.workspace;
  workspace.AllowWholeSignals();
  const int64_t batch = x.shape[0];
  const Size size = {x.shape[2], x.shape[1]};
  LANEWISE_ASSIGN_OR_RETURN(Value blocks, call.deferred.Add(std::make_unique<BlockSummaries>(),
                                                            {&x}, 1, x.shape, call.label));
  LANEWISE_ASSIGN_OR_RETURN(blocks, RowsOf(call, blocks));
  LANEWISE_ASSIGN_OR_RETURN(const Value sums, NewValue(DType::kF64, {2, size.width}, workspace));
  LANEWISE_ASSIGN_OR_RETURN(const Value norm,
                            NewValue(DType::kF32, {3, batch, size.width}, workspace));
  const auto part = [&](int64_t index) {
    char* const first = norm.data.get() + index * batch * size.width * sizeof(float);
    return Value{DType::kF32, {batch, size.width, 1}, {norm.data, first}};
  };
  const Value means = part(0);
  const Value factors = part(1);
  const Value biases = part(2);
  for (int64_t item = 0; item < batch; ++item) {
    JoinSummaries(blocks.as<float>() + item * (blocks.elements() / batch), size, epsilon,
                  reinterpret_cast<double*>(sums.data.get()), FloatsOf(means) + item * size.width,
                  FloatsOf(factors) + item * size.width);
  }
  CopyStrided(DType::kF32, biases.shape, Strided::Of(scale, biases.shape), Strided::Of(biases),
              workspace);
  for (int64_t i = 0; i < factors.elements(); ++i) FloatsOf(factors)[i] *= biases.as<float>()[i];
  CopyStrided(DType::kF32, biases.shape, Strided::Of(bias, biases.shape), Strided::Of(biases),
              workspace);
  if (batch == 1)
    return call.deferred.Add(std::make_unique<Standardized>(ChannelsOf(norm)), {&x}, 1, x.shape,
                             call.label);
  // Standardized has one set of statistics, but here each item has its own. Plain arithmetic
  // broadcasts them instead, and gives the same bits.
  LANEWISE_ASSIGN_OR_RETURN(Value y, Calculated(call, Sign::kMinus, x, means));
  LANEWISE_ASSIGN_OR_RETURN(y, Calculated(call, Sign::kTimes, std::move(y), factors));
  return Calculated(call, Sign::kPlus, std::move(y), biases);
}

}  // namespace lanewise::graph
