// How gRPC is set up: TLS, and what keeps connections bounded and fresh.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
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

// `call_memory` is the budget for calls.
void Configure(const TransportOptions& options, int64_t call_memory, grpc::ServerBuilder& builder);

}  // namespace lanewise
