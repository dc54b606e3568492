// The one translation from a handler's outcome to a gRPC status.
#pragma once

#include <new>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "grpcpp/support/status.h"
#include "proto/wire.h"

namespace lanewise {

// Running out of memory costs the call, not the server.
inline absl::Status CatchingOutOfMemory(absl::FunctionRef<absl::Status()> handler) {
  try {
    return handler();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the server is out of memory");
  }
}

// Runs `handler` if the caller was let in.
inline grpc::Status Guarded(const absl::Status& access, absl::FunctionRef<absl::Status()> handler) {
  return ToWire(access.ok() ? CatchingOutOfMemory(handler) : access);
}

}  // namespace lanewise
