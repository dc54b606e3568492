#include "server/models/predictor_weights.h"

#include "kernels/base/status_macros.h"
#include "server/models/head_layout.h"

namespace lanewise {
namespace {

absl::StatusOr<Embeddings> PackTables(const TensorStack& stack, int64_t count, Isa isa) {
  LANEWISE_ASSIGN_OR_RETURN(HeadWeights tables, About(stack, ReadHeadWeights(stack, "", count)));
  return About(stack, Embeddings::Of(std::move(tables), isa));
}

}  // namespace

absl::StatusOr<Predictor> PackPredictor(const PredictorSpec& spec, const PredictorTensors& tensors,
                                        std::optional<DType> precision, const Engine& engine) {
  const DenseOptions options = {.isa = engine.isa, .precision = precision};
  PredictorLayers layers = {.shape = spec.shape, .isa = engine.isa};
  if (!tensors.projection.weight.empty()) {
    LANEWISE_ASSIGN_OR_RETURN(layers.projection, tensors.projection.Pack(options));
  }
  LANEWISE_ASSIGN_OR_RETURN(layers.layers, PackLayers(tensors.layers, spec.shape, options));
  LANEWISE_ASSIGN_OR_RETURN(layers.final_norm, ReadVector(tensors.final_norm));

  const int64_t count = spec.shape.positions - 1;
  const char* const layout = tensors.heads[0].shape.size() == 3 ? "HDV" : "VD";
  LANEWISE_ASSIGN_OR_RETURN(HeadWeights weights,
                            About(tensors.heads, ReadHeadWeights(tensors.heads, layout, count)));
  LANEWISE_ASSIGN_OR_RETURN(Embeddings tables, PackTables(tensors.tables, count, engine.isa));
  LANEWISE_ASSIGN_OR_RETURN(
      Heads heads, About(tensors.heads, Heads::Pack(std::move(weights), engine.pool,
                                                    {.isa = engine.isa}, std::move(tables))));
  LANEWISE_ASSIGN_OR_RETURN(Embeddings first_table, PackTables(tensors.first_table, 1, engine.isa));
  return Predictor::Of(std::move(layers), std::move(heads), std::move(first_table));
}

}  // namespace lanewise
