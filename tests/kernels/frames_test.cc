// Frames that share passes. tests/e2e/test_predictor.py has the reference for their values.
#include <list>

#include "kernels/ops/predictor/predictor.h"
#include "tests/kernels/heads/problems.h"
#include "tests/support/guarded_array.h"
#include "tests/support/isa_test.h"

namespace lanewise {
namespace {

constexpr int64_t kInputWidth = 23;
constexpr TransformerShape kShape = {.width = 66,
                                     .query_heads = 6,
                                     .key_heads = 2,
                                     .head_width = 10,
                                     .inner_width = 37,
                                     .positions = 5,
                                     .epsilon = 1e-6F,
                                     .rope = {100}};

Predictor Seeded(Isa isa, DType precision, ThreadPool& pool) {
  Random random(51);
  const auto dense = [&](int64_t outputs, int64_t inputs) {
    const std::vector<float> weight = random.Gaussians(outputs * inputs, 0.2F);
    return Dense::Pack({TensorView::Of<float>(weight, {outputs, inputs})},
                       {.isa = isa, .precision = precision})
        .value();
  };
  const auto table = [&](const HeadShape& shape) {
    return GaussianProblem(shape, 1, random).Store(DType::kBF16);
  };
  std::vector<TransformerLayer> layers;
  while (layers.size() < 2) {
    layers.push_back({random.Gaussians(66), dense(100, 66), random.Gaussians(10),
                      random.Gaussians(10), dense(66, 60), random.Gaussians(66), dense(74, 66),
                      dense(66, 37)});
  }
  Dense projection = dense(66, kInputWidth);
  PredictorLayers all = {kShape, std::move(projection), std::move(layers), random.Gaussians(66),
                         isa};
  Embeddings tables = Embeddings::Of(table({4, 70, kInputWidth}), isa).value();
  Heads heads = Heads::Pack(table({4, 70, 66}), pool, {.isa = isa}, std::move(tables)).value();
  return Predictor::Of(std::move(all), std::move(heads),
                       Embeddings::Of(table({1, 90, kInputWidth}), isa).value())
      .value();
}

class FramesTest : public IsaTest {
 protected:
  // Returns the input of call number `call`. The calls differ in their rows and their sampling.
  FrameInput Input(int call) const {
    const int64_t rows = call % 3;
    FrameInput input = {
        .x = TensorView::Of<float>(
            {&x_[(12 - call - rows) * kInputWidth], size_t{kInputWidth} * rows},
            {rows, kInputWidth}),
        .first_code = TensorView::Of<int32_t>(absl::MakeSpan(codes_).subspan(call, rows), {rows}),
        .logits = call % 4 == 1};
    if (call % 2 == 0) input.sampling = {.temperature = 1 + call, .seed = call};
    if (call % 4 == 0) input.top_k = 5;
    if (call == 7) input.forced = TensorView::Of<int32_t>(absl::MakeSpan(codes_).last(4), {1, 4});
    return input;
  }

  static std::string Bytes(const FrameOutput& output) {
    return output.codes.bytes + output.embedding.bytes + output.logits.value_or(Tensor()).bytes;
  }

  const GuardedArray<float> x_{Random(52).Gaussians(12 * kInputWidth), Guard::kAfter};
  const std::vector<int32_t> codes_ = {0, 89, 5, 6, 7, 8, 70, 3, 2, 69, -1, 0, 4};
  ThreadPool one_{1};
  ThreadPool several_{3};
};
LANEWISE_TEST_ON_EVERY_ISA(FramesTest);

TEST_P(FramesTest, FramesThatJoinAtAnyPassGetTheBitsOfAScalarRunAlone) {
  for (const DType precision : {DType::kF32, DType::kBF16, DType::kI8}) {
    const Predictor predictor = Seeded(GetParam(), precision, several_);
    const Predictor scalar = Seeded(Isa::kScalar, precision, one_);
    std::list<std::pair<int, Frame>> running;
    int finished = 0;
    for (int call = 0; call < 9 || !running.empty(); ++call) {
      if (call < 9) running.emplace_back(call, predictor.Begin(Input(call)).value());
      std::vector<Frame*> frames;
      for (auto& each : running) frames.push_back(&each.second);
      ASSERT_TRUE(predictor.Advance(frames, several_).ok());
      if (auto& [oldest, frame] = running.front(); frame.done()) {
        EXPECT_TRUE(Bytes(predictor.Finish(frame)) ==
                    Bytes(scalar.Predict(Input(oldest), one_).value()))
            << DTypeName(precision) << " " << oldest;
        running.pop_front();
        ++finished;
      }
    }
    EXPECT_EQ(finished, 9);
  }
}

TEST_P(FramesTest, AFailedPassLeavesTheOtherFramesAsTheyWere) {
  const Predictor predictor = Seeded(GetParam(), DType::kF32, one_);
  const std::vector<float> huge(kInputWidth, 3e38F);
  FrameInput input = Input(1);
  input.x = TensorView::Of<float>(huge, {1, kInputWidth});
  Frame bad = predictor.Begin(input).value();
  Frame good = predictor.Begin(Input(2)).value();
  ASSERT_TRUE(predictor.Advance({&good}, one_).ok());
  EXPECT_INVALID(predictor.Advance({&bad, &good}, one_), "x: is too large");
  while (!good.done()) ASSERT_TRUE(predictor.Advance({&good}, one_).ok());
  EXPECT_TRUE(Bytes(predictor.Finish(good)) == Bytes(predictor.Predict(Input(2), one_).value()));
}

TEST_P(FramesTest, CostsAreCheckedFirst) {
  const Predictor predictor = Seeded(GetParam(), DType::kI8, one_);
  EXPECT_EXHAUSTED(predictor.Begin(Input(1), {.output_bytes = 1000}), "output");
  EXPECT_EXHAUSTED(predictor.Begin(Input(1), {.scratch_bytes = 1000}), "scratch");
  EXPECT_EXHAUSTED(predictor.Begin(Input(1), {.multiply_adds = 100000}), "multiply");
}

}  // namespace
}  // namespace lanewise
