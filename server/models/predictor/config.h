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
  TransformerShape shape;  // Its `positions` is the number of codes in a frame.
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

// Reads a config.json. An absent key gets the default that the model's own code gives it. Errors
// name the key.
absl::StatusOr<PredictorSpec> ReadPredictorSpec(const Json& config);
// Reads a generation_config.json. Without one, it returns the values that both models were
// published with.
absl::StatusOr<SamplingDefaults> ReadSamplingDefaults(const std::optional<Json>& config,
                                                      PredictorFamily family);
// Returns a generation config that has those published values.
Json PublishedGenerationConfig(PredictorFamily family);

// Returns the sampling defaults as text. Fingerprints hash this text, so its form must never
// change.
std::string MeaningOf(const SamplingDefaults& sampling);

}  // namespace lanewise
