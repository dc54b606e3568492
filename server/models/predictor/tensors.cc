#include "server/models/predictor/tensors.h"

#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/models/layers/heads_model.h"

namespace lanewise {
namespace {

void FindLayers(const PredictorSpec& spec, const std::string& model, TensorSearch& search,
                PredictorTensors& tensors) {
  tensors.layers =
      LayerTensors::Find(model, spec.layers, spec.shape,
                         {.head_norms = spec.family == PredictorFamily::kQwen3Tts}, search);
  search.Add(model + "norm.weight", {spec.shape.width}, tensors.final_norm);
}

void FindQwen(const PredictorSpec& spec, TensorSearch& search, PredictorTensors& tensors) {
  const std::string root = "talker.code_predictor.";
  const int64_t width = spec.shape.width;
  FindLayers(spec, root + "model.", search, tensors);
  if (spec.input_width != width) {
    search.Add(root + "small_to_mtp_projection.weight", {width, spec.input_width},
               tensors.projection.weight);
    search.Add(root + "small_to_mtp_projection.bias", {width}, tensors.projection.bias);
  }
  const int64_t heads = spec.shape.positions - 1;
  for (int64_t i = 0; i < heads; ++i) {
    search.Add(absl::StrCat(root, "lm_head.", i, ".weight"), {spec.vocab, width}, tensors.heads);
    search.Add(absl::StrCat(root, "model.codec_embedding.", i, ".weight"),
               {spec.vocab, spec.input_width}, tensors.tables);
  }
  search.Forbid(absl::StrCat(root, "lm_head.", heads, ".weight"), "num_code_groups");
  search.Add("talker.model.codec_embedding.weight", {spec.first_vocab, spec.input_width},
             tensors.first_table);
}

void FindCsm(const PredictorSpec& spec, TensorSearch& search, PredictorTensors& tensors) {
  const int64_t heads = spec.shape.positions - 1;
  FindLayers(spec, "depth_decoder.model.", search, tensors);
  search.Add("depth_decoder.model.inputs_embeds_projector.weight",
             {spec.shape.width, spec.input_width}, tensors.projection.weight);
  search.Add("depth_decoder.codebooks_head.weight", {heads, spec.shape.width, spec.vocab},
             tensors.heads);
  TensorStack all;
  // This table is tied to the backbone's, so a file may have it under either name.
  search.Add("depth_decoder.model.embed_tokens.weight",
             {(heads + 1) * spec.vocab, spec.input_width}, all,
             "backbone_model.embed_tokens.embed_audio_tokens.weight");
  if (all.empty()) return;
  tensors.first_table = {all[0].Rows(0, spec.vocab)};
  tensors.tables = {all[0].Rows(spec.vocab, heads * spec.vocab)};
}

absl::StatusOr<Embeddings> PackTables(const TensorStack& stack, int64_t count, Isa isa) {
  LANEWISE_ASSIGN_OR_RETURN(HeadWeights tables, About(stack, ReadHeadWeights(stack, "", count)));
  return About(stack, Embeddings::Of(std::move(tables), isa));
}

}  // namespace

absl::StatusOr<PredictorTensors> PredictorTensors::Find(const PredictorSpec& spec,
                                                        TensorFinder& finder) {
  PredictorTensors tensors;
  TensorSearch search("predictor", finder);
  if (spec.family == PredictorFamily::kQwen3Tts) {
    FindQwen(spec, search, tensors);
  } else if (finder.FileHas("audio_head")) {
    return Invalid(
        "predictor: the file has CSM's original names, expected its weights as the "
        "transformers library saves them, such as in transformers.safetensors.index.json");
  } else {
    FindCsm(spec, search, tensors);
  }
  LANEWISE_RETURN_IF_ERROR(search.status());
  return tensors;
}

absl::StatusOr<Predictor> PackPredictor(const PredictorSpec& spec, const PredictorTensors& tensors,
                                        std::optional<DType> precision, const Engine& engine) {
  const DenseOptions options = {.isa = engine.isa, .precision = precision};
  PredictorLayers layers = {.shape = spec.shape, .isa = engine.isa};
  const int64_t count = spec.shape.positions - 1;
  const char* const layout = tensors.heads[0].shape.size() == 3 ? "HDV" : "VD";
  std::optional<HeadWeights> weights;
  std::optional<Embeddings> first_table;
  std::optional<Embeddings> tables;

  OrderedReads reads;
  if (!tensors.projection.weight.empty()) {
    reads.Add(tensors.projection.weight, layers.projection,
              [&] { return tensors.projection.Pack(options); });
  }
  reads.Add(tensors.layers[0].attention_norm, layers.layers,
            [&] { return PackLayers(tensors.layers, spec.shape, options); });
  reads.Add(tensors.final_norm, layers.final_norm, [&] { return ReadVector(tensors.final_norm); });
  reads.Add(tensors.heads, weights,
            [&] { return About(tensors.heads, ReadHeadWeights(tensors.heads, layout, count)); });
  reads.Add(tensors.first_table, first_table,
            [&] { return PackTables(tensors.first_table, 1, engine.isa); });
  reads.Add(tensors.tables, tables, [&] { return PackTables(tensors.tables, count, engine.isa); });
  LANEWISE_RETURN_IF_ERROR(reads.Run());

  LANEWISE_ASSIGN_OR_RETURN(
      Heads heads, About(tensors.heads, Heads::Pack(std::move(weights).value(), engine.pool,
                                                    {.isa = engine.isa}, std::move(tables))));
  return Predictor::Of(std::move(layers), std::move(heads), std::move(first_table).value());
}

}  // namespace lanewise
