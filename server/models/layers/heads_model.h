// The "heads" op as a model, and the readers of its weights, which predictors use too.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/ops/heads/head_weights.h"
#include "kernels/ops/heads/heads.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/models/load/tensor_finder.h"
#include "server/models/model.h"
#include "server/weights/stored_tensor.h"

namespace lanewise {

// Reads heads in any of the layouts that checkpoints keep them in. `tensors` has one tensor for
// each head, or a single one for all. `layout` and `count` are as in HeadsConfig.
absl::StatusOr<HeadWeights> ReadHeadWeights(absl::Span<const StoredTensor> tensors,
                                            const std::string& layout,
                                            std::optional<int64_t> count);
// These are the two halves of ReadHeadWeights, for a caller that has other tensors to read between.
absl::StatusOr<HeadWeights> AllocateHeadWeights(absl::Span<const StoredTensor> tensors,
                                                const std::string& layout,
                                                std::optional<int64_t> count);
absl::Status FillHeadWeights(absl::Span<const StoredTensor> tensors, const std::string& layout,
                             std::optional<int64_t> count, HeadWeights& weights);

absl::Status ReadHeadBias(absl::Span<const StoredTensor> tensors, HeadWeights& weights);

// Reads an embedding table for each of `heads`. `first` is as first_table in HeadsConfig.
absl::StatusOr<HeadWeights> ReadTables(absl::Span<const StoredTensor> tensors,
                                       const HeadShape& heads, std::optional<int64_t> first);

// `key` is the config's path in the manifest, for errors.
absl::StatusOr<Heads> LoadHeads(const v1::HeadsConfig& config, const std::string& key,
                                TensorFinder& finder, const Engine& engine);

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::HeadsConfig& config,
                                                 TensorFinder& finder, const Engine& engine);

}  // namespace lanewise
