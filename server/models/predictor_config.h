// What a checkpoint's config.json and generation_config.json say about its code predictor.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/ops/predictor/predictor.h"
#include "server/weights/json.h"

namespace lanewise {

enum class PredictorFamily : uint8_t { kQwen3Tts, kCsm };

// "qwen3_tts" or "csm".
const char* ModelTypeOf(PredictorFamily family);

struct PredictorSpec {
  PredictorFamily family;
  TransformerShape shape;  // Its positions are the codes of a frame.
  int64_t layers;
  int64_t input_width;
  int64_t vocab;
  int64_t first_vocab;
};

struct SamplingDefaults {
  bool samples = true;
  double temperature = 0.9;
  int64_t top_k = 50;
  double top_p = 1;
};

// An absent key means what it does to the models' own code. Errors name the key.
absl::StatusOr<PredictorSpec> ReadPredictorSpec(const Json& config);
// Without a config, the values that both models were published with.
absl::StatusOr<SamplingDefaults> ReadSamplingDefaults(const std::optional<Json>& config,
                                                      PredictorFamily family);
// A config that has those values.
Json PublishedGenerationConfig(PredictorFamily family);

// Text that differs only if the model's answers may. Fingerprints hash it, so it never changes.
std::string MeaningOf(const SamplingDefaults& sampling);

}  // namespace lanewise
