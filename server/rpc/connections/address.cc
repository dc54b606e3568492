#include "server/rpc/connections/address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/un.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"

namespace lanewise {

std::string SocketPath(const std::string& address) {
  absl::string_view path = address;
  return std::string(absl::ConsumePrefix(&path, "unix:") ? absl::StripPrefix(path, "//") : "");
}

absl::StatusOr<std::string> CheckListenAddress(const std::string& address) {
  if (const std::string path = SocketPath(address); !path.empty()) {
    if (path.size() < sizeof(sockaddr_un::sun_path)) return address;
    return Invalid("got a path of ", path.size(), " bytes, expected fewer than ",
                   sizeof(sockaddr_un::sun_path));
  }
  const size_t colon = address.rfind(':');
  const std::string host = colon == std::string::npos ? "" : address.substr(0, colon);
  int port = 0;
  if (!absl::SimpleAtoi(address.substr(colon + 1), &port) || port < 0 || port > 65535 ||
      (absl::StrContains(host, ':') && !absl::EndsWith(host, "]"))) {
    return Invalid("got ", Quote(address), ", expected HOST:PORT, PORT or unix:PATH");
  }
  return absl::StrCat(host.empty() ? "127.0.0.1" : host, ":", port);
}

// The port is in the same place in both families.
static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
int SocketAddress::port() const {
  return ntohs(reinterpret_cast<const sockaddr_in*>(&storage)->sin_port);
}
void SocketAddress::set_port(int port) {
  reinterpret_cast<sockaddr_in*>(&storage)->sin_port = htons(port);
}

absl::StatusOr<std::vector<SocketAddress>> Resolve(const std::string& address) {
  std::vector<SocketAddress> all;
  const auto add = [&](const void* bytes, socklen_t size) {
    const auto same = [&](const SocketAddress& other) {
      return std::memcmp(other.get(), bytes, size) == 0;
    };
    if (std::none_of(all.begin(), all.end(), same))
      std::memcpy(&all.emplace_back(SocketAddress{.size = size}).storage, bytes, size);
  };
  if (const std::string path = SocketPath(address); !path.empty()) {
    sockaddr_un name = {.sun_family = AF_UNIX};
    path.copy(name.sun_path, sizeof(name.sun_path) - 1);
    add(&name, sizeof(name));
    return all;
  }
  const size_t colon = address.rfind(':');
  const std::string host(
      absl::StripSuffix(absl::StripPrefix(absl::string_view(address).substr(0, colon), "["), "]"));
  const addrinfo hints = {.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const bool any = host == "0.0.0.0" || host == "::";
  if (const int error =
          getaddrinfo(any ? nullptr : host.c_str(), &address[colon + 1], &hints, &found)) {
    return Invalid("cannot resolve ", Quote(host), ": ", gai_strerror(error));
  }
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next)
    add(each->ai_addr, each->ai_addrlen);
  freeaddrinfo(found);
  return all;
}

}  // namespace lanewise
