#include "server/rpc/connections/connections.h"

#include <linux/sockios.h>
#include <netdb.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace lanewise {
namespace {

ino_t InodeOf(int descriptor) {
  struct stat info = {};
  return fstat(descriptor, &info) == 0 ? info.st_ino : 0;
}

// A peer's name is HOST:PORT, with no brackets and no IPv6 scope.
std::string PeerName(absl::string_view host, absl::string_view port) {
  return absl::StrCat(host.substr(0, host.find('%')), ":", port);
}

// Returns the name of the socket's peer, or an empty string if it is not a TCP socket.
std::string PeerNameOf(int socket) {
  sockaddr_storage storage = {};
  socklen_t size = sizeof(storage);
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  char host[NI_MAXHOST];
  char port[NI_MAXSERV];
  const bool named = getpeername(socket, address, &size) == 0 && storage.ss_family != AF_UNIX &&
                     getnameinfo(address, size, host, sizeof(host), port, sizeof(port),
                                 NI_NUMERICHOST | NI_NUMERICSERV) == 0;
  return named ? PeerName(host, port) : "";
}

// Returns the peer's name from gRPC's form of it, such as ipv4:127.0.0.1:5000 or
// ipv6:%5B::1%5D:5000.
std::string PeerNameIn(absl::string_view uri) {
  uri.remove_prefix(uri.find(':') + 1);
  const size_t colon = uri.rfind(':');
  const std::string host =
      absl::StrReplaceAll(uri.substr(0, colon), {{"%5B", ""}, {"%5D", ""}, {"[", ""}, {"]", ""}});
  return PeerName(host, uri.substr(colon + 1));
}

bool HasUnsentBytes(int socket) {
  int bytes = 0;
  return ioctl(socket, SIOCOUTQ, &bytes) == 0 && bytes > 0;
}

}  // namespace

void Connections::ForgetClosed() {
  std::erase_if(sockets_,
                [](const auto& each) { return InodeOf(each.first) != each.second.inode; });
  std::erase_if(by_name_, [](const auto& each) { return each.second.use_count() == 1; });
}

bool Connections::Admit(int socket, int64_t most) {
  const std::string name = PeerNameOf(socket);
  const std::lock_guard lock(mutex_);
  if (std::ssize(sockets_) >= most) ForgetClosed();
  if (std::ssize(sockets_) >= most) {
    ++refused_;
    return false;
  }
  const auto peer = name.empty() ? unnamed_ : by_name_[name] = std::make_shared<Peer>(socket);
  sockets_[socket] = {InodeOf(socket), peer};
  return true;
}

int64_t Connections::Count() {
  const std::lock_guard lock(mutex_);
  ForgetClosed();
  return std::ssize(sockets_);
}

std::shared_ptr<Peer> Connections::PeerOf(const grpc::ServerContextBase& context) {
  const std::string name = PeerNameIn(context.peer());
  const std::lock_guard lock(mutex_);
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? unnamed_ : found->second;
}

std::vector<std::shared_ptr<Peer>> Connections::Peers() {
  std::vector peers = {unnamed_};
  const std::lock_guard lock(mutex_);
  ForgetClosed();
  for (const auto& [descriptor, socket] : sockets_) {
    if (socket.peer != unnamed_) peers.push_back(socket.peer);
  }
  return peers;
}

void Connections::CancelStalled(Clock::time_point long_ago) {
  for (const auto& peer : Peers()) peer->CancelStalled(long_ago);
}

// The newest requests are cancelled first, so that the oldest can finish. But if one connection
// holds most of the backlog in several requests, its requests go before any other's.
bool Connections::Shed(int64_t bytes) {
  const std::vector<std::shared_ptr<Peer>> peers = Peers();
  std::vector<Peer::Suspect> suspects;
  for (const auto& peer : peers) peer->AddSuspects(suspects);
  if (suspects.empty()) return false;
  std::sort(suspects.begin(), suspects.end(), [](const auto& a, const auto& b) {
    return std::tie(a.rank, b.since) < std::tie(b.rank, a.since);
  });
  // Only the likeliest suspects are cancelled. If that is not enough, the guard calls again.
  std::erase_if(suspects,
                [lowest = suspects[0].rank](const auto& each) { return each.rank > lowest; });

  int64_t total = 0;
  std::map<const Peer*, int64_t> held;
  for (const Peer::Suspect& suspect : suspects) {
    total += suspect.bytes;
    held[suspect.peer] += suspect.bytes;
  }
  std::stable_partition(suspects.begin(), suspects.end(), [&](const Peer::Suspect& suspect) {
    return held[suspect.peer] > std::max(total / 3 * 2, suspect.bytes);
  });
  for (auto next = suspects.begin(); next != suspects.end() && bytes > 0; ++next) {
    next->peer->CutOff(*next);
    bytes -= next->bytes;
  }
  return true;
}

bool Connections::EndIdle() {
  const std::lock_guard lock(mutex_);
  ForgetClosed();
  bool sending = false;
  for (auto& [descriptor, socket] : sockets_) {
    const bool unsent = HasUnsentBytes(descriptor);
    const bool idle = !unsent && !socket.peer->HasRpcs();
    if (std::exchange(socket.was_idle, idle) && idle) shutdown(descriptor, SHUT_RDWR);
    sending |= unsent;
  }
  return sending;
}

void Connections::EndAll() {
  const std::lock_guard lock(mutex_);
  ForgetClosed();
  for (const auto& [descriptor, socket] : sockets_) shutdown(descriptor, SHUT_RDWR);
}

}  // namespace lanewise
