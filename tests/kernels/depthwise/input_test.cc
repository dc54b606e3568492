// What a depthwise convolution refuses, and when a stream gives its outputs.
#include "absl/strings/escaping.h"
#include "kernels/ops/depthwise/depthwise.h"
#include "tests/support/testing.h"

namespace lanewise {
namespace {

class DepthwiseInputTest : public testing::Test {
 protected:
  TensorView Ones(const Shape& shape) const {
    return {DType::kF32, shape,
            TensorView::Of<float>(ones_, {}).bytes.substr(0, ByteSize(DType::kF32, shape).value())};
  }
  absl::StatusOr<Depthwise> Pack(const DepthwiseOptions& options,
                                 const Shape& shape = {18, 1, 3}) const {
    return Depthwise::Pack({Ones(shape)}, options);
  }

  std::vector<float> ones_ = std::vector<float>(1000, 1);
  ThreadPool pool_{1};
  const Depthwise causal_ = Pack({.pads = {2, 0}}).value();
};

TEST_F(DepthwiseInputTest, RefusesBadOptions) {
  EXPECT_INVALID(Pack({.stride = {0}}), "stride: got 0, expected 1 to");
  EXPECT_INVALID(Pack({.dilation = {1, 1}}), "dilation: got 2 entries");
  EXPECT_INVALID(Pack({.pads = {3}}), "pads: got 1 entries, expected [start, end]");
  EXPECT_INVALID(Pack({.pads = {0, -1}}), "pads: got -1");
  EXPECT_INVALID(Pack({.multiplier = 4}), "multiplier: got 4, expected a divisor of 18");
  EXPECT_INVALID(Pack({.output_padding = 1}), "unless transposed");
  EXPECT_INVALID(Pack({.stride = {2}, .transposed = true, .output_padding = 2}),
                 "output_padding: got 2");
  EXPECT_INVALID(Pack({.transposed = true}, {2, 1, 3, 3}), "transposed: got a 2-D weight");
  EXPECT_INVALID(Pack({}, {4, 4, 3}), "weight: got shape [4, 4, 3]");
  EXPECT_INVALID(Pack({}, {4, 1, 0}), "weight: taps: got 0");
}

TEST_F(DepthwiseInputTest, RefusesBadShapes) {
  EXPECT_INVALID(causal_.Apply({Ones({1, 5, 18})}, pool_),
                 "x: got shape [1, 5, 18], expected [B, 18, L]");
  EXPECT_INVALID(causal_.Apply({Ones({18, 5})}, pool_), "got shape [18, 5]");
  EXPECT_INVALID(causal_.Apply({Ones({1, 2, 18})}, pool_), "unless the model sets multiplier 9");
  EXPECT_INVALID(causal_.Apply({Ones({1, 9, 4})}, pool_), "unless the model sets multiplier 2");
  EXPECT_TRUE(Pack({.multiplier = 2})->Apply({Ones({1, 9, 4})}, pool_).ok());
  EXPECT_INVALID(Pack({.multiplier = 1})->Apply({Ones({1, 9, 4})}, pool_), "expected [B, 18, L]");
  EXPECT_INVALID(Pack({})->Apply({Ones({1, 18, 2})}, pool_), "too short");
  EXPECT_INVALID(Pack({}, {2, 1, 3, 3})->Apply({Ones({1, 2, 3, 3}), true}, pool_), "only a 1-D");
  EXPECT_EQ(causal_.Apply({Ones({0, 18, 5})}, pool_).value().y.shape, Shape({0, 18, 5}));
  EXPECT_EQ(causal_.Apply({Ones({2, 18, 0})}, pool_).value().y.shape, Shape({2, 18, 0}));
}

TEST_F(DepthwiseInputTest, KeepsToTheLimits) {
  for (const bool channels_last : {false, true}) {
    const DepthwiseOptions sparse = {
        .dilation = {2800}, .pads = {2800, 2800, 2800, 2800}, .channels_last = channels_last};
    EXPECT_EXHAUSTED(Pack(sparse, {1, 1, 3, 3})
                         ->Apply({Ones({1000, 1, 1, 1})}, pool_, {.multiply_adds = 1 << 30}),
                     "multiply-adds");
  }
  const std::vector<int64_t> pads(4, 1 << 20);
  EXPECT_EXHAUSTED(Pack({.pads = pads}, {2, 1, 3, 3})->Apply({Ones({1, 2, 1, 1})}, pool_),
                   "output");
  EXPECT_EXHAUSTED(Pack({.dilation = {1 << 19}, .pads = {1 << 20, 1 << 20, 0, 0}}, {2, 1, 3, 3})
                       ->Apply({Ones({1, 2, 1, 1})}, pool_),
                   "scratch");
  EXPECT_EXHAUSTED(causal_.Apply({Ones({int64_t{1} << 50, 18, 0}), true}, pool_), "output");
  EXPECT_EXHAUSTED(causal_.Apply({Ones({1, 18, 5})}, pool_, {.multiply_adds = 100}),
                   "multiply-adds");
}

TEST_F(DepthwiseInputTest, RefusesAnyOtherState) {
  const TensorView x = Ones({1, 18, 1});
  const std::string state = causal_.Apply({x, true}, pool_).value().state.bytes;
  EXPECT_TRUE(causal_.Apply({.x = x, .state = state}, pool_).ok());
  for (size_t i = 0; i < state.size(); ++i) {
    std::string damaged = state;
    damaged[i] ^= 4;
    EXPECT_INVALID(causal_.Apply({.x = x, .state = damaged}, pool_),
                   i / 4 == 1 ? "state: got version" : "state: is damaged");
    EXPECT_INVALID(causal_.Apply({.x = x, .state = state.substr(0, i / 2 + 1)}, pool_),
                   "state: is damaged");
  }
  EXPECT_INVALID(causal_.Apply({.x = Ones({2, 18, 1}), .state = state}, pool_),
                 "state: is for a batch of 1");
  EXPECT_INVALID(Pack({.pads = {2, 1}})->Apply({.x = x, .state = state}, pool_), "another model");
  ones_[53] = 2;
  EXPECT_INVALID(Pack({.pads = {2, 0}})->Apply({.x = x, .state = state}, pool_), "another model");
}

TEST_F(DepthwiseInputTest, ContinuesFromAStoredVersion1State) {
  const Depthwise packed =
      Depthwise::Pack({TensorView::Of<float>({1, 10, 100}, {1, 1, 3})}, {.stride = {2}}).value();
  const std::string after_1_2_3_4 = absl::HexStringToBytes(
      "4c57445301000000f0c81c6b7455ed270e2c3935bbc740ed"
      "0100000000000000010000000000000004000000000000000000404000008040");
  EXPECT_EQ(absl::BytesToHexString(
                packed.Apply({TensorView::Of<float>({1, 2, 3, 4}, {1, 1, 4}), true}, pool_)
                    .value()
                    .state.bytes),
            absl::BytesToHexString(after_1_2_3_4));
  const auto next = packed.Apply({.x = Ones({1, 1, 1}), .state = after_1_2_3_4}, pool_);
  EXPECT_THAT(next.value().y.values<float>(), testing::ElementsAre(143));
}

TEST_F(DepthwiseInputTest, CausalStreamsHoldNothingBack) {
  EXPECT_EQ(causal_.Apply({Ones({1, 18, 1}), true}, pool_).value().y.shape[2], 1);
  const Depthwise upsample =
      Pack({.stride = {2}, .pads = {0, 2}, .transposed = true}, {18, 1, 4}).value();
  EXPECT_EQ(upsample.Apply({Ones({1, 18, 1}), true}, pool_).value().y.shape[2], 2);
}

}  // namespace
}  // namespace lanewise
