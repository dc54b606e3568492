// Chains: against their ops one by one, in chunks, and at their limits.
#include "kernels/ops/chain/chain.h"

#include <map>

#include "tests/support/guarded_array.h"
#include "tests/support/isa_test.h"
#include "tests/support/reference.h"

namespace lanewise {
namespace {

using Steps = std::vector<ChainStep>;

// Makes layers and steps with random weights. Two Makers with the same seed make the same ones.
class Maker {
 public:
  Maker(Isa isa, unsigned seed) : isa_(isa), random_(seed) {}

  Dense Layer(int64_t inputs, int64_t outputs, DType precision = DType::kF32) {
    const std::vector<float> weight = random_.Gaussians(inputs * outputs, 0.2F);
    return Dense::Pack({TensorView::Of<float>(weight, {outputs, inputs})},
                       {.isa = isa_, .precision = precision})
        .value();
  }

  Depthwise Filter(int64_t channels, int64_t taps, DepthwiseOptions options) {
    const std::vector<float> weight = random_.Gaussians(channels * taps, 0.5F);
    options.isa = isa_;
    options.channels_last = true;
    return Depthwise::Pack({TensorView::Of<float>(weight, {channels, 1, taps})}, options).value();
  }

  // Returns a norm and then `count` random steps, which read and redefine three named values at
  // random. Every step keeps the shape of its input.
  Steps Tangle(int64_t width, int count) {
    const char* const names[] = {"x", "a", "b"};
    const auto any = [&] { return names[random_.Int(0, 2)]; };
    Steps steps;
    steps.push_back({.op = NormStep{true, 1e-3}, .names = {"a", "b"}});
    for (int i = 0; i < count; ++i) {
      steps.push_back(AnyStep(width, any()));
      if (random_.Int(0, 3) == 0) steps.back().input = any();
      if (random_.Int(0, 2) == 0) steps.back().names = {any()};
    }
    return steps;
  }

  Steps ConvNeXt(int64_t width, int blocks) {
    Steps steps;
    for (int i = 0; i < blocks; ++i) {
      steps.push_back({Filter(width, 7, {.pads = {3, 3}})});
      steps.push_back({NormStep{true, 1e-6}});
      steps.push_back({Layer(width, 3 * width)});
      steps.push_back({Activation::kGelu});
      steps.push_back({Layer(3 * width, width)});
      steps.push_back({ScaleStep{random_.Gaussians(width)}});
      steps.push_back({.op = ResidualStep{}, .operand = "x", .names = {"x"}});
    }
    return steps;
  }

 private:
  ChainStep AnyStep(int64_t width, const char* operand) {
    const int reach = random_.Int(0, 5);
    const int ahead = random_.Int(0, reach);
    switch (random_.Int(0, 8)) {
      case 0:
      case 1:
        return {Layer(width, width, reach == 0 ? DType::kI8 : DType::kF32)};
      case 2:
        return {Filter(width, reach + 1, {.pads = {reach - ahead, ahead}})};
      case 3:
        return {static_cast<Activation>(random_.Int(0, kActivationCount - 1))};
      case 4:
        return {ScaleStep{random_.Gaussians(width), random_.Gaussians(reach == 0 ? width : 0)}};
      case 5:
        return {.op = GateStep{Activation::kSigmoid}, .operand = operand};
      case 6:
        return {NormStep{false, 1e-3}};
      default:
        return {.op = ResidualStep{}, .operand = operand};
    }
  }

  Isa isa_;
  Random random_;
};

// Runs each step as a chain of its own, where nothing is fused and no buffer is shared. Returns the
// values by name, with the last result under "".
std::map<std::string, Tensor> OneByOne(Steps steps, const Tensor& x) {
  ThreadPool pool(1);
  const int64_t width = x.shape.back();
  std::map<std::string, Tensor> values = {{"x", x}, {"", x}};
  for (ChainStep& step : steps) {
    const ChainInput input = {values.at(step.input).view(), {values.at(step.operand).view()}};
    Steps alone;
    alone.push_back({.op = std::move(step.op), .operand = step.operand.empty() ? "" : "b"});
    const Chain chain =
        Chain::Build(std::move(alone),
                     {.isa = Isa::kScalar, .width = width, .inputs = {{"b", width}}})
            .value();
    values[""] = chain.Apply(input, pool).value().values[0];
    for (const std::string& name : step.names) values[name] = values[""];
  }
  return values;
}

// Returns rows `begin` to `end` of each item in the batch.
Tensor Cut(const Tensor& x, int64_t begin, int64_t end) {
  Tensor part = {x.dtype, {x.shape[0], end - begin, x.shape[2]}};
  const int64_t row = x.shape[2] * DTypeSize(x.dtype);
  for (int64_t item = 0; item < x.shape[0]; ++item)
    part.bytes += x.bytes.substr((item * x.shape[1] + begin) * row, (end - begin) * row);
  return part;
}

class ChainTest : public IsaTest {
 protected:
  Tensor Signal(int64_t batch, int64_t length, int64_t width, DType dtype = DType::kF32) {
    std::vector<float> values = random_.Gaussians(batch * length * width);
    return RoundTo(dtype, values, {batch, length, width});
  }

  void ExpectChunksToAgree(const Chain& chain, const Tensor& x) {
    const std::vector<Tensor> whole = chain.Apply({x.view()}, pool_).value().values;
    std::vector<int64_t> given(whole.size());
    std::string state;
    for (int64_t begin = 0, ended = 0; ended == 0;) {
      const int64_t end = std::min<int64_t>(begin + random_.Int(0, 9), x.shape[1]);
      ended = end == x.shape[1] ? random_.Int(0, 1) : 0;
      const GuardedTensor chunk(Cut(x, begin, end), Guard::kAfter);
      const ChainInput input = {
          .x = chunk.view(), .stream = true, .state = state, .final = ended != 0};
      const ChainOutput output = chain.Apply(input, pool_).value();
      for (size_t i = 0; i < whole.size(); ++i) {
        const int64_t first = std::exchange(given[i], given[i] + output.values[i].shape[1]);
        ASSERT_TRUE(output.values[i].bytes == Cut(whole[i], first, given[i]).bytes) << i;
      }
      state = output.state.bytes;
      begin = end;
    }
    for (size_t i = 0; i < whole.size(); ++i) EXPECT_EQ(given[i], whole[i].shape[1]);
  }

  Random random_{31};
  ThreadPool pool_{3};
};

TEST_P(ChainTest, GivesTheBitsOfItsStepsOneByOneInAnyChunks) {
  for (int trial = 0; trial < 40; ++trial) {
    SCOPED_TRACE(trial);
    const int width = random_.Int(1, 21);
    const int count = random_.Int(1, 30);
    const Tensor x = Signal(random_.Int(1, 2), random_.Int(1, 30), width);
    const Chain chain = Chain::Build(Maker(GetParam(), trial).Tangle(width, count),
                                     {.isa = GetParam(), .width = width, .outputs = {"b"}})
                            .value();
    const GuardedTensor guarded(x, trial % 2 == 0 ? Guard::kBefore : Guard::kAfter);
    const ChainOutput output = chain.Apply({guarded.view()}, pool_).value();
    const auto expected = OneByOne(Maker(Isa::kScalar, trial).Tangle(width, count), x);
    EXPECT_TRUE(output.values[0].bytes == expected.at("").bytes);
    EXPECT_TRUE(output.values[1].bytes == expected.at("b").bytes);
    ExpectChunksToAgree(chain, x);
  }
}

TEST_P(ChainTest, StreamsBranchesWithStrides) {
  for (const DType dtype : kFloatTypes) {
    Maker maker(GetParam(), 1);
    Steps steps;
    steps.push_back({maker.Filter(5, 5, {.stride = {3}, .pads = {0, 2}})});
    steps.push_back({maker.Filter(5, 7, {.stride = {3}, .pads = {1, 3}, .transposed = true})});
    steps.push_back({.op = ResidualStep{}, .operand = "x"});
    ExpectChunksToAgree(Chain::Build(std::move(steps), {.isa = GetParam()}).value(),
                        Signal(2, 42, 5, dtype));
  }
}

TEST_P(ChainTest, BlocksOfRowsChangeNoBits) {
  const Chain chain =
      Chain::Build(Maker(GetParam(), 2).ConvNeXt(40, 1), {.isa = GetParam()}).value();
  ExpectChunksToAgree(chain, Signal(2, 301, 40));
}

LANEWISE_TEST_ON_EVERY_ISA(ChainTest);

TEST(ChainPlanTest, FusesEpiloguesAndReusesBuffers) {
  const Chain chain = Chain::Build(Maker(BestIsa(), 3).ConvNeXt(8, 20)).value();
  const graph::Region& region = chain.program().region;
  EXPECT_EQ(region.nodes().size(), 20 * 4);
  EXPECT_EQ(region.stages().size(), 20 * 2);
  EXPECT_EQ(region.local_slots(), 2);
  // The run should need scratch memory for only three signals of 1000 rows of 8 floats, and for one
  // stage's blocks of rows.
  ThreadPool pool(1);
  const Tensor x = Tensor::Zeros(DType::kF32, {1, 1000, 8});
  EXPECT_TRUE(chain.Apply({x.view()}, pool, {.scratch_bytes = 300'000}).ok());
}

class Canceller : public Supervisor {
 public:
  absl::Status Admit(const Cost& cost) override {
    admitted = cost;
    return absl::OkStatus();
  }
  absl::Status BetweenSlices(int64_t multiply_adds) override {
    EXPECT_EQ(multiply_adds, admitted.multiply_adds);
    return absl::CancelledError("enough");
  }

  Cost admitted;
};

TEST(ChainPlanTest, ChecksItsCostAndYieldsBetweenSmallSteps) {
  ThreadPool pool(1);
  Steps steps;
  for (int i = 0; i < 1000; ++i) steps.push_back({Activation::kRelu});
  const Chain chain = Chain::Build(std::move(steps), {.width = 100}).value();
  const Tensor x = Tensor::Zeros(DType::kF32, {100, 100});
  EXPECT_EXHAUSTED(chain.Apply({x.view()}, pool, {.output_bytes = 39'999}), "bytes of output");
  EXPECT_EXHAUSTED(chain.Apply({x.view()}, pool, {.scratch_bytes = 80'000}), "bytes of scratch");
  EXPECT_EXHAUSTED(chain.Apply({x.view()}, pool, {.multiply_adds = 9'999'999}), "multiply-adds");
  Canceller canceller;
  EXPECT_TRUE(Fails(chain.Apply({x.view()}, pool, {.supervisor = &canceller}),
                    absl::StatusCode::kCancelled, "enough"));
  EXPECT_EQ(canceller.admitted.output_bytes, 40'000);
}

TEST(ChainPlanTest, EmptyInputsCostNothingButTheirState) {
  ThreadPool pool(1);
  const Chain chain = Chain::Build(Maker(BestIsa(), 4).ConvNeXt(8, 2)).value();
  const TensorView wide = {DType::kF32, {int64_t{1} << 40, 0, 8}};
  const TensorView none = {DType::kF32, {0, int64_t{1} << 40, 8}};
  for (const TensorView& x : {wide, none})
    EXPECT_EQ(chain.Apply({x}, pool).value().values[0].shape, x.shape);
  EXPECT_EXHAUSTED(chain.Apply({.x = wide, .stream = true}, pool), "bytes of output");
}

TEST(ChainPlanTest, InfersTheWidthThroughGatesAndChecksAStatesOwner) {
  ThreadPool pool(1);
  Steps steps;
  steps.push_back({GateStep{}});
  steps.push_back({Maker(BestIsa(), 5).Filter(3, 2, {})});
  const Chain chain = Chain::Build(std::move(steps)).value();
  const Tensor x = Tensor::Zeros(DType::kF32, {1, 4, 6});
  const Tensor state =
      chain.Apply({.x = x.view(), .stream = true, .owner = "a"}, pool).value().state;
  EXPECT_TRUE(chain.Apply({.x = x.view(), .state = state.bytes, .owner = "a"}, pool).ok());
  EXPECT_INVALID(chain.Apply({.x = x.view(), .state = state.bytes, .owner = "b"}, pool),
                 "state: belongs to another model");
}

}  // namespace
}  // namespace lanewise
