#include "client/bench/cases.h"

#include <memory>

#include "absl/strings/str_format.h"
#include "client/load/made_inputs.h"
#include "kernels/base/status_macros.h"
#include "kernels/ops/dense/dense.h"
#include "kernels/ops/depthwise/depthwise.h"
#include "kernels/ops/elementwise/elementwise.h"
#include "kernels/ops/heads/heads.h"
#include "kernels/ops/matmul/matmul.h"
#include "kernels/ops/reduce/reduce.h"
#include "kernels/ops/sparse/sparse.h"

namespace lanewise {
namespace {

Tensor Random(DType dtype, const Shape& shape, uint64_t seed = 0) {
  std::mt19937_64 random(seed);
  return RandomTensor(dtype, shape, random);
}

// Runs apply(op, x, pool) on one of `count` inputs.
template <typename Op, typename Apply>
auto Runner(Op op, DType dtype, const Shape& shape, int count, Apply apply) {
  std::vector<Tensor> inputs(count);
  for (int i = 0; i < count; ++i) inputs[i] = Random(dtype, shape, i + 1);
  return [op = std::make_shared<Op>(std::move(op)), inputs = std::move(inputs), apply](
             int64_t number, ThreadPool& pool) {
    return apply(*op, inputs[number % inputs.size()].view(), pool).status();
  };
}

constexpr auto kApply = [](const auto& op, const TensorView& x, ThreadPool& pool) {
  return op.Apply({x}, pool);
};

KernelCase HeadsCase(int64_t heads, int64_t vocab, int64_t width, int64_t queries) {
  const auto prepare = [=](Isa isa, ThreadPool& pool) -> absl::StatusOr<Workload> {
    LANEWISE_ASSIGN_OR_RETURN(
        auto weights, HeadWeights::FromTensor(Random(DType::kF32, {heads, vocab, width}).view()));
    LANEWISE_ASSIGN_OR_RETURN(Heads op, Heads::Pack(std::move(weights), pool, {.isa = isa}));
    const auto argmax = [](const Heads& packed, const TensorView& x, ThreadPool& threads) {
      return packed.Argmax({x}, threads);
    };
    const int64_t size = heads * vocab * width;
    // The screen reads six bits of each weight.
    return Workload{Runner(std::move(op), DType::kF32, {queries, width}, 16, argmax), size * 6 / 8,
                    size * queries, /*in_bytes=*/true};
  };
  return {absl::StrFormat("heads %dx%dx%d f32, batch %d", heads, vocab, width, queries), prepare};
}

KernelCase DenseCase(int64_t rows, int64_t inputs, int64_t outputs, DType precision) {
  const auto prepare = [=](Isa isa, ThreadPool&) -> absl::StatusOr<Workload> {
    LANEWISE_ASSIGN_OR_RETURN(Dense op, Dense::Pack({Random(DType::kF32, {outputs, inputs}).view()},
                                                    {.isa = isa, .precision = precision}));
    return Workload{Runner(std::move(op), DType::kF32, {rows, inputs}, 1, kApply),
                    inputs * outputs * DTypeSize(precision), rows * inputs * outputs,
                    precision == DType::kI8};
  };
  return {absl::StrFormat("dense %dx%d->%d %s", rows, inputs, outputs, DTypeName(precision)),
          prepare};
}

KernelCase DepthwiseCase(int64_t channels, int64_t taps, int64_t length, bool channels_last) {
  const auto prepare = [=](Isa isa, ThreadPool&) -> absl::StatusOr<Workload> {
    LANEWISE_ASSIGN_OR_RETURN(
        Depthwise op,
        Depthwise::Pack(
            {Random(DType::kF32, {channels, 1, taps}).view()},
            {.isa = isa, .pads = {taps / 2, taps / 2}, .channels_last = channels_last}));
    const Shape shape = channels_last ? Shape{1, length, channels} : Shape{1, channels, length};
    return Workload{Runner(std::move(op), DType::kF32, shape, 1, kApply), 8 * channels * length,
                    channels * length * taps};
  };
  return {absl::StrFormat("depthwise C%d K%d L%d, channels %s", channels, taps, length,
                          channels_last ? "last" : "first"),
          prepare};
}

KernelCase SparseCase(int64_t rows, int64_t inputs, int64_t outputs, int percent) {
  const auto prepare = [=](Isa isa, ThreadPool&) -> absl::StatusOr<Workload> {
    Tensor weight = Random(DType::kI8, {outputs, inputs});
    std::mt19937 random(0);
    for (int32_t& block : weight.mutable_values<int32_t>()) {
      if (static_cast<int>(random() % 100) >= percent) block = 0;
    }
    LANEWISE_ASSIGN_OR_RETURN(Sparse op, Sparse::Pack({.weight = weight.view()}, {.isa = isa}));
    const int64_t kept = inputs * outputs * percent / 100;
    // A block is four weights and a byte of index.
    return Workload{Runner(std::move(op), DType::kU8, {rows, inputs}, 1, kApply),
                    kept * 5 / 4 + rows * (inputs + 4 * outputs), rows * kept, /*in_bytes=*/true};
  };
  return {absl::StrFormat("sparse %dx%d->%d, %d%% of blocks", rows, inputs, outputs, percent),
          prepare};
}

// The ops without weights. `apply` takes two inputs of `shape`, and the options.
template <typename Apply>
KernelCase PairCase(const char* name, const Shape& shape, int arrays_moved, int64_t multiply_adds,
                    Apply apply) {
  const auto prepare = [=](Isa isa, ThreadPool&) -> absl::StatusOr<Workload> {
    const auto run = [=](const Tensor& b, const TensorView& a, ThreadPool& pool) {
      return apply(a, b.view(), pool, RunOptions{.isa = isa});
    };
    return Workload{Runner(Random(DType::kF32, shape), DType::kF32, shape, 1, run),
                    arrays_moved * ByteSize(DType::kF32, shape).value(), multiply_adds};
  };
  return {name, prepare};
}

}  // namespace

std::vector<KernelCase> KernelCases() {
  return {
      FrameCase(1, DType::kBF16),
      FrameCase(1, DType::kI8),
      FrameCase(8, DType::kI8),
      HeadsCase(15, 2048, 1024, 1),
      HeadsCase(15, 2048, 1024, 16),
      DenseCase(1, 1024, 6144, DType::kF32),
      DenseCase(1, 1024, 6144, DType::kBF16),
      DenseCase(1, 1024, 6144, DType::kI8),
      DenseCase(16, 1024, 6144, DType::kBF16),
      DenseCase(16, 1024, 6144, DType::kI8),
      DenseCase(938, 512, 1536, DType::kF32),
      DepthwiseCase(512, 7, 938, /*channels_last=*/true),
      DepthwiseCase(512, 7, 938, /*channels_last=*/false),
      SparseCase(1, 1024, 3072, 20),
      SparseCase(16, 1024, 3072, 20),
      PairCase("elementwise add, 4 MiB of f32", {1 << 20}, 3, 0,
               [](auto a, auto b, auto&&... rest) {
                 return Elementwise({ElementwiseOp::kAdd, a, b}, rest...);
               }),
      PairCase("reduce sum, 16 MiB of f32", {1 << 22}, 1, 0,
               [](auto a, auto /*b*/, auto&&... rest) {
                 return Reduce({ReduceOp::kSum, a}, rest...);
               }),
      PairCase("matmul 512x512x512", {512, 512}, 3, 1 << 27, [](auto a, auto b, auto&&... rest) {
        return Matmul({a, b}, rest...);
      })};
}

}  // namespace lanewise
