#include "server/rpc/connections/listener.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <system_error>

#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

constexpr int kSocketType = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;

absl::Status CannotListen(const std::string& address, int error) {
  return absl::UnavailableError(absl::StrCat("cannot listen on ", address, ": ",
                                             error == EADDRINUSE ? "the address is in use"
                                             : error == EADDRNOTAVAIL
                                                 ? "the address is not one of this machine's"
                                                 : std::generic_category().message(error)));
}

void Enable(int socket, int level, int option) {
  const int on = 1;
  setsockopt(socket, level, option, &on, sizeof(on));
}

// Removes the socket file at `path` if a killed server left it behind.
void RemoveStaleSocket(const std::string& path, const SocketAddress& address) {
  struct stat info = {};
  if (lstat(path.c_str(), &info) != 0 || !S_ISSOCK(info.st_mode)) return;
  // A socket that is bound, listening or not, refuses a datagram as being of the wrong type.
  const int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (connect(probe, address.get(), address.size) != 0 && errno == ECONNREFUSED)
    unlink(path.c_str());
  close(probe);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Bind(
    const std::vector<std::string>& addresses) {
  std::unique_ptr<Listener> listener(new Listener);
  for (const std::string& address : addresses) {
    LANEWISE_ASSIGN_OR_RETURN(const std::string checked, CheckListenAddress(address));
    LANEWISE_RETURN_IF_ERROR(listener->BindOne(checked));
  }
  return listener;
}

absl::Status Listener::BindOne(const std::string& address) {
  LANEWISE_ASSIGN_OR_RETURN(std::vector<SocketAddress> all, Resolve(address));
  const std::string path = SocketPath(address);
  if (!path.empty()) RemoveStaleSocket(path, all[0]);
  const size_t before = sockets_.size();
  int port = path.empty() ? all[0].port() : 0;
  int error = 0;
  for (SocketAddress& each : all) {
    const int descriptor = socket(each.storage.ss_family, kSocketType, 0);
    if (descriptor >= 0 && path.empty()) {
      Enable(descriptor, SOL_SOCKET, SO_REUSEADDR);
      if (each.storage.ss_family == AF_INET6) Enable(descriptor, IPPROTO_IPV6, IPV6_V6ONLY);
      each.set_port(port);
    }
    if (descriptor < 0 || bind(descriptor, each.get(), each.size) != 0) {
      error = errno;
      close(descriptor);
      // A machine may lack one of the two families.
      if (error == EAFNOSUPPORT || error == EADDRNOTAVAIL) continue;
      return CannotListen(address, error);
    }
    sockets_.emplace_back(descriptor, address);
    getsockname(descriptor, reinterpret_cast<sockaddr*>(&each.storage), &each.size);
    port = each.port();
  }
  if (sockets_.size() == before) return CannotListen(address, error);
  addresses_.push_back(path.empty() ? absl::StrCat(address.substr(0, address.rfind(':') + 1), port)
                                    : address);
  return absl::OkStatus();
}

absl::Status Listener::Start(std::function<void(int, int)> adopt) {
  for (const auto& [descriptor, address] : sockets_) {
    if (listen(descriptor, SOMAXCONN) != 0) return CannotListen(address, errno);
  }
  stop_event_ = eventfd(0, EFD_CLOEXEC);
  if (stop_event_ < 0) return absl::ErrnoToStatus(errno, "cannot listen");
  thread_ = std::thread([this, adopt = std::move(adopt)] { AcceptLoop(adopt); });
  return absl::OkStatus();
}

void Listener::AcceptLoop(const std::function<void(int, int)>& adopt) {
  std::vector<pollfd> watched = {{.fd = stop_event_, .events = POLLIN}};
  for (const auto& socket : sockets_) watched.push_back({.fd = socket.first, .events = POLLIN});
  while (poll(watched.data(), watched.size(), -1) < 0 || watched[0].revents == 0) {
    for (size_t i = 1; i < watched.size(); ++i) {
      const int connection = accept4(watched[i].fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
      if (connection < 0) {
        // The connection stays pending, so without a pause this would spin.
        if (errno == EMFILE || errno == ENFILE || errno == ENOMEM)
          std::this_thread::sleep_for(std::chrono::milliseconds(50));
      } else {
        Enable(connection, IPPROTO_TCP, TCP_NODELAY);
        adopt(watched[i].fd, connection);
      }
    }
  }
}

void Listener::Stop() {
  if (thread_.joinable()) {
    eventfd_write(stop_event_, 1);
    thread_.join();
    close(stop_event_);
  }
  for (const auto& [descriptor, address] : sockets_) {
    if (const std::string path = SocketPath(address); !path.empty()) unlink(path.c_str());
    close(descriptor);
  }
  sockets_.clear();
}

Listener::~Listener() { Stop(); }

}  // namespace lanewise
