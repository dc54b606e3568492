// Convolution: every scheme against the definition in f64, in parts, fused, and with bad input.
#include "kernels/ops/conv/conv.h"

#include "kernels/ops/moments/kernel_table.h"
#include "tests/support/guarded_array.h"
#include "tests/support/isa_test.h"
#include "tests/support/reference.h"

namespace lanewise {
namespace {

struct Layer {
  Conv Pack(Isa isa) const {
    ConvOptions chosen = options;
    chosen.isa = isa;
    const Shape shape = options.transposed ? Shape{inputs, outputs / options.groups, taps}
                                           : Shape{outputs, inputs / options.groups, taps};
    return Conv::Pack(
               {TensorView::Of<float>(weight, shape), TensorView::Of<float>(bias, {outputs})},
               chosen)
        .value();
  }

  int64_t Length(int64_t length) const {
    const int64_t span = (taps - 1) * options.dilation + 1;
    const int64_t pads = options.pad_start + options.pad_end;
    if (length == 0) return 0;
    if (!options.transposed)
      return length + pads < span ? 0 : (length + pads - span) / options.stride + 1;
    return std::max<int64_t>((length - 1) * options.stride + span - pads + options.output_padding,
                             0);
  }

  std::vector<double> Reference(const std::vector<float>& x) const {
    const int64_t length = std::ssize(x) / inputs;
    const int64_t rows = Length(length);
    const int64_t group_inputs = inputs / options.groups;
    const int64_t group_outputs = outputs / options.groups;
    std::vector<double> y(rows * outputs);
    for (int64_t i = 0; i < std::ssize(y); ++i) y[i] = bias[i % outputs];
    for (int64_t t = 0; t < (options.transposed ? length : rows); ++t) {
      for (int64_t k = 0; k < taps; ++k) {
        const int64_t other = t * options.stride - options.pad_start + k * options.dilation;
        if (other < 0 || other >= (options.transposed ? rows : length)) continue;
        const int64_t from = options.transposed ? t : other;
        const int64_t to = options.transposed ? other : t;
        for (int64_t n = 0; n < outputs; ++n) {
          for (int64_t i = 0; i < group_inputs; ++i) {
            const int64_t c = n / group_outputs * group_inputs + i;
            const int64_t pair =
                options.transposed ? c * group_outputs + n % group_outputs : n * group_inputs + i;
            y[to * outputs + n] += double{weight[pair * taps + k]} * x[from * inputs + c];
          }
        }
      }
    }
    return y;
  }

  int64_t inputs;
  int64_t outputs;
  int64_t taps;
  ConvOptions options;
  std::vector<float> weight = {};
  std::vector<float> bias = {};
};

class ConvTest : public IsaTest {
 protected:
  Layer Filled(Layer layer) {
    const int64_t each = layer.inputs / layer.options.groups * layer.taps;
    layer.weight = random_.Gaussians(layer.outputs * each, 1 / std::sqrt(static_cast<float>(each)));
    layer.bias = random_.Gaussians(layer.outputs);
    return layer;
  }

  Layer AnyLayer() {
    const int groups = random_.Int(0, 3) == 0 ? random_.Int(2, 3) : 1;
    const auto channels = [&] {
      const int kind = random_.Int(0, 3);
      return groups * (kind == 0 ? 16 * random_.Int(1, 2) : random_.Int(1, kind == 1 ? 4 : 35));
    };
    Layer layer = {channels(), channels(), random_.Int(1, 12)};
    ConvOptions& options = layer.options;
    options = {.stride = random_.Int(0, 1) == 0 ? 1 : random_.Int(2, 5),
               .dilation = random_.Int(0, 1) == 0 ? 1 : random_.Int(2, 4),
               .pad_start = random_.Int(0, 9),
               .pad_end = random_.Int(0, 9),
               .groups = groups,
               .transposed = random_.Int(0, 2) == 0};
    if (options.transposed) options.output_padding = random_.Int(0, 3);
    if (const int scheme = random_.Int(0, kConvSchemes + 1); scheme < kConvSchemes)
      options.scheme = static_cast<ConvScheme>(scheme);
    return Filled(layer);
  }

  // Computes rows `outputs` of y from rows `inputs` of x. No other row can be read or written.
  std::vector<float> Part(const Conv& conv, const std::vector<float>& x, Range inputs,
                          Range outputs, const ConvFusion& fusion = {}) {
    const Guard guard = random_.Int(0, 1) == 0 ? Guard::kBefore : Guard::kAfter;
    const ConvShape& shape = conv.shape();
    const GuardedArray<float> in(x.data() + inputs.begin * shape.inputs,
                                 inputs.size() * shape.inputs, guard);
    const GuardedArray<float> out(outputs.size() * shape.outputs / (fusion.gate ? 2 : 1), guard);
    const ConvRows rows = {shape.axis, inputs,     outputs,
                           in.data(),  out.data(), {residuals_[0], residuals_[1]}};
    EXPECT_TRUE(conv.ApplyTo({rows}, fusion, pool_, nullptr).ok());
    return out.ToVector();
  }

  std::vector<float> Whole(const Conv& conv, const std::vector<float>& x,
                           const ConvFusion& fusion = {}) {
    const int64_t length = std::ssize(x) / conv.shape().inputs;
    return Part(conv, x, {0, length}, {0, conv.shape().axis.Outputs(length)}, fusion);
  }

  // Checks against the definition, and bit for bit against the scalar kernels on one thread.
  // `size` is the magnitude of the values.
  void ExpectRight(const Layer& layer, int64_t length, float size = 1) {
    const std::vector<float> x = random_.Gaussians(length * layer.inputs, size);
    const std::vector<float> y = Whole(layer.Pack(GetParam()), x);
    const std::vector<double> expected = layer.Reference(x);
    ASSERT_EQ(y.size(), expected.size());
    double worst = 0;
    for (size_t i = 0; i < y.size(); ++i) {
      const double error = std::abs(y[i] - expected[i]);
      if (!(error <= worst)) worst = error;
    }
    EXPECT_LE(worst, 3e-5 * size);
    ThreadPool alone(1);
    const TensorView view = TensorView::Of<float>(x, {1, length, layer.inputs});
    EXPECT_EQ(BitsOf(y), BitsOf(ValuesOf(layer.Pack(Isa::kScalar).Apply(view, alone).value())));
  }

  Random random_{77};
  ThreadPool pool_{3};
  std::array<const float*, 2> residuals_ = {};  // For Part.
};

TEST_P(ConvTest, EachSchemeIsRightForEachNumberOfTapsAndLength) {
  constexpr int64_t kMostTaps[] = {5, 7, 16, 32, 4, 8, 3};
  for (int index = 0; index < kConvSchemes; ++index) {
    const auto scheme = static_cast<ConvScheme>(index);
    for (int64_t taps = 2; taps <= kMostTaps[index]; ++taps) {
      SCOPED_TRACE(absl::StrCat("scheme ", index, ", taps ", taps));
      const Layer layer =
          Filled({3, 5, taps, {.pad_start = taps / 2, .pad_end = 1, .scheme = scheme}});
      ASSERT_EQ(layer.Pack(GetParam()).tiling().scheme, scheme);
      for (int64_t length = taps == 3 ? 0 : 40; length <= 40; ++length) ExpectRight(layer, length);
    }
  }
}

TEST_P(ConvTest, AnyLayerIsRightAtAnyScale) {
  for (int trial = 0; trial < 80; ++trial) {
    SCOPED_TRACE(trial);
    Layer layer = AnyLayer();
    const float size = trial % 4 == 0 ? 1e30F : trial % 4 == 1 ? 1e-25F : 1;
    for (float& bias : layer.bias) bias *= size;
    ExpectRight(layer, random_.Int(0, 50), size);
  }
}

TEST_P(ConvTest, LayersOfManyBlocksAndStripsAreRight) {
  ExpectRight(Filled({32, 32, 7, {.dilation = 3, .pad_start = 9, .pad_end = 9}}), 500);
  ExpectRight(Filled({130, 150, 3, {.pad_start = 1, .pad_end = 1}}), 40);
  ExpectRight(Filled({32, 1, 7, {.pad_start = 3, .pad_end = 3}}), 900);
  ExpectRight(Filled({16, 16, 16, {.stride = 8, .pad_start = 4, .transposed = true}}), 200);
  ExpectRight(Filled({16, 48, 3, {.dilation = 200, .pad_start = 200, .pad_end = 200}}), 260);
}

TEST_P(ConvTest, PartsGiveTheBitsOfTheWholeFromTheRowsThatTheyAskFor) {
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    const Conv conv = AnyLayer().Pack(GetParam());
    const Axis& axis = conv.shape().axis;
    const int64_t length = random_.Int(1, 90);
    const std::vector<float> x = random_.Gaussians(length * conv.shape().inputs);
    std::vector<float> joined;
    for (int64_t consumed = 0, given = 0; consumed < length;) {
      const int64_t kept = std::clamp<int64_t>(conv.tiling().FirstInput(axis, given), 0, consumed);
      consumed = std::min<int64_t>(consumed + random_.Int(0, 30), length);
      const int64_t end =
          consumed == length ? axis.Outputs(length) : conv.tiling().SettledOutputs(axis, consumed);
      for (const float value : Part(conv, x, {kept, consumed}, {given, end}))
        joined.push_back(value);
      given = end;
    }
    EXPECT_EQ(BitsOf(joined), BitsOf(Whole(conv, x)));
  }
}

TEST_P(ConvTest, FusedOperationsGiveTheBitsOfSeparateOnes) {
  const auto activated = [](Activation activation, std::vector<float> values) {
    ValueKernelsFor(Isa::kScalar)
        .finish({.sums = values.data(),
                 .rows = 1,
                 .columns = std::ssize(values),
                 .activation = activation,
                 .out = {DType::kF32, values.data(), 0}});
    return values;
  };
  for (int trial = 0; trial < 30; ++trial) {
    SCOPED_TRACE(trial);
    Layer layer = AnyLayer();
    layer.outputs *= 2;
    const Conv conv = Filled(layer).Pack(GetParam());
    const std::vector<float> x = random_.Gaussians(random_.Int(1, 70) * layer.inputs);
    std::vector<float> before = trial % 2 == 0 ? x : activated(Activation::kSilu, x);
    for (float& value : before) value *= trial % 2 == 0 && value < 0 ? 0.1F : 1;
    ConvFusion fusion =
        trial % 2 == 0 ? ConvFusion{.slope = 0.1F} : ConvFusion{.before = Activation::kSilu};
    const std::vector<float> y = Whole(conv, before);
    const std::vector<float> tanhs = activated(Activation::kTanh, y);
    const std::vector<float> sigmoids = activated(Activation::kSigmoid, y);
    const std::vector<float> scale = random_.Gaussians(layer.outputs);
    const int64_t count = std::ssize(y) / (trial % 3 == 2 ? 2 : 1);
    const GuardedArray<float> first(random_.Gaussians(count), Guard::kAfter);
    const GuardedArray<float> second(random_.Gaussians(count), Guard::kBefore);
    residuals_[0] = first.data();
    std::vector<float> expected(count);
    for (int64_t i = 0, half = layer.outputs / 2; i < count; ++i) {
      const int64_t wide = i / half * layer.outputs + i % half;
      expected[i] = trial % 3 == 0   ? (y[i] + first[i] + second[i]) / 3 * 0.7F
                    : trial % 3 == 1 ? tanhs[i] * scale[i % layer.outputs] + first[i]
                                     : tanhs[wide] * sigmoids[wide + half] + first[i];
    }
    if (trial % 3 == 0) {
      residuals_[1] = second.data();
      fusion.divisor = 3;
      fusion.factor = 0.7F;
    } else {
      fusion.activation = Activation::kTanh;
      if (trial % 3 == 1) fusion.scale = scale.data();
      if (trial % 3 == 2) fusion.gate = Activation::kSigmoid;
    }
    EXPECT_EQ(BitsOf(Whole(conv, x, fusion)), BitsOf(expected));
    residuals_ = {};
  }
}

TEST_P(ConvTest, ASnakeBeforeItGivesTheBitsOfASeparateOne) {
  for (int trial = 0; trial < 12; ++trial) {
    SCOPED_TRACE(trial);
    const Layer layer = AnyLayer();
    const Conv conv = layer.Pack(GetParam());
    const int64_t length = random_.Int(1, 70);
    const std::vector<float> x = random_.Gaussians(length * layer.inputs);
    const GuardedArray<float> frequency(random_.Gaussians(layer.inputs), Guard::kAfter);
    const GuardedArray<float> gain(random_.Gaussians(layer.inputs), Guard::kAfter);
    std::vector<float> before(x.size());
    ValueKernelsFor(Isa::kScalar)
        .snake({x.data(), length, layer.inputs, frequency.data(), gain.data(), before.data()});
    const ConvFusion fusion = {.snake_frequency = frequency.data(), .snake_gain = gain.data()};
    EXPECT_EQ(BitsOf(Whole(conv, x, fusion)), BitsOf(Whole(conv, before)));
  }
}

TEST_P(ConvTest, ANormBeforeItAndItsActivationGivesTheBitsOfASeparateOne) {
  for (int trial = 0; trial < 12; ++trial) {
    SCOPED_TRACE(trial);
    const Layer layer = AnyLayer();
    const Conv conv = layer.Pack(GetParam());
    const int64_t length = random_.Int(1, 70);
    const std::vector<float> x = random_.Gaussians(length * layer.inputs);
    const GuardedArray<float> norm(random_.Gaussians(3 * layer.inputs), Guard::kAfter);
    std::vector<float> before(x.size());
    MomentKernelsFor(Isa::kScalar)
        .standardize(
            {x.data(), length, layer.inputs, norm.data(), nullptr, nullptr, before.data()});
    const ConvFusion activations[] = {{},
                                      {.slope = 0.2F},
                                      {.before = Activation::kElu},
                                      {.snake_frequency = norm.data(), .snake_gain = norm.data()}};
    ConvFusion fusion = activations[trial % 4];
    const std::vector<float> expected = Whole(conv, before, fusion);
    fusion.norm = norm.data();
    EXPECT_EQ(BitsOf(Whole(conv, x, fusion)), BitsOf(expected));
  }
}

TEST_P(ConvTest, ACausalLayerGivesEachFrameAsSoonAsItHasCome) {
  for (int trial = 0; trial < 40; ++trial) {
    SCOPED_TRACE(trial);
    Layer layer = AnyLayer();
    ConvOptions& options = layer.options;
    const int64_t reach = (layer.taps - 1) * options.dilation;
    options.stride = options.transposed ? std::min(options.stride, reach + 1) : 1;
    options.pad_start = options.transposed ? 0 : reach;
    options.pad_end = options.transposed ? reach + 1 - options.stride : 0;
    options.output_padding = 0;
    options.frame_rows = random_.Int(1, 24);
    const int64_t length = options.frame_rows * random_.Int(1, 4);
    ExpectRight(layer, length);

    const Conv conv = layer.Pack(GetParam());
    const Axis& axis = conv.shape().axis;
    const std::vector<float> x = random_.Gaussians(length * layer.inputs);
    std::vector<float> joined;
    for (int64_t start = 0; start < length; start += options.frame_rows) {
      const int64_t end = start + options.frame_rows;
      const Range outputs = {start * options.stride, end * options.stride};
      ASSERT_EQ(conv.tiling().SettledOutputs(axis, end), outputs.end);
      const int64_t kept = std::max<int64_t>(conv.tiling().FirstInput(axis, outputs.begin), 0);
      for (const float value : Part(conv, x, {kept, end}, outputs)) joined.push_back(value);
    }
    EXPECT_EQ(BitsOf(joined), BitsOf(Whole(conv, x)));
  }
}

TEST_P(ConvTest, SignalsThatGoTogetherKeepTheirOwnBits) {
  for (int trial = 0; trial < 20; ++trial) {
    SCOPED_TRACE(trial);
    const Conv conv = AnyLayer().Pack(GetParam());
    const ConvShape& shape = conv.shape();
    const ConvFusion fusion = {
        .before = trial % 2 == 0 ? Activation::kElu : Activation::kNone,
        .activation = trial % 3 == 0 ? Activation::kTanh : Activation::kNone};
    std::array<std::vector<float>, 4> xs;
    std::array<std::vector<float>, 4> ys;
    std::vector<ConvRows> signals;
    for (size_t i = 0; i < xs.size(); ++i) {
      const Range inputs = {0, random_.Int(0, 40)};
      const Range outputs = {0, shape.axis.Outputs(inputs.end)};
      xs[i] = random_.Gaussians(inputs.end * shape.inputs);
      ys[i].resize(outputs.end * shape.outputs);
      signals.push_back({shape.axis, inputs, outputs, xs[i].data(), ys[i].data()});
    }
    ASSERT_TRUE(conv.ApplyTo(signals, fusion, pool_, nullptr).ok());
    for (size_t i = 0; i < xs.size(); ++i)
      EXPECT_EQ(BitsOf(ys[i]), BitsOf(Whole(conv, xs[i], fusion)));
  }
}

LANEWISE_TEST_ON_EVERY_ISA(ConvTest);

TEST(ConvInputTest, RefusesBadOptionsAndTensorsByName) {
  std::vector<float> values(24, 1);
  const TensorView weight = TensorView::Of<float>(values, {4, 2, 3});
  EXPECT_INVALID(Conv::Pack({weight}, {.stride = 0}), "stride: got 0, expected 1 to");
  EXPECT_INVALID(Conv::Pack({weight}, {.dilation = 1 << 20}), "dilation: from the first tap");
  EXPECT_INVALID(Conv::Pack({weight}, {.pad_end = -1}), "pads: got -1");
  EXPECT_INVALID(Conv::Pack({weight}, {.groups = 3}), "a first axis that the groups divide");
  EXPECT_INVALID(Conv::Pack({weight}, {.output_padding = 1}), "is not transposed");
  EXPECT_INVALID(Conv::Pack({weight}, {.frame_rows = 4}), "the convolution is not causal");
  EXPECT_INVALID(Conv::Pack({weight, weight}), "bias: got shape [4, 2, 3], expected [4]");
  EXPECT_INVALID(Conv::Pack({TensorView::Of<float>(values, {4, 6})}), "weight: got shape [4, 6]");
  ThreadPool pool(1);
  const Conv conv = Conv::Pack({weight}).value();
  EXPECT_INVALID(conv.Apply(weight, pool), "x: got f32 [4, 2, 3], expected f32 [B, L, 2]");
  EXPECT_EXHAUSTED(
      conv.Apply(TensorView::Of<float>(values, {1, 12, 2}), pool, {.output_bytes = 159}),
      "bytes of output");
  values[5] = NAN;
  EXPECT_INVALID(Conv::Pack({weight}), "weight: ");
}

}  // namespace
}  // namespace lanewise
