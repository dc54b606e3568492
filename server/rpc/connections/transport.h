// How gRPC is set up: TLS, the limits that keep connections bounded and fresh, and how it is given
// the sockets that the Listener accepts.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_builder.h"

namespace lanewise {

// PEM files. All are empty for plain text.
struct TlsFiles {
  std::filesystem::path certificate;
  std::filesystem::path key;
  std::filesystem::path client_ca;  // If given, callers need a certificate that it signed.
};

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> CredentialsFrom(const TlsFiles& files);

struct TransportOptions {
  int64_t max_connections = 1024;
  std::chrono::milliseconds keepalive = std::chrono::seconds(30);
  std::chrono::milliseconds max_connection_age = std::chrono::minutes(5);  // 0 for none.
  // gRPC inflates a whole message before it checks its size, so this gives up the bound on memory.
  bool accept_compression = false;
};

// Sets gRPC's limits, keep-alive and compression. `call_memory` is the size of the budget for
// calls.
void Configure(const TransportOptions& options, int64_t call_memory, grpc::ServerBuilder& builder);

// Gives an accepted socket to gRPC, which owns `connection` from then on. The way to do that
// differs between versions of gRPC.
using Handover = std::function<void(int listening, int connection)>;

// Call this from `main`, before gRPC is used and before there are other threads.
void PrepareForHandover();

// Registers a Handover with the builder. It may be called once the server has started.
Handover AddHandover(grpc::ServerBuilder& builder,
                     const std::shared_ptr<grpc::ServerCredentials>& credentials);

}  // namespace lanewise
