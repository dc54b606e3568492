// The one translation from a handler's outcome to a gRPC status.
#pragma once

#include <new>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "grpcpp/support/status.h"
#include "proto/wire.h"

namespace lanewise {

// Running out of memory costs the call, not the server.
inline grpc::Status Guarded(absl::FunctionRef<absl::Status()> handler) {
  try {
    return ToWire(handler());
  } catch (const std::bad_alloc&) {
    return ToWire(absl::ResourceExhaustedError("the server is out of memory"));
  }
}

}  // namespace lanewise
