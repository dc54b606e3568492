// What the client and the server must agree on: tensors, parameters and statuses on the wire.
#pragma once

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "grpcpp/support/status.h"
#include "kernels/base/parameter.h"
#include "kernels/base/tensor.h"
#include "lanewise/v1/service.pb.h"
#include "lanewise/v1/tensor.pb.h"

namespace lanewise {

// The largest request or reply. gRPC's own default is 4 MiB.
inline constexpr int kMaxMessageBytes = 256 << 20;

inline constexpr char kDefaultAddress[] = "127.0.0.1:50051";

v1::DataType ToWire(DType dtype);
absl::StatusOr<DType> FromWire(v1::DataType dtype);

// The view borrows the message's bytes, and has passed Validate.
absl::StatusOr<TensorView> ViewOf(const v1::Tensor& message);

// TakeTensor and MoveToWire move the tensor's bytes instead of copying them.
absl::StatusOr<Tensor> TakeTensor(v1::Tensor& message);
void MoveToWire(Tensor tensor, v1::Tensor& message);

void CopyToWire(const TensorView& tensor, v1::Tensor& message);

absl::StatusOr<Parameter> FromWire(const v1::Parameter& message);
v1::Parameter ToWire(const Parameter& parameter);

grpc::Status ToWire(const absl::Status& status);
absl::Status FromWire(const grpc::Status& status);

}  // namespace lanewise
