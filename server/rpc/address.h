// The addresses that the server listens on.
#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace lanewise {

// `address` as HOST:PORT or unix:PATH. A port alone means loopback; port 0 means any free one.
absl::StatusOr<std::string> CheckListenAddress(const std::string& address);

struct SocketAddress {
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  // For TCP.
  int port() const;
  void set_port(int port);

  sockaddr_storage storage;
  socklen_t size;
};

// Everything that a checked address stands for. As in gRPC, 0.0.0.0 and [::] mean both families.
absl::StatusOr<std::vector<SocketAddress>> Resolve(const std::string& address);

// Empty unless it is a Unix socket's.
std::string SocketPath(const std::string& address);

}  // namespace lanewise
