// Accepts connections for gRPC and for the metrics. gRPC's own listener, as of 1.51, cannot limit
// them, does not say why a bind failed, and takes over a Unix socket that another server is using.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "server/rpc/connections/address.h"

namespace lanewise {

class Listener {
 public:
  // Binds the addresses without listening on them, so that one which is in use is found before a
  // long load.
  static absl::StatusOr<std::unique_ptr<Listener>> Bind(const std::vector<std::string>& addresses);
  ~Listener();

  // Starts to accept connections on a thread of its own. `adopt` takes ownership of each.
  absl::Status Start(std::function<void(int listening, int connection)> adopt);
  // Closes the sockets. Connections stay open.
  void Stop();

  // The addresses, with port 0 replaced by the port that was really bound.
  const std::vector<std::string>& addresses() const { return addresses_; }

 private:
  Listener() = default;

  absl::Status BindOne(const std::string& address);
  void AcceptLoop(const std::function<void(int, int)>& adopt);

  std::vector<std::string> addresses_;
  std::vector<std::pair<int, std::string>> sockets_;  // Each descriptor, and its address.
  int stop_event_ = -1;
  std::thread thread_;
};

}  // namespace lanewise
