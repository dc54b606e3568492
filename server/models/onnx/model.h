// The "graph" op as a model: a whole ONNX file, and for a voice, the config beside it.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/models/load/tensor_finder.h"
#include "server/models/model.h"
#include "server/models/onnx/source.h"

namespace lanewise {

// The model's inputs and outputs are those of the ONNX file that `finder` has open.
absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::GraphConfig& config,
                                                 TensorFinder& finder, const Engine& engine);

// Piper publishes a config beside each voice. The graph runs without it, but a client that has only
// the server needs it to make valid inputs, and to know how long the audio plays.
//
// This returns the properties that a voice lists: sample_rate, num_speakers, noise_scale,
// length_scale and noise_w, and if the file has them, num_symbols and phoneme_id_map. The map is a
// JSON object of lists of ids. Errors leave naming the file to the caller.
absl::StatusOr<std::map<std::string, std::string>> ReadVoiceConfig(
    const std::filesystem::path& path);

// Reads those properties from VOICE.onnx.json beside VOICE.onnx, or none if there is no such file.
// A broken file gives only the property config_error, since it must not keep the graph from
// loading.
std::map<std::string, std::string> VoicePropertiesOf(const OnnxSource& source);

}  // namespace lanewise
