// Depthwise results against the definitions, and streams against whole signals.
#include <algorithm>
#include <cmath>

#include "kernels/ops/depthwise/depthwise.h"
#include "tests/support/guarded_array.h"
#include "tests/support/isa_test.h"
#include "tests/support/reference.h"

namespace lanewise {
namespace {

using testing::ElementsAre;

// Every layer is 2-D here; a 1-D one has a height of 1. Index 0 is the height and 1 the width.
struct Layer {
  int dims = 1;
  int64_t batch = 1;
  int64_t channels = 1;
  int64_t m = 1;
  int64_t size[2] = {1, 1};
  int64_t taps[2] = {1, 1};
  int64_t stride[2] = {1, 1};
  int64_t dilation[2] = {1, 1};
  int64_t pads[4] = {};
  DepthwiseOptions options;
  std::vector<float> w;  // [channels * m][taps]
  std::vector<float> bias;

  int64_t Out(int a) const {
    const int64_t span = (taps[a] - 1) * dilation[a] + 1;
    if (options.transposed && a == 1) {
      return (size[a] - 1) * stride[a] + span - pads[a] - pads[a + 2] + options.output_padding;
    }
    const int64_t room = size[a] + pads[a] + pads[a + 2] - span;
    return room < 0 ? 0 : room / stride[a] + 1;
  }
  // Returns the position along axis `a` of the input that tap k brings to output t, or -1 if there
  // is none.
  int64_t Source(int a, int64_t t, int64_t k) const {
    int64_t i = t * stride[a] - pads[a] + k * dilation[a];
    if (options.transposed && a == 1) {
      i = t + pads[a] - k * dilation[a];
      i = i % stride[a] == 0 ? i / stride[a] : -1;
    }
    return i >= 0 && i < size[a] ? i : -1;
  }
  Shape ShapeOf(int64_t c, int64_t h, int64_t l) const {
    if (dims == 1) return options.channels_last ? Shape{batch, l, c} : Shape{batch, c, l};
    return options.channels_last ? Shape{batch, h, l, c} : Shape{batch, c, h, l};
  }
  int64_t At(int64_t b, int64_t c, int64_t features, int64_t pixel, int64_t pixels) const {
    return options.channels_last ? (b * pixels + pixel) * features + c
                                 : (b * features + c) * pixels + pixel;
  }
};

class DepthwiseTest : public IsaTest {
 protected:
  Layer Draw(int dims, bool transposed) {
    Layer layer = {.dims = dims, .batch = random_.Int(1, 2)};
    layer.channels = random_.Int(0, 3) == 0 ? random_.Int(1, 15) : random_.Int(16, 37);
    layer.m = random_.Int(0, 3) == 0 ? random_.Int(2, 3) : 1;
    DepthwiseOptions& options = layer.options;
    options = {
        .isa = GetParam(), .channels_last = random_.Int(0, 1) == 1, .transposed = transposed};
    if (random_.Int(0, 2) == 0)
      options.activation = static_cast<Activation>(random_.Int(1, kActivationCount - 1));
    for (int a = 2 - dims; a < 2; ++a) {
      layer.taps[a] = random_.Int(1, a == 0 ? 3 : 8);
      layer.stride[a] = std::max(random_.Int(0, 3), 1);
      layer.dilation[a] = std::max(random_.Int(-1, 3), 1);
      layer.pads[a] = random_.Int(0, 7);
      layer.pads[a + 2] = random_.Int(0, 7);
      layer.size[a] = random_.Int(1, a == 0 ? 6 : 30);
    }
    if (transposed)
      options.output_padding = random_.Int(0, std::max(layer.stride[1], layer.dilation[1]) - 1);
    return layer.Out(0) > 0 && layer.Out(1) > 0 ? layer : Draw(dims, transposed);
  }

  // Packs the layer. The first call for a layer draws its weights and their dtype, and every call
  // draws the order of their axes.
  Depthwise Pack(Layer& layer, Isa isa) {
    const int64_t channels = layer.channels * layer.m;
    const int64_t taps = layer.taps[0] * layer.taps[1];
    if (layer.w.empty()) {
      layer.w = random_.Gaussians(channels * taps);
      layer.bias = random_.Gaussians(channels);
      weight_dtype_ = kFloatTypes[random_.Int(0, 2)];
    }
    const bool taps_first = random_.Int(0, 2) == 0;
    Shape shape(layer.taps + 2 - layer.dims, layer.taps + 2);
    if (taps_first) shape.push_back(channels);
    if (!taps_first)
      shape.insert(shape.begin(), {layer.options.transposed ? layer.channels : channels,
                                   layer.options.transposed ? layer.m : 1});
    Tensor weight = RoundTo(weight_dtype_, layer.w, shape);
    if (taps_first) {
      std::vector<float> by_tap(layer.w.size());
      for (size_t i = 0; i < by_tap.size(); ++i)
        by_tap[i % taps * channels + i / taps] = layer.w[i];
      weight = RoundTo(weight_dtype_, by_tap, shape);
    }
    DepthwiseOptions options = layer.options;
    if (layer.m != 1) options.multiplier = layer.m;
    options.isa = isa;
    options.stride.assign(layer.stride + 2 - layer.dims, layer.stride + 2);
    options.dilation.assign(layer.dilation + 2 - layer.dims, layer.dilation + 2);
    options.pads = layer.dims == 2 ? std::vector(layer.pads, layer.pads + 4)
                                   : std::vector{layer.pads[1], layer.pads[3]};
    return Depthwise::Pack(
               {weight.view(), taps_first, TensorView::Of<float>(layer.bias, {channels})}, options)
        .value();
  }

  void Check(Layer layer) {
    const Depthwise packed = Pack(layer, GetParam());
    const int64_t pixels = layer.size[0] * layer.size[1];
    std::vector<float> x = random_.Gaussians(layer.batch * layer.channels * pixels);
    for (float& value : x) value = std::ldexp(value, random_.Int(-12, 8));
    const DType dtype = kFloatTypes[std::max(random_.Int(-2, 2), 0)];
    const GuardedTensor guarded(
        RoundTo(dtype, x, layer.ShapeOf(layer.channels, layer.size[0], layer.size[1])),
        random_.Int(0, 1) == 0 ? Guard::kBefore : Guard::kAfter);
    const DepthwiseInput input = {
        .x = guarded.view(),
        .output_dtype = random_.Int(0, 3) == 0 ? kFloatTypes[random_.Int(0, 2)] : dtype};
    const Tensor y = packed.Apply(input, pool_).value().y;
    const int64_t channels = layer.channels * layer.m;
    ASSERT_EQ(y.shape, layer.ShapeOf(channels, layer.Out(0), layer.Out(1)));

    const std::vector<float> values = ValuesOf(y);
    const int64_t out_pixels = layer.Out(0) * layer.Out(1);
    const int64_t taps = layer.taps[0] * layer.taps[1];
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const int64_t b = i / out_pixels / channels;
      const int64_t c = i / out_pixels % channels;
      const int64_t p = i % out_pixels;
      double sum = layer.bias[c];
      double size = std::abs(sum);
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t row = layer.Source(0, p / layer.Out(1), tap / layer.taps[1]);
        const int64_t column = layer.Source(1, p % layer.Out(1), tap % layer.taps[1]);
        if (row < 0 || column < 0) continue;
        const double term =
            double{layer.w[c * taps + tap]} *
            x[layer.At(b, c / layer.m, layer.channels, row * layer.size[1] + column, pixels)];
        sum += term;
        size += std::abs(term);
      }
      const double expected = Activated(layer.options.activation, sum);
      const double error = 1.2 * static_cast<double>(taps) * 0x1p-24 * size +
                           ActivationError(layer.options.activation, sum);
      ASSERT_NEAR(values[layer.At(b, c, channels, p, out_pixels)], expected,
                  error + RoundingOf(y.dtype, std::abs(expected) + error))
          << "item " << b << ", channel " << c << ", pixel " << p;
    }
    ThreadPool alone(1);
    EXPECT_TRUE(y.bytes == Pack(layer, Isa::kScalar).Apply(input, alone).value().y.bytes);
  }

  // Chunks alternate between two replicas, with different instruction sets.
  void CheckStream(Layer layer, int longest_chunk) {
    const Depthwise replicas[] = {Pack(layer, GetParam()), Pack(layer, Isa::kScalar)};
    const int64_t length = layer.size[1];
    std::vector<float> x = random_.Gaussians(layer.batch * layer.channels * length);
    const DType dtype = kFloatTypes[std::max(random_.Int(-2, 2), 0)];
    const Tensor whole = RoundTo(dtype, x, layer.ShapeOf(layer.channels, 1, length));
    const std::vector<float> expected =
        ValuesOf(replicas[0].Apply({whole.view()}, pool_).value().y);

    const auto each_place = [&](int64_t channels, int64_t first, int64_t count, int64_t total,
                                const auto& visit) {
      for (int64_t i = 0; i < layer.batch * channels * count; ++i) {
        const int64_t b = i / count / channels;
        const int64_t c = i / count % channels;
        visit(layer.At(b, c, channels, i % count, count),
              layer.At(b, c, channels, first + i % count, total));
      }
    };
    std::vector<float> streamed(expected.size());
    Tensor state = {.dtype = DType::kU8};
    int64_t consumed = 0;
    int64_t emitted = 0;
    for (bool final = false; !final;) {
      const int64_t count = std::min<int64_t>(random_.Int(0, longest_chunk), length - consumed);
      final = consumed + count == length && random_.Int(0, 1) == 1;
      std::vector<float> chunk(layer.batch * layer.channels * count);
      each_place(layer.channels, consumed, count, length,
                 [&](int64_t part, int64_t all) { chunk[part] = x[all]; });
      const GuardedTensor guarded(RoundTo(dtype, chunk, layer.ShapeOf(layer.channels, 1, count)),
                                  Guard::kAfter);
      const GuardedTensor guarded_state(state, Guard::kAfter);
      const DepthwiseOutput output =
          replicas[random_.Int(0, 1)]
              .Apply({guarded.view(), true, guarded_state.view().bytes, final}, pool_)
              .value();
      const int64_t steps = output.y.shape[layer.options.channels_last ? 1 : 2];
      ASSERT_LE(emitted + steps, layer.Out(1));
      const std::vector<float> y = ValuesOf(output.y);
      each_place(layer.channels * layer.m, emitted, steps, layer.Out(1),
                 [&](int64_t part, int64_t all) { streamed[all] = y[part]; });
      state = output.state;
      ASSERT_EQ(state.bytes.empty(), final);
      consumed += count;
      emitted += steps;
    }
    ASSERT_EQ(emitted, layer.Out(1));
    ASSERT_EQ(BitsOf(streamed), BitsOf(expected));
  }

  std::vector<float> Run(const std::vector<float>& x, DepthwiseOptions options) {
    options.isa = GetParam();
    const Depthwise packed =
        Depthwise::Pack({TensorView::Of<float>({1, 10, 100}, {1, 1, 3})}, options).value();
    return ValuesOf(
        packed.Apply({TensorView::Of<float>(x, {1, 1, std::ssize(x)})}, pool_).value().y);
  }

  ThreadPool pool_{3};
  Random random_{9};
  DType weight_dtype_ = DType::kF32;
};

TEST_P(DepthwiseTest, HonoursDilationAndUnequalPadding) {
  EXPECT_THAT(Run({1, 2, 3, 4, 5}, {.dilation = {2}, .pads = {4, 0}}),
              ElementsAre(100, 200, 310, 420, 531));
  EXPECT_THAT(Run({1, 2, 3, 4, 5, 6}, {.stride = {2}, .pads = {0, 1}}), ElementsAre(321, 543, 65));
  EXPECT_THAT(Run({1, 2}, {.stride = {2}, .pads = {1, 1}, .transposed = true, .output_padding = 1}),
              ElementsAre(10, 102, 20, 200));
}

TEST_P(DepthwiseTest, MatchesTheDefinition) {
  for (int trial = 0; trial < 150; ++trial) {
    SCOPED_TRACE(trial);
    Check(Draw(trial % 5 == 0 ? 2 : 1, trial % 5 == 1));
  }
}

// These sizes need several slices and several blocks of channels, which threads share.
TEST_P(DepthwiseTest, MatchesTheDefinitionAcrossTiles) {
  for (int trial = 0; trial < 12; ++trial) {
    SCOPED_TRACE(trial);
    Layer layer = Draw(trial % 3 == 0 ? 2 : 1, trial % 3 == 1);
    layer.batch = 1;
    layer.channels = trial % 2 == 0 ? 35 : trial % 4 == 1 ? 135 / layer.m : 144;
    // With this many channels, read in place, the kernel shifts its vectors to align them.
    if (layer.channels == 144) {
      layer.m = 1;
      layer.options.channels_last = true;
    }
    layer.size[2 - layer.dims] = (layer.dims == 2 ? 24 : 600) / (trial % 2 + 1);
    Check(layer);
    if (layer.dims == 1) CheckStream(layer, 400);
  }
}

// A short filter whose input is first copied to scratch memory takes wider blocks of channels.
// These layers have enough channels to need two such blocks.
TEST_P(DepthwiseTest, MatchesTheDefinitionAcrossWideBlocks) {
  for (int trial = 0; trial < 8; ++trial) {
    SCOPED_TRACE(trial);
    Layer layer = Draw(1, trial % 4 == 3);
    layer.batch = 1;
    layer.m = trial % 2 + 1;
    layer.channels = 1090 / layer.m;
    layer.options.channels_last = true;
    layer.size[1] += 32;
    Check(layer);
    CheckStream(layer, 40);
  }
}

// These layers have channels first, and rows and planes that are longer than a tile.
TEST_P(DepthwiseTest, MatchesTheDefinitionAcrossSlicesOfAChannel) {
  for (int trial = 0; trial < 36; ++trial) {
    SCOPED_TRACE(trial);
    Layer layer = Draw(trial % 3 == 0 ? 2 : 1, trial % 3 == 1);
    layer.channels = 2;
    layer.options.channels_last = false;
    layer.options.output_padding = 0;
    layer.stride[1] = random_.Int(1, 2);
    layer.size[1] = layer.dims == 2 ? random_.Int(60, 130) : random_.Int(4200, 9000);
    if (layer.dims == 2) layer.size[0] = random_.Int(70, 100);
    if (trial % 12 == 2) layer.pads[1] = layer.pads[3] = 9000;  // Some slices are then all padding.
    Check(layer);
    if (layer.dims == 1) CheckStream(layer, 9000);
  }
}

// A 3 x 3 filter has kernels of its own, so it needs its own test.
TEST_P(DepthwiseTest, MatchesTheDefinitionForThreeByThree) {
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    Layer layer = Draw(2, false);
    layer.channels = random_.Int(1, 17);
    layer.taps[0] = layer.taps[1] = 3;
    layer.dilation[0] = 1;
    if (trial % 2 == 0) layer.stride[0] = layer.stride[1] = layer.dilation[1] = 1;
    layer.size[0] = random_.Int(3, 20);
    layer.size[1] = random_.Int(7, 40);
    Check(layer);
  }
}

// With little padding and no dilation, each layout has a kernel that reads x in place.
TEST_P(DepthwiseTest, MatchesTheDefinitionForPlainThreeByThree) {
  for (int trial = 0; trial < 120; ++trial) {
    SCOPED_TRACE(trial);
    Layer layer = Draw(2, false);
    layer.taps[0] = layer.taps[1] = 3;
    layer.dilation[0] = layer.dilation[1] = 1;
    layer.stride[0] = layer.stride[1] = trial % 2 + 1;
    for (int64_t& pad : layer.pads) pad = random_.Int(0, 1);
    layer.channels = random_.Int(1, 20);
    if (trial % 4 < 3) layer.m = 1;
    layer.size[0] = random_.Int(3, 24);
    layer.size[1] = random_.Int(3, 40);
    if (trial % 20 < 2) {  // A channel takes several slices.
      layer.channels = 2;
      layer.size[0] += 90;
      layer.size[1] += 90;
    } else if (trial % 20 < 4) {  // With rows 4 KiB apart, the kernel takes fewer rows at a time.
      layer.options.channels_last = true;
      layer.m = 1;
      layer.channels = layer.size[1] = 32;
    }
    Check(layer);
  }
}

// These rows are long enough to reach the kernels for long rows: the row kernel with channels
// first, and the pixel kernel's sweeps with channels last.
TEST_P(DepthwiseTest, MatchesTheDefinitionInLongRows) {
  for (int trial = 0; trial < 96; ++trial) {
    SCOPED_TRACE(trial);
    const bool transposed = trial % 3 == 2;
    Layer layer = Draw(1, transposed);
    layer.m = 1;
    layer.options.output_padding = 0;
    layer.taps[1] = trial % 8 + 1;
    layer.stride[1] = transposed ? 2 : 1;
    layer.size[1] = random_.Int(40, trial % 5 == 0 ? 400 : 130);
    Check(layer);
    CheckStream(layer, 150);
  }
}

// Kernels that read x in place also load the ends of the neighbouring channels.
TEST_P(DepthwiseTest, KeepsANanInItsOwnChannel) {
  for (int trial = 0; trial < 24; ++trial) {
    SCOPED_TRACE(trial);
    Layer layer = {.dims = trial % 2 + 1, .channels = 9};
    for (int a = 2 - layer.dims; a < 2; ++a) {
      layer.taps[a] = 3;
      layer.stride[a] = trial % 4 == 3 ? 2 : 1;
      layer.pads[a] = layer.pads[a + 2] = 1;
      layer.size[a] = random_.Int(11, 50);
    }
    const int64_t pixels = layer.size[0] * layer.size[1];
    std::vector<float> x = random_.Gaussians(layer.channels * pixels);
    for (int64_t c = 1; c < layer.channels; c += 2) std::fill_n(&x[c * pixels], pixels, NAN);
    const Shape shape = layer.ShapeOf(layer.channels, layer.size[0], layer.size[1]);
    const std::vector<float> y =
        ValuesOf(Pack(layer, GetParam()).Apply({TensorView::Of<float>(x, shape)}, pool_).value().y);
    for (int64_t i = 0; i < std::ssize(y); ++i)
      ASSERT_EQ(std::isnan(y[i]), i / (layer.Out(0) * layer.Out(1)) % 2 == 1) << "output " << i;
  }
}

// A stride can leave the last rows and columns unread.
TEST_P(DepthwiseTest, MatchesTheDefinitionWithoutPadding) {
  for (int trial = 0; trial < 80; ++trial) {
    SCOPED_TRACE(trial);
    Layer layer = Draw(2, false);
    layer.channels = random_.Int(1, 17);
    std::fill_n(layer.pads, 4, 0);
    layer.stride[1] = 2;
    layer.size[0] += 6;
    layer.size[1] += 22;
    Check(layer);
  }
}

TEST_P(DepthwiseTest, AnyChunkingGivesTheBitsOfTheWholeSignal) {
  for (int trial = 0; trial < 100; ++trial) {
    SCOPED_TRACE(trial);
    CheckStream(Draw(1, trial % 2 == 1), trial % 3 == 0 ? 20 : 2);
  }
}

LANEWISE_TEST_ON_EVERY_ISA(DepthwiseTest);

}  // namespace
}  // namespace lanewise
