#include "server/models/codec/config.h"

#include <cmath>
#include <numeric>

#include "absl/strings/str_format.h"
#include "kernels/base/status_macros.h"
#include "kernels/ops/attention/kernel_table.h"
#include "server/models/load/config_section.h"

namespace lanewise {
namespace {

constexpr int64_t kMaxCodebooks = 256;
constexpr int64_t kMaxCodecStrides = 6;
constexpr int64_t kMaxCodecStride = 32;
constexpr int64_t kMaxCodecTaps = 32;
constexpr int64_t kMaxSampleRate = 1'000'000;

// Reads the keys that the two families share. `spec` arrives holding the family's defaults.
void ReadSharedKeys(const ConfigSection& model, const char* epsilon_key, CodecSpec& spec) {
  spec.codebooks = model.Integer("num_quantizers", spec.codebooks, 2, kMaxCodebooks);
  spec.codebook_size = model.Integer("codebook_size", 2048);
  spec.layers = model.Integer("num_hidden_layers", 8, 1, kMaxLayers);
  TransformerShape& shape = spec.transformer;
  model.Only("hidden_act", shape.gated ? "silu" : "gelu");
  model.Only("attention_bias", false);
  shape.width = model.Integer("hidden_size", shape.width);
  shape.inner_width = model.Integer("intermediate_size", shape.inner_width);
  ReadHeads(model, shape);
  // A null window is refused, since the KV cache would then grow for ever.
  shape.positions =
      model.Integer("sliding_window",
                    model.IsNull("sliding_window") ? std::nullopt : std::optional(shape.positions),
                    1, kMaxWindow);
  shape.epsilon = static_cast<float>(model.Number(epsilon_key, 1e-5, 1e-30, 1));
}

CodecSpec ReadMimi(const ConfigSection& model) {
  CodecSpec spec = {.family = CodecFamily::kMimi,
                    .sample_rate = model.Integer("sampling_rate", 24000, 1, kMaxSampleRate),
                    .codebooks = 32,
                    .transformer = {.width = 512,
                                    .query_heads = 8,
                                    .key_heads = 8,
                                    .inner_width = 2048,
                                    .positions = 250,
                                    .layer_norms = true,
                                    .gated = false}};
  ReadSharedKeys(model, "norm_eps", spec);
  model.Only("audio_channels", 1);
  model.Only("use_causal_conv", true);
  model.Only("use_conv_shortcut", false);
  model.Only("pad_mode", "constant");
  model.Only("trim_right_ratio", 1);

  spec.latent_width = spec.transformer.width;
  spec.semantic_codebooks = model.Integer("num_semantic_quantizers", 1, 1, spec.codebooks - 1);
  spec.codebook_width = model.Integer("codebook_dim", 256);
  if (model.Integer("vector_quantization_hidden_dimension", 256) != spec.codebook_width ||
      spec.codebook_width == spec.latent_width)
    model.Refuse("vector_quantization_hidden_dimension", "codebook_dim, and not hidden_size");

  spec.strides =
      model.Integers("upsampling_ratios", {8, 6, 5, 4}, kMaxCodecStrides, kMaxCodecStride);
  spec.vocoder_width = model.Integer("num_filters", 64) << spec.strides.size();
  spec.mimi = {.upsample_groups = model.Integer("upsample_groups", 512),
               .first_taps = model.Integer("kernel_size", 7, 1, kMaxCodecTaps),
               .last_taps = model.Integer("last_kernel_size", 3, 1, kMaxCodecTaps),
               .residual_taps = model.Integer("residual_kernel_size", 3, 1, kMaxCodecTaps),
               .residual_units = model.Integer("num_residual_layers", 1, 0, 3),
               .dilation_growth = model.Integer("dilation_growth_rate", 2, 1, 8),
               .compression = model.Integer("compress", 2)};
  if (spec.latent_width % spec.mimi.upsample_groups != 0)
    model.Refuse("upsample_groups", "a divisor of hidden_size");

  // The model's code doubles the frames once, which is right for only one frame rate.
  const double rate =
      static_cast<double>(spec.sample_rate) /
      std::accumulate(spec.strides.begin(), spec.strides.end(), 2.0, std::multiplies());
  for (const char* key : {"frame_rate", "_frame_rate"}) {
    if (std::abs(model.Number(key, rate, 0) - rate) > 1e-3 * rate)
      model.Refuse(key, absl::StrCat(rate, ", as upsampling_ratios and sampling_rate imply"));
  }
  return spec;
}

CodecSpec ReadQwenCodec(const ConfigSection& top) {
  const ConfigSection model = top.Child("decoder_config");
  CodecSpec spec = {
      .family = CodecFamily::kQwen3Tts,
      .sample_rate = top.Integer("output_sample_rate", 24000, 1, kMaxSampleRate),
      .codebooks = 16,
      .semantic_codebooks = 1,
      .latent_width = model.Integer("codebook_dim", std::nullopt, 2),
      .transformer =
          {.width = 1024, .query_heads = 16, .key_heads = 16, .inner_width = 3072, .positions = 72},
      .vocoder_width = model.Integer("decoder_dim", 1536),
      .strides = model.Integers("upsample_rates", {8, 5, 4, 3}, kMaxCodecStrides, kMaxCodecStride),
      .qwen = {model.Integer("latent_dim", 1024),
               model.Integers("upsampling_ratios", {2, 2}, kMaxCodecStrides, kMaxCodecStride)}};
  spec.codebook_width = spec.latent_width / 2;
  ReadSharedKeys(model, "rms_norm_eps", spec);
  return spec;
}

}  // namespace

const char* ModelTypeOf(CodecFamily family) {
  return family == CodecFamily::kMimi ? "mimi" : "qwen3_tts_tokenizer_12hz";
}

absl::StatusOr<CodecSpec> ReadCodecSpec(const Json& config) {
  absl::Status status;
  const ConfigSection top(config, "", status);
  const bool mimi = top.Is("model_type", ModelTypeOf(CodecFamily::kMimi));
  if (!mimi && !top.Is("model_type", ModelTypeOf(CodecFamily::kQwen3Tts)))
    top.Refuse("model_type", R"("mimi" or "qwen3_tts_tokenizer_12hz")");
  CodecSpec spec = mimi ? ReadMimi(top) : ReadQwenCodec(top);
  LANEWISE_RETURN_IF_ERROR(status);
  return spec;
}

std::string MeaningOf(const CodecSpec& spec) {
  // The other settings show in the tensors' names and shapes, which are hashed too.
  return absl::StrFormat("%s %d %d %d", MeaningOf(spec.transformer), spec.transformer.positions,
                         spec.sample_rate, spec.mimi.dilation_growth);
}

}  // namespace lanewise
