#include <memory>

#include "absl/strings/str_format.h"
#include "client/bench/cases.h"
#include "client/load/made_inputs.h"
#include "kernels/base/status_macros.h"
#include "kernels/ops/predictor/predictor.h"
#include "kernels/ops/values/values.h"

namespace lanewise {
namespace {

constexpr TransformerShape kQwenShape = {.width = 1024,
                                         .query_heads = 16,
                                         .key_heads = 8,
                                         .head_width = 128,
                                         .inner_width = 3072,
                                         .positions = 16,
                                         .epsilon = 1e-6F,
                                         .rope = {1e6}};
constexpr int kQwenLayers = 5;
constexpr int64_t kQwenHeads = kQwenShape.positions - 1;
constexpr int64_t kQwenVocab = 2048;

// Every weight is a prefix of the same values, which is as slow as any and quicker to make.
absl::StatusOr<Predictor> RandomPredictor(DType precision, Isa isa, ThreadPool& pool) {
  const int64_t width = kQwenShape.width;
  std::mt19937_64 random(0);
  Tensor values = Tensor::Unfilled(DType::kBF16, {kQwenHeads, kQwenVocab, width});
  for (int64_t head = 0; head < kQwenHeads; ++head) {
    const Tensor floats = RandomTensor(DType::kF32, {kQwenVocab, width}, random);
    ValueKernelsFor(isa).copy(
        {DType::kF32, floats.bytes.data(), width}, kQwenVocab, width,
        Skip(ValuesOut{DType::kBF16, values.bytes.data(), width}, head * kQwenVocab * width));
  }
  const auto first = [&](const Shape& shape) -> TensorView {
    return {DType::kBF16, shape,
            values.view().bytes.substr(0, ByteSize(DType::kBF16, shape).value())};
  };
  const auto dense = [&](int64_t outputs, int64_t inputs) {
    return Dense::Pack({first({outputs, inputs})}, {.isa = isa, .precision = precision});
  };

  const std::vector<float> norm(width, 1);
  const std::vector<float> head_norm(kQwenShape.head_width, 1);
  const int64_t queries = kQwenShape.query_heads * kQwenShape.head_width;
  const int64_t keys = kQwenShape.key_heads * kQwenShape.head_width;
  std::vector<TransformerLayer> layers;
  while (layers.size() < kQwenLayers) {
    LANEWISE_ASSIGN_OR_RETURN(Dense in, dense(queries + 2 * keys, width));
    LANEWISE_ASSIGN_OR_RETURN(Dense out, dense(width, queries));
    LANEWISE_ASSIGN_OR_RETURN(Dense up, dense(2 * kQwenShape.inner_width, width));
    LANEWISE_ASSIGN_OR_RETURN(Dense down, dense(width, kQwenShape.inner_width));
    layers.push_back({norm, std::move(in), head_norm, head_norm, std::move(out), norm,
                      std::move(up), std::move(down)});
  }

  const auto tables = [&](int64_t count) -> absl::StatusOr<Embeddings> {
    LANEWISE_ASSIGN_OR_RETURN(auto rows,
                              HeadWeights::FromTensor(first({count, kQwenVocab, width})));
    return Embeddings::Of(std::move(rows), isa);
  };
  LANEWISE_ASSIGN_OR_RETURN(Embeddings first_table, tables(1));
  LANEWISE_ASSIGN_OR_RETURN(Embeddings other_tables, tables(kQwenHeads));
  LANEWISE_ASSIGN_OR_RETURN(auto weights, HeadWeights::FromTensor(values.view()));
  LANEWISE_ASSIGN_OR_RETURN(
      Heads heads, Heads::Pack(std::move(weights), pool, {.isa = isa}, std::move(other_tables)));
  return Predictor::Of({kQwenShape, std::nullopt, std::move(layers), norm, isa}, std::move(heads),
                       std::move(first_table));
}

}  // namespace

KernelCase FrameCase(int64_t streams, DType precision) {
  const auto prepare = [=](Isa isa, ThreadPool& pool) -> absl::StatusOr<Workload> {
    LANEWISE_ASSIGN_OR_RETURN(Predictor packed, RandomPredictor(precision, isa, pool));
    const auto predictor = std::make_shared<Predictor>(std::move(packed));
    std::mt19937_64 random(1);
    const auto run = [predictor, x = RandomTensor(DType::kF32, {streams, kQwenShape.width}, random),
                      code = Tensor::Zeros(DType::kI32, {streams})](int64_t number,
                                                                    ThreadPool& threads) {
      const FrameInput input = {.x = x.view(),
                                .first_code = code.view(),
                                .top_k = 50,
                                .sampling = {.temperature = 0.9, .seed = number}};
      return predictor->Predict(input, threads).status();
    };
    return Workload{.run = run,
                    .bytes = predictor->layer_bytes() + kQwenVocab * kQwenShape.width * 6 / 8,
                    .multiply_adds = streams * kQwenShape.positions * predictor->position_work(),
                    .in_bytes = precision == DType::kI8,
                    .reads = kQwenHeads};
  };
  return {absl::StrFormat("Qwen3-TTS frame %s, batch %d", DTypeName(precision), streams), prepare};
}

}  // namespace lanewise
