#include "proto/wire.h"

#include <utility>

#include "kernels/base/status_macros.h"

namespace lanewise {

// The wire's dtypes are in the order of DType, after UNSPECIFIED.
static_assert(v1::DataType_MAX == kDTypeCount);

v1::DataType ToWire(DType dtype) { return static_cast<v1::DataType>(static_cast<int>(dtype) + 1); }

absl::StatusOr<DType> FromWire(v1::DataType dtype) {
  if (dtype == v1::DATA_TYPE_UNSPECIFIED) return Invalid("dtype is not set");
  if (!v1::DataType_IsValid(dtype)) return Invalid("got unknown dtype ", static_cast<int>(dtype));
  return static_cast<DType>(dtype - 1);
}

absl::StatusOr<TensorView> ViewOf(const v1::Tensor& message) {
  LANEWISE_ASSIGN_OR_RETURN(const DType dtype, FromWire(message.dtype()));
  LANEWISE_RETURN_IF_ERROR(CheckRank(message.shape_size()));
  TensorView view = {dtype, Shape(message.shape().begin(), message.shape().end()), message.data()};
  LANEWISE_RETURN_IF_ERROR(view.Validate());
  return view;
}

absl::StatusOr<Tensor> TakeTensor(v1::Tensor& message) {
  LANEWISE_ASSIGN_OR_RETURN(TensorView view, ViewOf(message));
  return Tensor{view.dtype, std::move(view.shape), std::move(*message.mutable_data())};
}

void MoveToWire(Tensor tensor, v1::Tensor& message) {
  message.set_dtype(ToWire(tensor.dtype));
  message.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
  message.set_data(std::move(tensor.bytes));
}

void CopyToWire(const TensorView& tensor, v1::Tensor& message) {
  MoveToWire({tensor.dtype, tensor.shape, std::string(tensor.bytes)}, message);
}

absl::StatusOr<Parameter> FromWire(const v1::Parameter& message) {
  switch (message.value_case()) {
    case v1::Parameter::kBoolValue:
      return Parameter(message.bool_value());
    case v1::Parameter::kIntValue:
      return Parameter(message.int_value());
    case v1::Parameter::kFloatValue:
      return Parameter(message.float_value());
    case v1::Parameter::kStringValue:
      return Parameter(message.string_value());
    case v1::Parameter::VALUE_NOT_SET:
      break;
  }
  return Invalid("has no value");
}

v1::Parameter ToWire(const Parameter& parameter) {
  v1::Parameter message;
  if (const auto* value = std::get_if<bool>(&parameter)) message.set_bool_value(*value);
  if (const auto* value = std::get_if<int64_t>(&parameter)) message.set_int_value(*value);
  if (const auto* value = std::get_if<double>(&parameter)) message.set_float_value(*value);
  if (const auto* value = std::get_if<std::string>(&parameter)) message.set_string_value(*value);
  return message;
}

// Both libraries use the canonical codes.
grpc::Status ToWire(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

absl::Status FromWire(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace lanewise
