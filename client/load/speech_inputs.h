// Valid inputs for a Piper voice or a codec, from the properties that the model lists. Random
// numbers would not do: an id or a code must be in range, and the scales decide the audio's length.
#pragma once

#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/call_input.h"
#include "client/load/flags.h"
#include "client/load/sentences.h"
#include "lanewise/v1/service.pb.h"

namespace lanewise {

struct SpeechInputs {
  // Each has the same names. There are none for any other kind of model.
  std::vector<std::map<std::string, Tensor>> calls = {};
  std::optional<SentenceForm> sentence_form = std::nullopt;  // Of the file that they are from.
  int64_t utterance_chunks = 0;  // For a codec's listeners, who go round `calls` until it ends.
};

// It leaves alone the inputs that `given` has, except that it takes a file of codes out of there to
// cut it into frames. `shapes` has those that --shape asked for.
absl::StatusOr<SpeechInputs> MakeSpeechInputs(const v1::ModelInfo& model, const ScriptFlags& flags,
                                              const LoadPlan& plan,
                                              const std::map<std::string, Shape>& shapes,
                                              CallInput& given, std::mt19937_64& random);

// Nothing if the model lacks the property, or it is not a number.
std::optional<double> NumberProperty(const v1::ModelInfo& model, const std::string& key);

}  // namespace lanewise
