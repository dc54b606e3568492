// Random inputs, for those that a model needs and no file gives.
#pragma once

#include <map>
#include <random>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/call_input.h"
#include "lanewise/v1/service.pb.h"

namespace lanewise {

// The first axis of -1 becomes `batch`, and any other 32.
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

}  // namespace lanewise
