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

// Numbers within names count as numbers: 10 comes after 9.
std::vector<const StoredTensor*> InNaturalOrder(const Checkpoint& checkpoint);

// The output heads of the speech and language models that are known. Names are distinct.
// It is an error if a head is stored as the parts of a reparametrisation.
absl::StatusOr<std::vector<Suggestion>> SuggestHeads(const Checkpoint& checkpoint);

// Puts Qwen3-TTS's or CSM's code predictor first, or else notes what it lacks.
void SuggestPredictor(const Checkpoint& checkpoint, std::vector<Suggestion>& models);

// Adds the checkpoint itself if it is a codec, or else the codec that Qwen3-TTS keeps beside it.
void SuggestCodec(const Checkpoint& checkpoint, std::vector<Suggestion>& models);

}  // namespace lanewise
