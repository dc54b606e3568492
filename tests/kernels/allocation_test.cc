// A warm call allocates nothing but its output.
#include <atomic>
#include <cstdlib>

#include "kernels/ops/chain/chain.h"
#include "kernels/ops/dense/dense.h"
#include "kernels/ops/depthwise/depthwise.h"
#include "kernels/ops/sparse/sparse.h"
#include "tests/support/reference.h"
#include "tests/support/testing.h"

namespace {

std::atomic<int> allocations = 0;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): glibc's own entry points.
extern "C" void* __libc_malloc(size_t size);
extern "C" void* __libc_memalign(size_t alignment, size_t size);
// NOLINTEND(bugprone-reserved-identifier)

extern "C" void* malloc(size_t size) {
  ++allocations;
  return __libc_malloc(size);
}
extern "C" void* aligned_alloc(size_t alignment, size_t size) {
  ++allocations;
  return __libc_memalign(alignment, size);
}

namespace lanewise {
namespace {

// Counts the allocations of a call once it is warm, or returns -1 if it fails. The tests' sizes
// keep scratch memory small enough to come from the heap, where it would be counted.
template <typename Call>
int WarmAllocations(const Call& call) {
  for (int i = 0; i < 6; ++i) EXPECT_TRUE(call().ok());
  const int before = allocations;
  const bool ok = call().ok();
  return ok ? allocations - before : -1;
}

TEST(AllocationTest, DenseAndDepthwiseAllocateOnlyTheirOutputs) {
  ThreadPool pool(1);
  std::vector<float> values = Random(10).Gaussians(40 * 40);
  for (const DType precision : {DType::kF32, DType::kBF16, DType::kI8}) {
    const TensorView square = TensorView::Of<float>(values, {40, 40});
    const Dense dense = Dense::Pack({square}, {.precision = precision}).value();
    EXPECT_EQ(WarmAllocations([&] { return dense.Apply({square, square}, pool); }), 1);
  }
  const Tensor weight = RoundTo(DType::kF16, values, {40, 1, 40});
  for (const bool channels_last : {false, true}) {
    const Depthwise depthwise =
        Depthwise::Pack({weight.view()}, {.channels_last = channels_last}).value();
    const TensorView x = TensorView::Of<float>(values, {1, 40, 40});
    EXPECT_EQ(WarmAllocations([&] { return depthwise.Apply({x}, pool); }), 1);
    const std::string state = depthwise.Apply({x, true}, pool).value().state.bytes;
    EXPECT_EQ(WarmAllocations([&] { return depthwise.Apply({.x = x, .state = state}, pool); }), 2);
  }
}

TEST(AllocationTest, AChainAllocatesNothingForAStep) {
  ThreadPool pool(1);
  const std::vector<float> values = Random(10).Gaussians(40 * 40, 0.1F);
  const TensorView square = TensorView::Of<float>(values, {40, 40});
  const TensorView x = TensorView::Of<float>(values, {1, 40, 40});
  const auto count_for = [&](int rounds) {
    std::vector<ChainStep> steps;
    for (int i = 0; i < rounds; ++i) {
      const DepthwiseOptions options = {.pads = {20, 19}, .channels_last = true};
      steps.push_back({Depthwise::Pack({{DType::kF32, {40, 1, 40}, x.bytes}}, options).value()});
      steps.push_back({Dense::Pack({square}).value()});
      steps.push_back({Sparse::Pack({square}, {.quantization = {.x_scale = 0.1}}).value()});
      steps.push_back({.op = ElementwiseStep{ElementwiseOp::kAdd}, .operand = "x"});
      steps.push_back({.op = NormStep{true, 1e-5}, .names = {"x"}});
    }
    const Chain chain = Chain::Build(std::move(steps)).value();
    return WarmAllocations([&] { return chain.Apply({x}, pool); });
  };
  EXPECT_THAT(count_for(1), testing::AllOf(testing::Gt(0), testing::Eq(count_for(8))));
}

TEST(AllocationTest, SparseAllocatesOnlyItsOutput) {
  ThreadPool pool(1);
  const std::vector<float> values = Random(10).Gaussians(40 * 40);
  const TensorView square = TensorView::Of<float>(values, {40, 40});
  for (const SparseKernel kernel : {SparseKernel::kSparse, SparseKernel::kDense}) {
    const Sparse sparse =
        Sparse::Pack({square}, {.quantization = {.x_scale = 0.1}, .kernel = kernel}).value();
    EXPECT_EQ(WarmAllocations([&] { return sparse.Apply({square}, pool); }), 1);
  }
}

}  // namespace
}  // namespace lanewise
