// The addresses that the server listens on.
#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace lanewise {

// Checks `address`, and returns it as HOST:PORT or unix:PATH. A port alone means loopback, and port
// 0 means any free one.
absl::StatusOr<std::string> CheckListenAddress(const std::string& address);

struct SocketAddress {
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  // These two are only for TCP addresses.
  int port() const;
  void set_port(int port);

  sockaddr_storage storage;
  socklen_t size;
};

// Returns every socket address that a checked address stands for. As in gRPC, 0.0.0.0 and [::] mean
// both IPv4 and IPv6.
absl::StatusOr<std::vector<SocketAddress>> Resolve(const std::string& address);

// Returns the path of a unix: address, or an empty string for any other.
std::string SocketPath(const std::string& address);

}  // namespace lanewise
