// Gives accepted sockets to gRPC, whose way of taking them differs from version to version.
#pragma once

#include <functional>
#include <memory>

#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_builder.h"

namespace lanewise {

// gRPC owns `connection` from then on.
using Handover = std::function<void(int listening, int connection)>;

// For `main`, before gRPC is used and before there are other threads.
void PrepareForHandover();

// The result may be called once the server has started.
Handover AddHandover(grpc::ServerBuilder& builder,
                     const std::shared_ptr<grpc::ServerCredentials>& credentials);

}  // namespace lanewise
