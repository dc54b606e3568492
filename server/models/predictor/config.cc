#include "server/models/predictor/config.h"

#include <string>

#include "absl/strings/str_format.h"
#include "kernels/base/status_macros.h"
#include "server/models/load/config_section.h"

namespace lanewise {
namespace {

// `spec` arrives holding the family's defaults.
void ReadTransformer(const ConfigSection& model, const char* codes_key, PredictorSpec& spec) {
  model.Only("hidden_act", "silu");
  for (const char* key : {"attention_bias", "mlp_bias", "use_sliding_window"})
    model.Only(key, false);
  TransformerShape& shape = spec.shape;
  shape.width = model.Integer("hidden_size", 1024);
  shape.inner_width = model.Integer("intermediate_size", shape.inner_width);
  ReadHeads(model, shape);
  shape.positions = model.Integer(codes_key, 32, 2, kMaxPositions);
  shape.epsilon = static_cast<float>(model.Number("rms_norm_eps", shape.epsilon, 1e-30, 1));
  spec.layers = model.Integer("num_hidden_layers", spec.layers, 1, kMaxLayers);
  spec.vocab = model.Integer("vocab_size", spec.vocab, 1, int64_t{1} << 22);
}

PredictorSpec ReadQwen(const ConfigSection& top) {
  const ConfigSection talker = top.Child("talker_config");
  const ConfigSection model = talker.Child("code_predictor_config");
  PredictorSpec spec = {.family = PredictorFamily::kQwen3Tts,
                        .shape = {.query_heads = 16,
                                  .key_heads = 8,
                                  .head_width = 128,
                                  .inner_width = 3072,
                                  .epsilon = 1e-6F,
                                  .rope = {10000}},
                        .layers = 5,
                        .input_width = talker.Integer("hidden_size", 1024),
                        .vocab = 2048,
                        .first_vocab = talker.Integer("vocab_size", 3072, 1, int64_t{1} << 22)};
  ReadTransformer(model, "num_code_groups", spec);
  if (model.Has("layer_types") &&
      !model.Is("layer_types", std::vector<std::string>(spec.layers, "full_attention")))
    model.Refuse("layer_types", R"("full_attention" for each layer)");
  return spec;
}

PredictorSpec ReadCsm(const ConfigSection& top) {
  top.Only("tie_codebooks_embeddings", true);
  const ConfigSection model = top.Child("depth_decoder_config");
  PredictorSpec spec = {.family = PredictorFamily::kCsm,
                        .shape = {.query_heads = 8,
                                  .key_heads = 2,
                                  .inner_width = 8192,
                                  .epsilon = 1e-5F,
                                  .rope = {500000}},
                        .layers = 4,
                        .input_width = model.Integer("backbone_hidden_size", 2048),
                        .vocab = 2051};
  ReadTransformer(model, "num_codebooks", spec);
  spec.first_vocab = spec.vocab;
  return spec;
}

}  // namespace

const char* ModelTypeOf(PredictorFamily family) {
  return family == PredictorFamily::kCsm ? "csm" : "qwen3_tts";
}

absl::StatusOr<PredictorSpec> ReadPredictorSpec(const Json& config) {
  absl::Status status;
  const ConfigSection top(config, "", status);
  const bool csm = top.Is("model_type", ModelTypeOf(PredictorFamily::kCsm));
  if (!csm && !top.Is("model_type", ModelTypeOf(PredictorFamily::kQwen3Tts)))
    top.Refuse("model_type", R"("qwen3_tts" or "csm")");
  const PredictorSpec spec = csm ? ReadCsm(top) : ReadQwen(top);
  LANEWISE_RETURN_IF_ERROR(status);
  return spec;
}

Json PublishedGenerationConfig(PredictorFamily family) {
  // Qwen3-TTS's own code defaults to the published values, but CSM's defaults to greedy picks.
  if (family == PredictorFamily::kQwen3Tts) return Json::object();
  return {{"depth_decoder_do_sample", true},
          {"depth_decoder_temperature", SamplingDefaults().temperature}};
}

absl::StatusOr<SamplingDefaults> ReadSamplingDefaults(const std::optional<Json>& config,
                                                      PredictorFamily family) {
  if (!config) return SamplingDefaults();
  if (!config->is_object()) return Invalid("got ", config->type_name(), ", expected an object");
  absl::Status status;
  const ConfigSection top(*config, "", status);
  const bool csm = family == PredictorFamily::kCsm;
  const std::string prefix = csm ? "depth_decoder_" : "subtalker_";
  const SamplingDefaults defaults = {
      .samples = top.Flag(prefix + (csm ? "do_sample" : "dosample"), !csm),
      // To the models' own code, null turns a setting off.
      .temperature = top.Number(prefix + "temperature",
                                csm || top.IsNull(prefix + "temperature") ? 1 : 0.9, 0),
      .top_k = top.IsNull(prefix + "top_k") ? 0 : top.Integer(prefix + "top_k", 50, 0, INT32_MAX),
      .top_p = top.Number(prefix + "top_p", 1, 0, 1)};
  // Each of these changes the picks, unless it has the value given here.
  for (const char* key : {"repetition_penalty", "typical_p", "num_beams", "guidance_scale"})
    top.Only(prefix + key, 1);
  for (const char* key : {"min_p", "epsilon_cutoff", "eta_cutoff", "no_repeat_ngram_size"})
    top.Only(prefix + key, 0);
  for (const char* key :
       {"suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "sequence_bias"})
    top.Only(prefix + key, Json::array());
  LANEWISE_RETURN_IF_ERROR(status);
  return defaults;
}

std::string MeaningOf(const SamplingDefaults& sampling) {
  return absl::StrFormat("%d %a %d %a", sampling.samples, sampling.temperature, sampling.top_k,
                         sampling.top_p);
}

}  // namespace lanewise
