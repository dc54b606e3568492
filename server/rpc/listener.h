// Accepts connections on gRPC's behalf. Its own listener, as of 1.51, cannot limit them, does not
// say why a bind failed, and takes over a Unix socket that another server is using.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "server/rpc/address.h"

namespace lanewise {

class Listener {
 public:
  // Nothing can connect yet, but a busy address is found before a long load.
  static absl::StatusOr<std::unique_ptr<Listener>> Bind(const std::vector<std::string>& addresses);
  ~Listener();

  // `adopt` owns each connection from then on. Beyond `most` open ones, new ones are closed.
  absl::Status Start(int64_t most, std::function<void(int listening, int connection)> adopt);
  // Closes the sockets. Connections stay open.
  void Stop();

  // With the ports that were really bound.
  const std::vector<std::string>& addresses() const { return addresses_; }
  // These two are thread-safe.
  int64_t CountConnections();
  int64_t refused() const { return refused_; }

 private:
  Listener() = default;

  absl::Status BindOne(const std::string& address);
  void AcceptLoop(int64_t most, const std::function<void(int, int)>& adopt);
  bool Admit(int connection, int64_t most);

  std::vector<std::string> addresses_;
  std::vector<std::pair<int, std::string>> sockets_;  // With the address of each.
  int stop_event_ = -1;
  std::thread thread_;
  std::mutex mutex_;
  // gRPC does not say when it closes one, but the descriptor then stops naming that socket.
  std::map<int, ino_t> connections_;
  std::atomic<int64_t> refused_ = 0;
};

}  // namespace lanewise
