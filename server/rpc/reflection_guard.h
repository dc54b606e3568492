// Asks for a token on server reflection, whose handler is gRPC's own.
#pragma once

#include "grpcpp/server_builder.h"
#include "server/rpc/tokens.h"

namespace lanewise {

// A caller without one sees CANCELLED, which is all that an interceptor can give.
void GuardReflection(const Tokens& tokens, grpc::ServerBuilder& builder);

}  // namespace lanewise
