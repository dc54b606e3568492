#include "client/load/made_inputs.h"

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "proto/wire.h"

namespace lanewise {
namespace {

constexpr int64_t kFreeAxisLength = 32;

absl::StatusOr<Shape> ParseShape(const std::string& text) {
  Shape shape;
  for (const absl::string_view axis : absl::StrSplit(text, absl::ByAnyChar("x,"))) {
    if (!absl::SimpleAtoi(axis, &shape.emplace_back()))
      return Invalid("got ", Quote(text), ", expected lengths such as 8x1024");
  }
  return shape;
}

// Returns the shape of a further input, whose free axes have the lengths of x's. If its last axis
// is fixed, that is its channels, and it takes all the other axes of x.
Shape ShapeBeside(Shape x, absl::Span<const int64_t> open) {
  if (open.back() >= 0) {
    x.back() = open.back();
    return x;
  }
  x.resize(open.size(), 1);
  for (size_t i = 0; i < open.size(); ++i) x[i] = open[i] < 0 ? x[i] : open[i];
  return x;
}

}  // namespace

Shape FillShape(absl::Span<const int64_t> open, int64_t batch) {
  Shape shape(open.begin(), open.end());
  for (int64_t& axis : shape) {
    if (axis < 0) axis = std::exchange(batch, kFreeAxisLength);
  }
  return shape;
}

absl::StatusOr<std::map<std::string, Shape>> AskedShapes(const v1::ModelInfo& model,
                                                         const CallInput& given,
                                                         const std::vector<std::string>& shapes) {
  std::map<std::string, Shape> asked;
  for (const std::string& argument : shapes) {
    const Assignment shape =
        SplitAssignment(argument, model.inputs().empty() ? "" : model.inputs(0).name());
    if (asked.contains(shape.name) || given.tensors.contains(shape.name))
      return Invalid("--shape: ", shape.name, " is given twice, or has a file too");
    if (absl::c_none_of(model.inputs(),
                        [&](const auto& spec) { return spec.name() == shape.name; }))
      return Invalid("--shape: the model has no input ", shape.name);
    LANEWISE_ASSIGN_OR_RETURN(asked[shape.name], InContext("--shape", ParseShape(shape.value)));
  }
  return asked;
}

absl::StatusOr<std::map<std::string, TensorView>> InputsToMake(
    const v1::ModelInfo& model, const CallInput& given, const std::map<std::string, Shape>& asked) {
  std::map<std::string, TensorView> wanted;
  Shape of_x;
  if (model.op() == "predictor" || model.op() == "chain") {
    if (asked.contains("x")) of_x = asked.at("x");
    if (given.tensors.contains("x")) of_x = given.tensors.at("x").shape;
  }
  for (const v1::TensorInfo& spec : model.inputs()) {
    const bool shaped = asked.contains(spec.name());
    if (given.tensors.contains(spec.name()) || (spec.is_optional() && !shaped)) continue;
    TensorView& input = wanted[spec.name()];
    LANEWISE_ASSIGN_OR_RETURN(input.dtype, FromWire(spec.dtype()));
    input.shape = shaped ? asked.at(spec.name())
                         : FillShape(spec.shape(), model.op() == "matmul" ? kFreeAxisLength : 1);
    if (!shaped && !of_x.empty()) input.shape = ShapeBeside(of_x, spec.shape());
    LANEWISE_ASSIGN_OR_RETURN(const int64_t bytes,
                              InContext("--shape", ByteSize(input.dtype, input.shape)));
    if (bytes > kMaxMessageBytes) {
      return Invalid("--shape: ", ShapeString(input.shape), " takes ", bytes,
                     " bytes, expected at most ", kMaxMessageBytes);
    }
  }
  return wanted;
}

Tensor RandomTensor(DType dtype, const Shape& shape, std::mt19937_64& random) {
  Tensor tensor = Tensor::Zeros(dtype, shape);
  if (dtype == DType::kF32) {
    std::normal_distribution<float> gaussian;
    for (float& value : tensor.mutable_values<float>()) value = gaussian(random);
  } else if (DTypeSize(dtype) == 1 && dtype != DType::kBool) {
    for (char& byte : tensor.bytes) byte = static_cast<char>(random());
  }
  return tensor;
}

}  // namespace lanewise
