// Sparse products against a 64-bit reference.
#include <algorithm>

#include "kernels/ops/sparse/sparse.h"
#include "tests/support/guarded_array.h"
#include "tests/support/isa_test.h"
#include "tests/support/reference.h"

namespace lanewise {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr SparseKernel kKernels[] = {SparseKernel::kSparse, SparseKernel::kDense};

struct Sizes {
  int64_t n;
  int64_t m;
  int64_t k;
};

template <typename T>
Tensor Owning(const std::vector<T>& values, const Shape& shape) {
  return {DTypeOf<T>(), shape, std::string(TensorView::Of<T>(values, shape).bytes)};
}

class SparseTest : public IsaTest {
 protected:
  // Draws weights over the whole int8 range, often at its ends. Some rows are empty and some full,
  // and the others keep about `percent` of their blocks.
  std::vector<int8_t> DrawWeights(const Sizes& sizes, int percent) {
    const int least = random_.Int(0, 1) == 0 ? -128 : -127;
    std::vector<int8_t> w(sizes.m * sizes.k);
    for (int64_t row = 0; row < sizes.m; ++row) {
      const int kind = random_.Int(0, 15);
      bool kept = false;
      for (int64_t k = 0; k < sizes.k; ++k) {
        if (k % 4 == 0) kept = kind == 0 || (kind > 1 && random_.Int(0, 99) < percent);
        if (kept)
          w[row * sizes.k + k] =
              static_cast<int8_t>(std::clamp(random_.Int(-160, 160), least, 127));
      }
    }
    return w;
  }

  // Every option that the arguments leave open is drawn at random.
  void Check(const Sizes& sizes, int percent, SparseKernel kernel) {
    const auto [n, m, k] = sizes;
    SCOPED_TRACE(absl::StrCat(n, " x ", k, " -> ", m, ", kernel ", kernel == SparseKernel::kDense));
    const std::vector<int8_t> w = DrawWeights(sizes, percent);
    const bool transposed = random_.Int(0, 1) == 0;
    const auto place = [&](int64_t row, int64_t i, int64_t length) {
      return transposed ? i * sizes.n + row : row * length + i;
    };
    std::vector<uint8_t> x(n * k);
    for (uint8_t& value : x) value = std::clamp(random_.Int(-30, 290), 0, 255);
    std::vector<int32_t> addends(n * m);
    const bool adds = random_.Int(0, 2) == 0;
    for (int32_t& value : addends) value = adds ? random_.Int(-99999, 99999) : 0;
    std::vector<float> scales = random_.Gaussians(random_.Int(0, 1) == 0 ? 1 : m);
    for (float& scale : scales) scale = 0.003F + std::abs(scale) / 100;
    const std::vector<float> bias = random_.Gaussians(m, 3);
    const float x_scale = 0.037F;
    const float y_scale = 0.0007F * std::sqrt(static_cast<float>(k * percent + 1));
    const int x_zero = random_.Int(0, 255);
    const int y_zero = random_.Int(0, 255);
    const bool relu = random_.Int(0, 1) == 0;

    const Guard guard = random_.Int(0, 2) == 0 ? Guard::kBefore : Guard::kAfter;
    const Shape y_shape = transposed ? Shape{m, n} : Shape{n, m};
    const GuardedTensor guarded_w(Owning(w, {m, k}), guard);
    const GuardedTensor guarded_x(Owning(x, transposed ? Shape{k, n} : Shape{n, k}), guard);
    const GuardedTensor guarded_addends(Owning(addends, y_shape), guard);
    const Sparse sparse =
        Sparse::Pack({.weight = guarded_w.view(),
                      .scale = TensorView::Of<float>(scales, {std::ssize(scales)}),
                      .bias = TensorView::Of<float>(bias, {m})},
                     {GetParam(), transposed, relu, {x_scale, x_zero}, kernel})
            .value();
    const auto run = [&](DType dtype) {
      Tensor y = sparse
                     .Apply({guarded_x.view(),
                             adds ? std::optional(guarded_addends.view()) : std::nullopt,
                             {.y_scale = y_scale, .y_zero_point = y_zero},
                             dtype},
                            pool_)
                     .value();
      EXPECT_EQ(y.shape, y_shape);
      return y;
    };
    const Tensor raw = run(DType::kI32);
    const Tensor floats = run(DType::kF32);
    const Tensor bytes = run(DType::kU8);
    for (int64_t i = 0; i < n * m; ++i) {
      const int64_t row = i / m;
      const int64_t output = i % m;
      const int64_t at = place(row, output, m);
      int64_t sum = addends[at];
      int64_t centred = addends[at];
      for (int64_t j = 0; j < k; ++j) {
        sum += int64_t{w[output * k + j]} * x[place(row, j, k)];
        centred += int64_t{w[output * k + j]} * (x[place(row, j, k)] - x_zero);
      }
      ASSERT_EQ(raw.values<int32_t>()[at], sum) << "row " << row << ", output " << output;
      const float s = x_scale * scales[output % scales.size()];
      const float real = static_cast<float>(centred) * s + bias[output];
      ASSERT_EQ(floats.values<float>()[at], relu ? std::max(real, 0.0F) : real) << i;
      const double steps =
          std::rint((static_cast<float>(centred) + bias[output] / s) * (s / y_scale));
      ASSERT_EQ(bytes.values<uint8_t>()[at],
                std::clamp<double>(steps + y_zero, relu ? y_zero : 0, 255))
          << i;
    }
  }

  static Sparse Pack(const std::vector<int8_t>& w, int64_t m, SparseKernel kernel,
                     float scale = 1) {
    return Sparse::Pack({.weight = TensorView::Of<int8_t>(w, {m, std::ssize(w) / m}),
                         .scale = TensorView::Of<float>({scale}, {})},
                        {.isa = GetParam(), .kernel = kernel})
        .value();
  }

  ThreadPool pool_{3};
  Random random_{11};
};

TEST_P(SparseTest, MatchesTheReferenceOnRaggedSizes) {
  for (int trial = 0; trial < 140; ++trial) {
    Check({trial / 2 + 1, random_.Int(1, 40), random_.Int(1, 80)}, random_.Int(0, 70),
          kKernels[trial % 2]);
  }
}

// These sizes need several tiles, bands and batches, which threads share.
TEST_P(SparseTest, MatchesTheReferenceAcrossTiles) {
  for (const SparseKernel kernel : kKernels) {
    for (const int64_t k : {3999, 4000, 4001, 4096}) Check({k % 5 + 1, 19, k}, 20, kernel);
    for (const int64_t n : {1, 2, 35}) Check({n, 600, 70}, 30, kernel);
    Check({1, 200, 5000}, 50, kernel);
    Check({70, 9, 5000}, 1, kernel);
  }
  Check({3, 20, 70000}, 0, SparseKernel::kDense);
}

TEST_P(SparseTest, NothingSaturates) {
  for (const SparseKernel kernel : kKernels) {
    for (const int64_t n : {1, 5}) {
      const auto sums = [&](int weight, int64_t k) {
        const std::vector<uint8_t> x(n * k, 255);
        return Pack(std::vector<int8_t>(k, static_cast<int8_t>(weight)), 1, kernel)
            .Apply({TensorView::Of<uint8_t>(x, {n, k})}, pool_)
            .value();
      };
      EXPECT_THAT(sums(127, 64).values<int32_t>(), Each(2072640));
      EXPECT_THAT(sums(-127, 65536).values<int32_t>(), Each(-2122383360));
      EXPECT_THAT(sums(-128, 65793).values<int32_t>(), Each(-2147483520));
    }
  }
}

TEST_P(SparseTest, RoundsInTheStatedOrderAndClampsHugeValues) {
  const auto requantised = [&](const std::vector<uint8_t>& x, float scale, double y_scale) {
    return Pack({1, -1}, 2, SparseKernel::kSparse, scale)
        .Apply({.x = TensorView::Of<uint8_t>(x, {std::ssize(x), 1}),
                .quantization = {1, 0, y_scale, 100}},
               pool_)
        .value();
  };
  // The stated order, 13 * (0.1 / 0.2), rounds to 6, whereas (13 * 0.1) / 0.2 would round to 7.
  EXPECT_THAT(requantised({13, 15}, 0.1F, 0.2).values<uint8_t>(), ElementsAre(106, 94, 108, 92));
  EXPECT_THAT(requantised({255}, 1e18F, 1e-19).values<uint8_t>(), ElementsAre(255, 0));
}

TEST_P(SparseTest, QuantisesFloatActivations) {
  const Sparse identity = Pack({1}, 1, SparseKernel::kSparse);
  for (const DType dtype : kFloatTypes) {
    std::vector<float> x = random_.Gaussians(37, 12);
    x.insert(x.end(), {60000, -60000, 0.375F, 0.625F});
    const GuardedTensor guarded(RoundTo(dtype, x, {std::ssize(x), 1}), Guard::kAfter);
    for (const float scale : {0.25F, 0.1F, 1e-36F}) {
      const Tensor y =
          identity
              .Apply(
                  {.x = guarded.view(), .quantization = {scale, 99}, .output_dtype = DType::kI32},
                  pool_)
              .value();
      for (size_t i = 0; i < x.size(); ++i) {
        ASSERT_EQ(y.values<int32_t>()[i], std::clamp(std::rint(x[i] / scale) + 99, 0.0F, 255.0F))
            << x[i];
      }
    }
  }
}

TEST_P(SparseTest, ATotalMayReachTheEndsOfInt32ButNotPassThem) {
  const std::vector<uint8_t> x = {2, 2, 2};
  for (const SparseKernel kernel : kKernels) {
    const auto add = [&](int32_t first, int32_t second, const Quantization& quantization = {}) {
      const std::vector<int32_t> sums = {0, 0, 0, 0, first, second};
      return Pack({100, -100}, 2, kernel)
          .Apply({TensorView::Of<uint8_t>(x, {3, 1}), TensorView::Of<int32_t>(sums, {3, 2}),
                  quantization},
                 pool_);
    };
    EXPECT_THAT(add(INT32_MAX - 200, INT32_MIN + 200).value().values<int32_t>(),
                ElementsAre(200, -200, 200, -200, INT32_MAX, INT32_MIN));
    EXPECT_THAT(add(INT32_MIN, INT32_MAX).value().values<int32_t>().subspan(4),
                ElementsAre(INT32_MIN + 200, INT32_MAX - 200));
    EXPECT_INVALID(add(INT32_MAX - 199, 0), "sums: the total for row 2 and output 0 is 2147483648");
    EXPECT_INVALID(add(0, INT32_MIN + 199), "output 1 is -2147483649, which is outside int32");
    EXPECT_INVALID(add(INT32_MIN, 0, {1, 3}), "less the zero point's share");
  }
}

TEST_P(SparseTest, PicksTheKernelByDensity) {
  const auto packed = [&](int every) {
    std::vector<int8_t> w(4000);
    for (size_t i = 0; i < w.size(); i += every) w[i] = 1;
    return Sparse::Pack({TensorView::Of<int8_t>(w, {10, 400})}, {.isa = GetParam()}).value();
  };
  EXPECT_EQ(packed(20).packed().density, 0.2);
  EXPECT_EQ(packed(20).packed().kernel, SparseKernel::kSparse);
  EXPECT_EQ(packed(4).packed().kernel, SparseKernel::kDense);
}

LANEWISE_TEST_ON_EVERY_ISA(SparseTest);

}  // namespace
}  // namespace lanewise
