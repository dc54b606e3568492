#include "kernels/ops/dense/dense.h"

#include "tests/support/guarded_array.h"
#include "tests/support/isa_test.h"
#include "tests/support/reference.h"

namespace lanewise {
namespace {

constexpr DType kPrecisions[] = {DType::kF32, DType::kF16, DType::kBF16, DType::kI8};

struct Sizes {
  int64_t rows;
  int64_t inputs;
  int64_t outputs;
};

struct Estimate {
  double value;
  double error;
};

// Returns a dot product in f64, and how far the documented arithmetic may be from it.
Estimate ReferenceSum(const float* x, const float* w, int64_t count, double bias, bool int8) {
  Estimate sum = {bias, 0};
  double size = std::abs(bias);
  double x_step = 0;
  double w_step = 0;
  for (int64_t k = 0; k < count; ++k) {
    sum.value += double{x[k]} * w[k];
    size += std::abs(double{x[k]} * w[k]);
    x_step = std::max(x_step, std::abs(x[k]) / 127.0);
    w_step = std::max(w_step, std::abs(w[k]) / 127.0);
  }
  sum.error = static_cast<double>(count + 4) * 0x1p-24 * size;
  for (int64_t k = 0; int8 && k < count; ++k) {
    sum.error += 0.501 * (x_step * std::abs(w[k]) + w_step * (std::abs(x[k]) + x_step / 2));
  }
  return sum;
}

class DenseTest : public IsaTest {
 protected:
  static Dense Pack(const std::vector<float>& w, const Shape& shape, DType precision) {
    return Dense::Pack({TensorView::Of<float>(w, shape)},
                       {.isa = GetParam(), .precision = precision})
        .value();
  }

  // Every option that `sizes` and `precision` leave open is drawn at random.
  void CheckRandomLayer(const Sizes& sizes, DType precision) {
    const auto [rows, inputs, outputs] = sizes;
    SCOPED_TRACE(absl::StrCat(rows, " x ", inputs, " -> ", outputs, " in ", DTypeName(precision)));
    const bool int8 = precision == DType::kI8;
    const Guard guard = random_.Int(0, 1) == 0 ? Guard::kBefore : Guard::kAfter;
    const auto any_type = [&] { return kFloatTypes[random_.Int(0, 2)]; };
    std::vector<float> w = random_.Gaussians(outputs * inputs, 0.1);
    std::vector<float> x = random_.Gaussians(rows * inputs);
    for (float& value : x) {
      const bool outlier = random_.Int(0, 30) == 0;
      value = std::ldexp(value, int8 ? (outlier ? 4 : 0) : random_.Int(-12, 4));
    }
    Tensor weight = RoundTo(int8 ? any_type() : precision, w, {outputs, inputs, 1});
    const bool transposed = random_.Int(0, 2) == 0;
    if (transposed) {
      std::vector<float> by_input(w.size());
      for (size_t i = 0; i < w.size(); ++i) by_input[i % inputs * outputs + i / inputs] = w[i];
      weight = RoundTo(weight.dtype, by_input, {inputs, outputs});
    }
    const std::vector<float> bias = random_.Gaussians(outputs);
    const std::vector<float> scale = random_.Gaussians(outputs);
    std::vector<float> residual = random_.Gaussians(rows * outputs);
    // With no activation or scale, an f32 y is written straight from the registers. `plain` chooses
    // that path, which may still add a residual.
    const bool plain = random_.Int(0, 1) == 0;
    const bool adds = !plain || random_.Int(0, 1) == 0;
    const GuardedTensor guarded_x(RoundTo(any_type(), x, {rows, 1, inputs}), guard);
    const GuardedTensor guarded_residual(
        RoundTo(plain && rows % 4 != 0 ? DType::kF32 : any_type(), residual, {rows, 1, outputs}),
        guard);
    DenseWeights weights = {weight.view(), transposed, TensorView::Of<float>(bias, {outputs})};
    DenseOptions options = {.isa = GetParam(), .precision = precision};
    DenseInput input = {.x = guarded_x.view(), .output_dtype = DType::kF32};
    if (!plain) {
      weights.scale = TensorView::Of<float>(scale, {1, outputs});
      options.activation = static_cast<Activation>(random_.Int(0, kActivationCount - 1));
      input.output_dtype = std::nullopt;
    }
    if (adds) input.residual = guarded_residual.view();

    const Tensor y = Dense::Pack(weights, options).value().Apply(input, pool_).value();
    ASSERT_EQ(y.shape, Shape({rows, 1, outputs}));
    ASSERT_EQ(y.dtype, plain ? DType::kF32 : input.x.dtype);
    const std::vector<float> values = ValuesOf(y);
    for (int64_t i = 0; i < rows * outputs; ++i) {
      const int64_t n = i % outputs;
      auto [value, error] =
          ReferenceSum(&x[i / outputs * inputs], &w[n * inputs], inputs, bias[n], int8);
      if (!plain) {
        // No activation is steeper than 1.2.
        error = (1.2 * error + 2 * ActivationError(options.activation, value)) * std::abs(scale[n]);
        value = Activated(options.activation, value) * scale[n];
      }
      if (adds) {
        value += residual[i];
        error += RoundingOf(y.dtype, std::abs(value) + error);
      }
      ASSERT_NEAR(values[i], value, error) << "element " << i;
    }
    options.isa = Isa::kScalar;
    ThreadPool alone(1);
    EXPECT_TRUE(y.bytes == Dense::Pack(weights, options).value().Apply(input, alone).value().bytes);
  }

  ThreadPool pool_{3};
  Random random_{8};
};

TEST_P(DenseTest, MatchesTheReferenceOnRaggedSizes) {
  for (int trial = 0; trial < 144; ++trial) {
    CheckRandomLayer({trial / 4 % 18 + 1, random_.Int(1, 50), random_.Int(1, 150)},
                     kPrecisions[trial % 4]);
  }
}

// These sizes need several blocks of rows, several slices of k, and several chunks of columns that
// threads share.
TEST_P(DenseTest, MatchesTheReferenceAcrossBlocks) {
  for (const DType precision : {DType::kF32, DType::kI8})
    CheckRandomLayer({291, 20, 50}, precision);
  for (const DType precision : kPrecisions) CheckRandomLayer({10, 1100, 53}, precision);
  CheckRandomLayer({9, 1030, 790}, DType::kBF16);
  CheckRandomLayer({2, 1030, 790}, DType::kI8);
  CheckRandomLayer({2, 33000, 20}, DType::kF32);
}

// This layer is too large for the f64 reference. Its rows are compared with single-row calls
// instead, a path that the tests above check against the reference.
TEST_P(DenseTest, KeepsUnfinishedSumsForSeveralChunks) {
  constexpr int64_t kRows = 184;
  constexpr int64_t kSize = 1040;
  const Dense dense = Pack(random_.Gaussians(760 * kSize), {760, kSize}, DType::kF32);
  const std::vector<float> x = random_.Gaussians(kRows * kSize);
  ThreadPool alone(1);
  const std::string y =
      dense.Apply({TensorView::Of<float>(x, {kRows, kSize})}, alone).value().bytes;
  for (const int64_t row : {0, 100, 183}) {
    const TensorView one =
        TensorView::Of(absl::MakeConstSpan(x).subspan(row * kSize, kSize), {kSize});
    const std::string expected = dense.Apply({one}, pool_).value().bytes;
    EXPECT_TRUE(y.substr(row * expected.size(), expected.size()) == expected) << row;
  }
}

TEST_P(DenseTest, ARowDoesNotDependOnItsNeighbours) {
  const std::vector<float> row = random_.Gaussians(37);
  for (const DType precision : kPrecisions) {
    const Dense dense = Pack(random_.Gaussians(21 * 37), {21, 37}, precision);
    const std::string alone = dense.Apply({TensorView::Of<float>(row, {37})}, pool_).value().bytes;
    for (const int rows : {2, 3, 8, 17}) {
      for (int place = 0; place < rows; ++place) {
        std::vector<float> x = random_.Gaussians(rows * 37, 100000);
        const int poisoned = (place + 1) % rows;
        std::fill_n(&x[poisoned * 37 + 36 - place % 18], place % 18 + 1, NAN);
        std::copy(row.begin(), row.end(), &x[place * 37]);
        const Tensor y = dense.Apply({TensorView::Of<float>(x, {rows, 37})}, pool_).value();
        ASSERT_EQ(y.bytes.substr(place * alone.size(), alone.size()), alone);
        ASSERT_TRUE(std::isnan(y.values<float>()[poisoned * 21]));
      }
    }
  }
}

TEST_P(DenseTest, SumsF16InF32) {
  std::vector<float> values(4096, 32);
  const Tensor both = RoundTo(DType::kF16, values, {1, 4096});
  const Dense dense = Dense::Pack({both.view()}, {.isa = GetParam()}).value();
  EXPECT_EQ(dense.bytes() / (16 * 4096), 2);
  EXPECT_THAT(ValuesOf(dense.Apply({.x = both.view(), .output_dtype = DType::kF32}, pool_).value()),
              testing::ElementsAre(4194304));
}

// With a 127 in every row the quantisation scales are 1, so the results are the integer sums
// themselves.
TEST_P(DenseTest, Int8SumsAreExactOverTheFullRange) {
  constexpr int kSize = 64;
  std::vector<float> m(kSize * kSize);
  for (int i = 0; i < kSize * kSize; ++i)
    m[i] = i < kSize || i % kSize == 0 ? 127 : i < 2 * kSize ? -127 : random_.Int(-127, 127);
  const Tensor y = Pack(m, {kSize, kSize}, DType::kI8)
                       .Apply({TensorView::Of<float>(m, {kSize, kSize})}, pool_)
                       .value();
  for (int i = 0; i < kSize * kSize; ++i) {
    ASSERT_EQ(y.values<float>()[i],
              ReferenceSum(&m[i / kSize * kSize], &m[i % kSize * kSize], kSize, 0, false).value);
  }
  const std::vector<float> widest(PackedMatrix::kMaxInt8Inputs, 127);
  const Shape shape = {1, std::ssize(widest)};
  EXPECT_EQ(Pack(widest, shape, DType::kI8)
                .Apply({TensorView::Of<float>(widest, shape)}, pool_)
                .value()
                .values<float>()[0],
            65536.0 * 127 * 127);
}

// Qwen3-TTS's predictor has an activation of about 1.4e5, which f16 could not even hold.
TEST_P(DenseTest, HugeActivationsCostTheRowsOtherOutputsNothing) {
  constexpr int64_t kInputs = 1000;
  constexpr int64_t kOutputs = 40;
  for (const int64_t count : {int64_t{1}, int64_t{4}, MostOutliers(kInputs)}) {
    std::vector<float> w = random_.Gaussians(kOutputs * kInputs, 0.1);
    std::vector<float> x = random_.Gaussians(kInputs, 3);
    for (int64_t i = 0, k = kInputs - 1; i < count; ++i, k -= 13) {
      x[k] = i % 2 == 0 ? 1.4e5F : -300;
      for (int64_t n = 0; n < kOutputs; n += 2) w[n * kInputs + k] = 0;
    }
    for (const DType precision : {DType::kI8, DType::kF16}) {
      const Tensor y = Pack(w, {kOutputs, kInputs}, precision)
                           .Apply({TensorView::Of<float>(x, {kInputs})}, pool_)
                           .value();
      // The even outputs do not read the huge values, and the odd ones do.
      for (const int64_t first : {0, 1}) {
        double error = 0;
        double size = 0;
        for (int64_t n = first; n < kOutputs; n += 2) {
          const double expected = ReferenceSum(x.data(), &w[n * kInputs], kInputs, 0, false).value;
          error += std::pow(y.values<float>()[n] - expected, 2);
          size += expected * expected;
        }
        EXPECT_LT(std::sqrt(error / size), 0.025) << count << " " << DTypeName(precision);
      }
    }
  }
}

TEST_P(DenseTest, ARowOfAnySizesHasFewOutliers) {
  const GemmKernels& kernels = GemmKernelsFor(GetParam());
  for (int trial = 0; trial < 200; ++trial) {
    const int64_t width = kStrip * random_.Int(1, 9);
    const int least = random_.Int(-150, 127);
    std::vector<float> row = random_.Gaussians(width);
    for (float& value : row) value = std::ldexp(value, least + random_.Int(0, trial % 12));
    for (int spoiled = trial % 3 == 0 ? random_.Int(1, width) : 0; spoiled > 0; --spoiled)
      row[random_.Int(0, width - 1)] = trial % 9 == 0 ? -INFINITY : NAN;
    const GuardedArray<float> x(row, Guard::kAfter);
    const GuardedArray<Outlier> outliers(MostOutliers(width), Guard::kAfter);
    const int64_t count = kernels.take_outliers(x.data(), width, outliers.data());
    for (int64_t i = 0; i < count; ++i) {
      ASSERT_TRUE(std::isfinite(outliers[i].value));
      ASSERT_EQ(std::exchange(x.data()[outliers[i].column], outliers[i].value), 0);
    }
    ASSERT_EQ(BitsOf(x.ToVector()), BitsOf(row));
  }
}

LANEWISE_TEST_ON_EVERY_ISA(DenseTest);

TEST(DenseInputTest, RefusesWhatDoesNotFit) {
  ThreadPool pool(1);
  std::vector<float> values(12, 1e5);
  const auto of = [&](const Shape& shape) { return TensorView::Of<float>(values, shape); };
  const Dense dense = Dense::Pack({of({3, 4})}).value();
  EXPECT_INVALID(dense.Apply({of({4, 3})}, pool), "x: got shape [4, 3], expected [..., 4]");
  EXPECT_INVALID(dense.Apply({{DType::kI32, {3, 4}, of({}).bytes}}, pool), "x: got int32");
  EXPECT_INVALID(dense.Apply({{DType::kF32, {1, 4}, of({}).bytes.substr(1, 16)}}, pool),
                 "not aligned");
  EXPECT_INVALID(dense.Apply({of({3, 4}), of({3, 4})}, pool),
                 "residual: got shape [3, 4], expected [3, 3]");
  EXPECT_INVALID(dense.Apply({.x = of({3, 4}), .output_dtype = DType::kI8}, pool),
                 "output_dtype: got int8");
  EXPECT_EXHAUSTED(dense.Apply({of({3, 4})}, pool, {.output_bytes = 35}), "36 bytes of output");
  EXPECT_EXHAUSTED(dense.Apply({of({3, 4})}, pool, {.scratch_bytes = 35}), "scratch");
  EXPECT_EXHAUSTED(dense.Apply({of({3, 4})}, pool, {.multiply_adds = 35}), "multiply-adds");
  EXPECT_EQ(dense.Apply({{DType::kF32, {2, 0, 4}, ""}}, pool).value().shape, Shape({2, 0, 3}));

  EXPECT_INVALID(Dense::Pack({of({2, 3, 2})}), "weight: got shape [2, 3, 2]");
  EXPECT_INVALID(Dense::Pack({{DType::kF32, {0, 4}, ""}}), "expected N from 1");
  EXPECT_INVALID(Dense::Pack({.weight = of({3, 4}), .bias = of({12})}),
                 "bias: got shape [12], expected [3]");
  EXPECT_INVALID(Dense::Pack({of({3, 4})}, {.precision = DType::kF16}), "overflows f16");
  EXPECT_INVALID(Dense::Pack({of({3, 4})}, {.precision = DType::kF64}), "precision: got f64");
  values[5] = NAN;
  EXPECT_INVALID(Dense::Pack({of({3, 4})}), "weight: got NaN at [1, 1]");
}

}  // namespace
}  // namespace lanewise
