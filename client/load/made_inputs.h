// Made-up inputs, for those that a model needs and no file gives.
#pragma once

#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/call_input.h"
#include "client/load/command.h"
#include "client/load/sentences.h"
#include "lanewise/v1/service.pb.h"

namespace lanewise {

// Fills in the free axes of a listed shape. The first -1 becomes `batch`, and any other 32.
Shape FillShape(absl::Span<const int64_t> open, int64_t batch);

// The shapes that --shape asks for, by the names of their inputs.
absl::StatusOr<std::map<std::string, Shape>> AskedShapes(const v1::ModelInfo& model,
                                                         const CallInput& given,
                                                         const std::vector<std::string>& shapes);

// By name: the dtype and shape of each input to make, with no bytes.
absl::StatusOr<std::map<std::string, TensorView>> InputsToMake(
    const v1::ModelInfo& model, const CallInput& given, const std::map<std::string, Shape>& asked);

// Gaussian floats, uniform bytes, and zeros of any other type.
Tensor RandomTensor(DType dtype, const Shape& shape, std::mt19937_64& random);

struct SpeechInputs {
  // The inputs of each call, all with the same names. Empty unless the model is a Piper voice or a
  // codec.
  std::vector<std::map<std::string, Tensor>> calls = {};
  // Set if the sentences came from a file.
  std::optional<SentenceForm> sentence_form = std::nullopt;
  int64_t utterance_chunks = 0;  // For a codec's listeners, who go round `calls` until it ends.
};

// Makes valid inputs for a Piper voice or a codec, from the properties that the model lists. Random
// numbers would not do: an id or a code must be in range, and the scales decide the audio's length.
//
// Inputs in `given` are left alone, except that a file of codes is moved out of there to be cut
// into frames. `shapes` has the shapes that --shape asked for.
absl::StatusOr<SpeechInputs> MakeSpeechInputs(const v1::ModelInfo& model, const ScriptFlags& flags,
                                              const LoadPlan& plan,
                                              const std::map<std::string, Shape>& shapes,
                                              CallInput& given, std::mt19937_64& random);

// Nothing if the model lacks the property, or it is not a number.
std::optional<double> NumberProperty(const v1::ModelInfo& model, const std::string& key);

}  // namespace lanewise
