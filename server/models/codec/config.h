// What a checkpoint's config.json says about its codec's decoder.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/graph/nodes/transformer.h"
#include "server/weights/json.h"

namespace lanewise {

enum class CodecFamily : uint8_t { kMimi, kQwen3Tts };

// "mimi" or "qwen3_tts_tokenizer_12hz".
const char* ModelTypeOf(CodecFamily family);

struct CodecSpec {
  CodecFamily family;
  int64_t sample_rate;

  int64_t codebooks;
  int64_t semantic_codebooks;
  int64_t codebook_size;
  int64_t codebook_width;
  int64_t latent_width;  // The width that the codebooks' rows are projected to.

  TransformerShape transformer;  // Its `positions` is the attention window.
  int64_t layers;

  // The vocoder starts with this many channels, and halves them at each of its strides.
  int64_t vocoder_width;
  std::vector<int64_t> strides;

  struct Mimi {
    int64_t upsample_groups, first_taps, last_taps, residual_taps;
    int64_t residual_units, dilation_growth, compression;
  } mimi;
  struct Qwen {
    int64_t convnext_width;  // The width of the transformer's input and of the ConvNeXt layers.
    std::vector<int64_t>
        convnext_strides;  // The stride of the upsampling before each ConvNeXt layer.
  } qwen;
};

// Reads a config.json. An absent key gets the default that the model's own code gives it. Errors
// name the key.
absl::StatusOr<CodecSpec> ReadCodecSpec(const Json& config);

// Returns the settings that affect the model's answers, as text. Fingerprints hash this text, so
// its form must never change.
std::string MeaningOf(const CodecSpec& spec);

}  // namespace lanewise
