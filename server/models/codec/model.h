// The "codec" op of a manifest.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/models/model.h"
#include "server/models/tensor_finder.h"

namespace lanewise {

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::CodecConfig& config,
                                                 TensorFinder& finder, const Engine& engine);

// For an upload: puts the config's text in place of its path, and has `finder` find the tensors.
absl::Status MakeSelfContained(v1::CodecConfig& config, TensorFinder& finder);

// Whether its tensors are named as a codec's are.
bool HoldsCodec(const Checkpoint& checkpoint);

}  // namespace lanewise
