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
  int64_t latent_width;  // What the codebooks' rows are projected to.

  TransformerShape transformer;  // Its positions are its window.
  int64_t layers;

  // The vocoder starts with so many channels, and halves them with each of its strides.
  int64_t vocoder_width;
  std::vector<int64_t> strides;

  struct Mimi {
    int64_t upsample_groups, first_taps, last_taps, residual_taps;
    int64_t residual_units, dilation_growth, compression;
  } mimi;
  struct Qwen {
    int64_t block_width;                 // Of the transformer's input and of the ConvNeXt blocks.
    std::vector<int64_t> block_strides;  // One before each of those.
  } qwen;
};

// An absent key means what it does to the models' own code. Errors name the key.
absl::StatusOr<CodecSpec> ReadCodecSpec(const Json& config);

// Text that differs only if the model's answers may. Fingerprints hash it, so it never changes.
std::string MeaningOf(const CodecSpec& spec);

}  // namespace lanewise
