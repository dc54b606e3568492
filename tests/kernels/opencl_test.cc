// The OpenCL back end against the CPU's. It needs a driver, such as PoCL, and takes the device that
// LANEWISE_OPENCL_DEVICE names.
#include "kernels/opencl/opencl.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>

#include <atomic>
#include <functional>
#include <thread>

#include "kernels/ops/dense/dense.h"
#include "kernels/ops/elementwise/elementwise.h"
#include "kernels/ops/heads/heads.h"
#include "kernels/ops/matmul/matmul.h"
#include "kernels/ops/reduce/reduce.h"
#include "tests/support/testing.h"
#include "tests/support/wide_floats.h"

namespace {

std::atomic<int> builds;
std::atomic<int> buffers;
std::atomic<cl_int> next_launch;  // The error for the next kernel launch, or CL_SUCCESS.

template <typename Function>
Function* Real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// These intercept OpenCL calls from the back end and CLBlast, to count them or make them fail.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id* devices,
                      const char* options, void (*notify)(cl_program, void*), void* data) {
  ++builds;
  return Real<decltype(clBuildProgram)>(__func__)(program, count, devices, options, notify, data);
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void* from,
                      cl_int* error) {
  ++buffers;
  return Real<decltype(clCreateBuffer)>(__func__)(context, flags, size, from, error);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank,
                              const size_t* offset, const size_t* items, const size_t* group,
                              cl_uint count, const cl_event* after, cl_event* event) {
  if (const cl_int error = next_launch.exchange(CL_SUCCESS)) return error;
  return Real<decltype(clEnqueueNDRangeKernel)>(__func__)(queue, kernel, rank, offset, items, group,
                                                          count, after, event);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace lanewise {
namespace {

class OpenClTest : public testing::Test {
 protected:
  static Device* TheDevice() {
    const char* choice = std::getenv("LANEWISE_OPENCL_DEVICE");
    static Device* const device =
        OpenOpenClDevice(choice != nullptr ? choice : "auto").value().release();
    return device;
  }

  void TearDown() override {
    EXPECT_EQ(builds, builds_at_start_) << "a program was compiled for a call";
  }

  // Expects `run` to give the same bits on the device as on the CPU. `run` takes RunOptions, and
  // returns a tensor of T or of integers.
  template <typename T, typename Run>
  void ExpectSame(const Run& run) {
    const Tensor ours = run(on_device_).value();
    const Tensor expected = run(RunOptions()).value();
    EXPECT_EQ(ours.shape, expected.shape);
    if (ours.dtype == DTypeOf<T>()) {
      EXPECT_EQ(Exactly(ours.values<T>()), Exactly(expected.values<T>()));
    } else {
      EXPECT_EQ(ours.bytes, expected.bytes);
    }
  }

  // Compares two tensors, with a tolerance that suits sums of `depth` products of Gaussian values.
  static void ExpectClose(const Tensor& ours, const Tensor& expected, int64_t depth) {
    ASSERT_EQ(ours.shape, expected.shape);
    ASSERT_EQ(ours.dtype, expected.dtype);
    const std::vector<float> found = ValuesOf(ours);
    const std::vector<float> wanted = ValuesOf(expected);
    for (size_t i = 0; i < found.size(); ++i)
      ASSERT_NEAR(found[i], wanted[i], 2e-6 * depth + 2 * RoundingOf(ours.dtype, wanted[i])) << i;
  }

  template <typename T>
  void CompareVectorOps(const Shape& shape, bool extreme) {
    const auto make = [&] {
      return TensorOf((extreme ? Extreme<T> : Ordinary<T>)(random_, shape[0] * shape[1]), shape);
    };
    const Tensor a = make();
    const Tensor b = make();
    const Tensor one = TensorOf<T>({-0.0}, {});
    for (int code = 0; code < 6; ++code) {
      const auto op = static_cast<ElementwiseOp>(code);
      for (ElementwiseInput input : {ElementwiseInput{op, a.view(), b.view()},
                                     {op, one.view(), b.view()},
                                     {op, a.view(), {}, 0.3}}) {
        if (op == ElementwiseOp::kSquare) input = {op, input.a};
        ExpectSame<T>(
            [&](const RunOptions& options) { return Elementwise(input, pool_, options); });
      }
    }
    for (int code = 0; code < 14; ++code) {
      ReduceInput input = {static_cast<ReduceOp>(code / 2), a.view(), code % 2 == 1};
      if (input.op >= ReduceOp::kErrorCount)
        input = {input.op, a.view(), input.whole, b.view(), 0.1};
      ExpectSame<T>([&](const RunOptions& options) { return Reduce(input, pool_, options); });
    }
  }

  Tensor Gaussian(const Shape& shape, DType dtype = DType::kF32) {
    std::vector<float> values = random_.Gaussians(ByteSize(DType::kU8, shape).value());
    return RoundTo(dtype, values, shape);
  }

  Random random_{83};
  ThreadPool pool_{2};
  const RunOptions on_device_ = {.device = TheDevice()};
  const int builds_at_start_ = builds;
};

TEST_F(OpenClTest, ChoosesByTypeOrIndex) {
  const std::vector<OpenClDeviceInfo> devices = ListOpenClDevices().value();
  EXPECT_THAT(devices,
              testing::Contains(testing::Field(&OpenClDeviceInfo::name, TheDevice()->name())));
  EXPECT_GT(builds, 2);
  EXPECT_INVALID(OpenOpenClDevice("99"), "a type or an index of 0 (" + devices[0].type + ")");
  EXPECT_INVALID(OpenOpenClDevice("fpga"), "got OpenCL device \"fpga\"");
}

TEST_F(OpenClTest, VectorOpsGiveTheCpusBits) {
  for (const Shape& shape : {Shape{1, 1}, {7, 3}, {70, 37}, {3, 2051}}) {
    for (const bool extreme : {false, true}) {
      CompareVectorOps<float>(shape, extreme);
      CompareVectorOps<double>(shape, extreme);
    }
  }
  const Tensor long_row = Gaussian({1024 * 1030});
  ExpectSame<float>([&](const RunOptions& options) {
    return Reduce({ReduceOp::kSum, long_row.view()}, pool_, options);
  });
}

TEST_F(OpenClTest, MatmulInEveryLayoutAndBatch) {
  const std::pair<Shape, Shape> batches[] = {
      {{}, {}}, {{3}, {3}}, {{3}, {}}, {{}, {2}}, {{2, 1}, {1, 3}}};
  for (const auto& [m, k, n] : {std::tuple{1, 1, 1}, {1, 70, 33}, {19, 5, 1}, {37, 41, 29}}) {
    for (const auto& [a_batch, b_batch] : batches) {
      for (int layout = 0; layout < 8; ++layout) {
        const auto operand = [&](Shape shape, int64_t rows, int64_t columns, bool transposed) {
          shape.insert(shape.end(), {transposed ? columns : rows, transposed ? rows : columns});
          return Gaussian(shape);
        };
        const Tensor a = operand(a_batch, m, k, (layout & 1) != 0);
        const Tensor b = operand(b_batch, k, n, (layout & 2) != 0);
        const MatmulInput input = {a.view(), b.view(), (layout & 1) != 0, (layout & 2) != 0,
                                   (layout & 4) != 0};
        ExpectClose(Matmul(input, pool_, on_device_).value(), Matmul(input, pool_).value(), k);
      }
    }
  }
}

// CLBlast multiplies matrices this large by another path, through padded copies.
TEST_F(OpenClTest, ALargeMatmulIgnoresWhatItsBuffersHeld) {
  const Tensor poison = TensorOf(std::vector<float>(1 << 20, NAN), {1 << 20});
  const Tensor a = Gaussian({901, 700});
  const Tensor b = Gaussian({700, 803});
  for (const MatmulInput& input : {MatmulInput{a.view(), b.view()}, {b.view(), b.view(), true}}) {
    ASSERT_TRUE(Elementwise({ElementwiseOp::kSquare, poison.view()}, pool_, on_device_).ok());
    ExpectClose(Matmul(input, pool_, on_device_).value(), Matmul(input, pool_).value(), 700);
  }
}

TEST_F(OpenClTest, LargeBatchesBroadcastAndLongProductsAreSliced) {
  const auto compare = [&](const Shape& a_shape, const Shape& b_shape, bool transpose_a,
                           bool transpose_b) {
    const Tensor a = Gaussian(a_shape);
    const Tensor b = Gaussian(b_shape);
    const MatmulInput input = {a.view(), b.view(), transpose_a, transpose_b};
    ExpectClose(Matmul(input, pool_, on_device_).value(), Matmul(input, pool_).value(),
                b_shape[b_shape.size() - (transpose_b ? 1 : 2)]);
  };
  compare({2, 1024, 1024}, {1024, 1024}, true, false);
  compare({1024, 1024}, {2, 1024, 1024}, false, true);
  compare({300, 1, 2, 3}, {1, 2000, 3, 2}, false, false);
  compare({2048, 1100}, {2048, 2048}, true, false);
}

TEST_F(OpenClTest, DenseKeepsItsEpilogueAndLeavesInt8ToTheCpu) {
  const Tensor weight = Gaussian({37, 50});
  const Tensor bias = Gaussian({37});
  const Tensor scale = TensorOf(std::vector<float>(37, -0.5), {37});
  for (const DType precision : {DType::kF32, DType::kF16, DType::kBF16, DType::kI8}) {
    const auto pack = [&](Device* device) {
      return Dense::Pack(
                 {weight.view(), false, bias.view(), scale.view()},
                 {.activation = Activation::kGelu, .precision = precision, .device = device})
          .value();
    };
    const Dense ours = pack(TheDevice());
    EXPECT_EQ(ours.on_device(), precision != DType::kI8);
    for (const DType dtype : kFloatTypes) {
      for (const int64_t rows : {0, 1, 23}) {
        const Tensor x = Gaussian({rows, 50}, dtype);
        const Tensor residual = Gaussian({rows, 37});
        const DenseInput input = {x.view(), residual.view()};
        ExpectClose(ours.Apply(input, pool_).value(), pack(nullptr).Apply(input, pool_).value(),
                    50);
      }
    }
  }
}

TEST_F(OpenClTest, HeadsGiveTheCpusPicksAndScores) {
  const std::vector<int32_t> chosen = {2, 0};
  const std::vector<int32_t> banned = {0, 130};
  for (const DType dtype : kFloatTypes) {
    Tensor weights = Gaussian({3, 131, 70}, dtype);
    const size_t row = 70 * DTypeSize(dtype);
    // Copied rows make ties.
    weights.bytes.replace(60 * row, 60 * row, weights.bytes, 0, 60 * row);
    const auto pack = [&](Device* device) {
      HeadWeights kept = HeadWeights::FromTensor(weights.view()).value();
      kept.mutable_bias(2)[7] = 9;
      return Heads::Pack(std::move(kept), pool_, {.device = device}).value();
    };
    const Heads ours = pack(TheDevice());
    ASSERT_TRUE(ours.on_device());
    const Tensor shared = Gaussian({41, 70});
    const Tensor each = Gaussian({3, 2, 70}, dtype);
    for (const HeadsInput& input : {HeadsInput{shared.view()},
                                    {each.view(), TensorView::Of<int32_t>(chosen, {2}),
                                     TensorView::Of<int32_t>(banned, {2}), 9}}) {
      const HeadsOutput found = ours.Argmax(input, pool_).value();
      const HeadsOutput expected = pack(nullptr).Argmax(input, pool_).value();
      EXPECT_EQ(found.index.bytes, expected.index.bytes);
      EXPECT_EQ(found.score.bytes, expected.score.bytes);
    }
    EXPECT_INVALID(ours.Argmax({TensorOf(std::vector<float>(70, NAN), {1, 70}).view()}, pool_),
                   "NaN");
  }
}

TEST_F(OpenClTest, WarmCallsMakeNoBufferAndAFailureEndsOnlyItsCall) {
  const Tensor a = Gaussian({40, 40});
  const Dense dense = Dense::Pack({a.view()}, {.device = TheDevice()}).value();
  const std::function<absl::StatusOr<Tensor>()> calls[] = {
      [&] { return dense.Apply({a.view()}, pool_); },
      [&] {
        return Matmul({a.view(), a.view()}, pool_, on_device_);
      },
      [&] {
        return Reduce({ReduceOp::kArgmax, a.view()}, pool_, on_device_);
      },
      [&] {
        return Elementwise({ElementwiseOp::kAdd, a.view(), a.view()}, pool_, on_device_);
      }};
  std::vector<std::string> expected;
  for (const auto& call : calls) {
    expected.push_back(call().value().bytes);
    next_launch = CL_OUT_OF_RESOURCES;
    EXPECT_EXHAUSTED(call(), "failed with error -5");
    next_launch = CL_INVALID_OPERATION;
    EXPECT_TRUE(Fails(call(), absl::StatusCode::kInternal, "OpenCL: "));
  }
  for (const auto& call : calls) ASSERT_TRUE(call().ok());
  const int before = buffers;
  std::vector<std::jthread> callers;
  callers.reserve(expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    callers.emplace_back([&, i] {
      for (int n = 0; n < 20; ++n) EXPECT_EQ(calls[i]().value().bytes, expected[i]);
    });
  }
  callers.clear();
  EXPECT_EQ(buffers, before);
}

}  // namespace
}  // namespace lanewise
