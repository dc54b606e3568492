// The "codec" op of a manifest.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/models/load/tensor_finder.h"
#include "server/models/model.h"

namespace lanewise {

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::CodecConfig& config,
                                                 TensorFinder& finder, const Engine& engine);

// Prepares a codec for upload: replaces the config's path with its text, and has `finder` look up
// every tensor that the codec needs.
absl::Status MakeSelfContained(v1::CodecConfig& config, TensorFinder& finder);

// Whether the checkpoint's tensors have the names of a known codec's.
bool HoldsCodec(const Checkpoint& checkpoint);

}  // namespace lanewise
