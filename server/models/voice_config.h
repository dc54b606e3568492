// The config that Piper publishes beside each voice. The graph runs without it, but a client that
// has only the server needs it to make valid inputs, and to know how long the audio plays.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "server/models/onnx/source.h"

namespace lanewise {

// What a voice lists of it: sample_rate, num_speakers, noise_scale, length_scale and noise_w, and
// if the file has them, num_symbols and phoneme_id_map. The map is a JSON object of lists of ids.
// Errors leave naming the file to the caller.
absl::StatusOr<std::map<std::string, std::string>> ReadVoiceConfig(
    const std::filesystem::path& path);

// The same from VOICE.onnx.json beside VOICE.onnx, or nothing if there is no such file. A broken
// one gives only the property config_error, since it must not keep the graph from loading.
std::map<std::string, std::string> VoicePropertiesOf(const OnnxSource& source);

}  // namespace lanewise
