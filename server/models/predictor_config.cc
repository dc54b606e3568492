#include "server/models/predictor_config.h"

#include <cmath>
#include <string>

#include "absl/strings/str_format.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "kernels/ops/predictor/kernel_table.h"

namespace lanewise {
namespace {

constexpr int64_t kMaxLength = int64_t{1} << 16;
constexpr int64_t kMaxLayers = 256;

// An object within a config. It keeps the first error, and gives the fallback in its place.
class Section {
 public:
  Section(const Json& json, std::string path, absl::Status& status)
      : json_(json), path_(std::move(path)), status_(status) {}

  bool Has(const std::string& key) const { return json_.contains(key) && !json_[key].is_null(); }
  bool IsNull(const std::string& key) const { return json_.contains(key) && json_[key].is_null(); }

  void Refuse(const std::string& key, absl::string_view expected) const {
    const std::string got = json_.contains(key) ? DescribeJson(json_[key]) : "nothing";
    status_.Update(Invalid(path_, key, ": got ", got, ", expected ", expected));
  }

  Section Child(const std::string& key) const {
    static const auto* const empty = new Json(Json::object());
    const bool found = Has(key) && json_[key].is_object();
    if (!found) Refuse(key, "an object");
    return {found ? json_[key] : *empty, absl::StrCat(path_, key, "."), status_};
  }

  int64_t Integer(const std::string& key, int64_t fallback, int64_t least = 1,
                  int64_t most = kMaxLength) const {
    if (!Has(key)) return fallback;
    // Some tools write every number as a float, such as 20.0.
    if (json_[key].is_number() && Within(key, least, most)) {
      const double value = json_[key];
      if (value == std::trunc(value)) return static_cast<int64_t>(value);
    }
    Refuse(key, absl::StrCat("an integer from ", least, " to ", most));
    return fallback;
  }

  // Without a fallback, the key must be there.
  double Number(const std::string& key, std::optional<double> fallback, double least,
                double most = 1e30) const {
    if (!Has(key) && fallback) return *fallback;
    if (Has(key) && json_[key].is_number() && Within(key, least, most)) return json_[key];
    Refuse(key, absl::StrCat("a number from ", least, " to ", most));
    return least;
  }

  bool Flag(const std::string& key, bool fallback) const {
    if (Has(key) && json_[key].is_boolean()) return json_[key];
    if (Has(key)) Refuse(key, "true or false");
    return fallback;
  }

  bool Is(const std::string& key, const Json& value) const {
    return Has(key) && json_[key] == value;
  }

  // For a key of which only the default is supported.
  void Only(const std::string& key, const Json& value) const {
    if (Has(key) && !Is(key, value)) Refuse(key, value.dump() + ", the only value supported");
  }

 private:
  bool Within(const std::string& key, double least, double most) const {
    return json_[key].get<double>() >= least && json_[key].get<double>() <= most;
  }

  const Json& json_;
  std::string path_;
  absl::Status& status_;
};

// Version 5 of transformers moved theta and the scaling into rope_parameters.
Rope ReadRope(const Section& model, double theta) {
  Rope rope = {model.Number("rope_theta", theta, 1)};
  model.Only("partial_rotary_factor", 1);
  const char* const key = model.Has("rope_parameters") ? "rope_parameters" : "rope_scaling";
  if (!model.Has(key)) return rope;
  const Section scaling = model.Child(key);
  rope.theta = scaling.Number("rope_theta", rope.theta, 1);
  scaling.Only("partial_rotary_factor", 1);
  const char* const type = scaling.Has("rope_type") ? "rope_type" : "type";
  if (!scaling.Has(type) || scaling.Is(type, "default")) return rope;
  if (!scaling.Is(type, "llama3")) scaling.Refuse(type, R"("default" or "llama3")");
  rope.llama3 = {scaling.Number("factor", std::nullopt, 1),
                 scaling.Number("low_freq_factor", std::nullopt, 0),
                 scaling.Number("high_freq_factor", std::nullopt, 0),
                 scaling.Number("original_max_position_embeddings", std::nullopt, 1)};
  if (rope.llama3->high_freq_factor <= rope.llama3->low_freq_factor)
    scaling.Refuse("high_freq_factor", "more than low_freq_factor");
  return rope;
}

// `spec` comes with the family's defaults. A head width of 0 means an equal share of the width.
void ReadTransformer(const Section& model, const char* codes_key, PredictorSpec& spec) {
  model.Only("hidden_act", "silu");
  for (const char* key : {"attention_bias", "mlp_bias", "use_sliding_window"})
    model.Only(key, false);
  TransformerShape& shape = spec.shape;
  shape.width = model.Integer("hidden_size", 1024);
  shape.inner_width = model.Integer("intermediate_size", shape.inner_width);
  shape.query_heads = model.Integer("num_attention_heads", shape.query_heads);
  shape.key_heads = model.IsNull("num_key_value_heads")
                        ? shape.query_heads
                        : model.Integer("num_key_value_heads", shape.key_heads);
  if (shape.query_heads % shape.key_heads != 0)
    model.Refuse("num_key_value_heads", absl::StrCat("a divisor of ", shape.query_heads));
  shape.head_width = model.Integer(
      "head_dim", shape.head_width != 0 ? shape.head_width : shape.width / shape.query_heads);
  if (shape.head_width == 0 || shape.head_width % 2 != 0)
    model.Refuse("head_dim", "an even number");
  shape.positions = model.Integer(codes_key, 32, 2, kMaxPositions);
  shape.epsilon = static_cast<float>(model.Number("rms_norm_eps", shape.epsilon, 1e-30, 1));
  shape.rope = ReadRope(model, shape.rope.theta);
  spec.layers = model.Integer("num_hidden_layers", spec.layers, 1, kMaxLayers);
  spec.vocab = model.Integer("vocab_size", spec.vocab, 1, int64_t{1} << 22);
}

PredictorSpec ReadQwen(const Section& top) {
  const Section talker = top.Child("talker_config");
  const Section model = talker.Child("code_predictor_config");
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

PredictorSpec ReadCsm(const Section& top) {
  top.Only("tie_codebooks_embeddings", true);
  const Section model = top.Child("depth_decoder_config");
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
  const Section top(config, "", status);
  const bool csm = top.Is("model_type", ModelTypeOf(PredictorFamily::kCsm));
  if (!csm && !top.Is("model_type", ModelTypeOf(PredictorFamily::kQwen3Tts)))
    top.Refuse("model_type", R"("qwen3_tts" or "csm")");
  const PredictorSpec spec = csm ? ReadCsm(top) : ReadQwen(top);
  LANEWISE_RETURN_IF_ERROR(status);
  return spec;
}

Json PublishedGenerationConfig(PredictorFamily family) {
  // Qwen3-TTS's own code has them as its defaults, but CSM's is greedy.
  if (family == PredictorFamily::kQwen3Tts) return Json::object();
  return {{"depth_decoder_do_sample", true},
          {"depth_decoder_temperature", SamplingDefaults().temperature}};
}

absl::StatusOr<SamplingDefaults> ReadSamplingDefaults(const std::optional<Json>& config,
                                                      PredictorFamily family) {
  if (!config) return SamplingDefaults();
  if (!config->is_object()) return Invalid("got ", config->type_name(), ", expected an object");
  absl::Status status;
  const Section top(*config, "", status);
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

std::string MeaningOf(const PredictorSpec& spec) {
  const TransformerShape& shape = spec.shape;
  const Llama3Scaling scaling = shape.rope.llama3.value_or(Llama3Scaling{});
  // The tensors' shapes say the rest.
  return absl::StrFormat("%d %d %d %a %a %a %a %a %a", shape.query_heads, shape.key_heads,
                         shape.head_width, shape.epsilon, shape.rope.theta, scaling.factor,
                         scaling.low_freq_factor, scaling.high_freq_factor,
                         scaling.original_positions);
}

std::string MeaningOf(const SamplingDefaults& sampling) {
  return absl::StrFormat("%d %a %d %a", sampling.samples, sampling.temperature, sampling.top_k,
                         sampling.top_p);
}

}  // namespace lanewise
