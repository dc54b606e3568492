// The layers of each family of codec, by their names in its checkpoints.
#include "server/models/codec/builder.h"

namespace lanewise {
namespace {

CodecBuilder::ConvLayer Upsampling(int64_t outputs, int64_t taps, int64_t stride) {
  return {.outputs = outputs, .taps = taps, .lengthening = stride, .transposed = true};
}

void AddMimi(const CodecSpec& spec, CodecBuilder& build) {
  const auto quantizer = [](const char* group) -> CodecBuilder::Quantizer {
    const std::string stem = absl::StrCat("quantizer.", group, "_residual_vector_quantizer.");
    return {stem + "layers.", ".codebook.embed_sum", ".codebook.cluster_usage",
            stem + "output_proj.weight"};
  };
  const CodecSpec::Mimi& sizes = spec.mimi;
  auto x = build.Codes(quantizer("semantic"), quantizer("acoustic"), spec.semantic_codebooks);
  CodecBuilder::ConvLayer doubling = Upsampling(x.width, 4, 2);
  doubling.groups = sizes.upsample_groups;
  doubling.bias = false;
  x = build.Convolve("upsample.conv.", x, doubling);
  x = build.Transformer("decoder_transformer.", x, /*final_norm=*/false);

  // The activations are numbered among the layers too.
  int number = 0;
  const auto stem = [&](int skipped) { return absl::StrCat("decoder.layers.", number += skipped); };
  x = build.Convolve(stem(0) + ".conv.", x, {spec.vocoder_width, sizes.first_taps});
  for (const int64_t stride : spec.strides) {
    x = build.Convolve(stem(2) + ".conv.", build.Elu(x),
                       Upsampling(x.width / 2, 2 * stride, stride));
    for (int64_t i = 0, dilation = 1; i < sizes.residual_units;
         ++i, dilation *= sizes.dilation_growth) {
      const std::string unit = stem(1);
      const auto inner =
          build.Convolve(unit + ".block.1.conv.", build.Elu(x),
                         {x.width / sizes.compression, sizes.residual_taps, dilation});
      x = build.Sum(build.Convolve(unit + ".block.3.conv.", build.Elu(inner), {x.width, 1}), x);
      build.search().Forbid(unit + ".shortcut.conv.weight", "use_conv_shortcut");
    }
  }
  build.Convolve(stem(2) + ".conv.", build.Elu(x), {1, sizes.last_taps});
}

CodecBuilder::Signal AddConvNext(const std::string& stem, const CodecBuilder::Signal& x,
                                 CodecBuilder& build) {
  auto y =
      build.Convolve(stem + "dwconv.conv.", x, {.outputs = x.width, .taps = 7, .groups = x.width});
  y = build.LayerNorm(stem + "norm.", y, 1e-6F);
  y = build.Linear(stem + "pwconv1.", y, 4 * x.width, Activation::kGelu);
  y = build.Linear(stem + "pwconv2.", y, x.width, Activation::kNone, stem + "gamma");
  return build.Sum(y, x);
}

void AddQwenCodec(const CodecSpec& spec, CodecBuilder& build) {
  const auto quantizer = [](const char* group) -> CodecBuilder::Quantizer {
    const std::string stem = absl::StrCat("decoder.quantizer.", group, ".");
    return {stem + "vq.layers.", "._codebook.embedding_sum", "._codebook.cluster_usage",
            stem + "output_proj.weight"};
  };
  const int64_t width = spec.qwen.convnext_width;
  auto x = build.Codes(quantizer("rvq_first"), quantizer("rvq_rest"), spec.codebooks);
  x = build.Convolve("decoder.pre_conv.conv.", x, {width, 3});
  x = build.Linear("decoder.pre_transformer.input_proj.", x, spec.transformer.width);
  x = build.Transformer("decoder.pre_transformer.", x, /*final_norm=*/true);
  x = build.Linear("decoder.pre_transformer.output_proj.", x, width);

  int stages = 0;
  for (const int64_t stride : spec.qwen.convnext_strides) {
    const std::string stem = absl::StrCat("decoder.upsample.", stages++);
    x = build.Convolve(stem + ".0.conv.", x, Upsampling(width, stride, stride));
    x = AddConvNext(stem + ".1.", x, build);
  }
  build.search().Forbid(absl::StrCat("decoder.upsample.", stages, ".0.conv.weight"),
                        "upsampling_ratios");

  int number = 0;
  const auto next = [&] { return absl::StrCat("decoder.decoder.", number++, "."); };
  x = build.Convolve(next() + "conv.", x, {spec.vocoder_width, 7});
  for (const int64_t stride : spec.strides) {
    const std::string stem = next() + "block.";
    x = build.Convolve(stem + "1.conv.", build.Snake(stem + "0.", x),
                       Upsampling(x.width / 2, 2 * stride, stride));
    int units = 0;
    for (const int64_t dilation : {1, 3, 9}) {
      const std::string unit = absl::StrCat(stem, 2 + units++, ".");
      auto y = build.Convolve(unit + "conv1.conv.", build.Snake(unit + "act1.", x),
                              {x.width, 7, dilation});
      y = build.Convolve(unit + "conv2.conv.", build.Snake(unit + "act2.", y), {x.width, 1});
      x = build.Sum(y, x);
    }
  }
  x = build.Snake(next(), x);
  build.Clamp(build.Convolve(next() + "conv.", x, {1, 7}), 1);
}

}  // namespace

void AddDecoder(const CodecSpec& spec, CodecBuilder& builder) {
  (spec.family == CodecFamily::kMimi ? AddMimi : AddQwenCodec)(spec, builder);
}

}  // namespace lanewise
