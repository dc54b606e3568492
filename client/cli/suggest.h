// Guesses a checkpoint's models from the names and shapes of its tensors.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/report.h"
#include "server/weights/checkpoint.h"

namespace lanewise {

struct Suggestion {  // NOLINT(bugprone-exception-escape): destroying JSON allocates.
  std::string name;
  std::string op;
  Report options;
  std::string note;  // What it was taken for, and anything that the file does not say.
  std::filesystem::path file = {};  // If it is not the checkpoint's own.
};

// Sorts the tensors by name, with numbers in numeric order: 10 comes after 9.
std::vector<const StoredTensor*> InNaturalOrder(const Checkpoint& checkpoint);

// The output heads of the speech and language models that are known. Names are distinct.
// It is an error if a head is stored as the parts of a reparametrisation.
absl::StatusOr<std::vector<Suggestion>> SuggestHeads(const Checkpoint& checkpoint);

// If the checkpoint has Qwen3-TTS's or CSM's code predictor, this puts it first in `models`. If a
// file that it needs is missing, the first model's note says so instead.
void SuggestPredictor(const Checkpoint& checkpoint, std::vector<Suggestion>& models);

// Adds the checkpoint itself if it is a codec, or else the codec that Qwen3-TTS keeps beside it.
void SuggestCodec(const Checkpoint& checkpoint, std::vector<Suggestion>& models);

struct LeftOut {
  StoredTensor tensor;
  std::string reason;
};

struct LayerSuggestions {
  std::vector<Suggestion> models;
  std::vector<LeftOut> left_out;  // The other tensors that matched, except the models' biases.
};

// For `lanewise init --layers`: suggests a model for each tensor whose name matches `pattern` and
// that one op can serve. Each has been loaded once, so the server will accept it. It is an error if
// there is none, or if a match is only a part of a weight.
absl::StatusOr<LayerSuggestions> SuggestLayers(const Checkpoint& checkpoint,
                                               const std::string& pattern);

}  // namespace lanewise
