// The open connections. gRPC owns their sockets, and has no way to list, measure or close them.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "grpcpp/server_context.h"
#include "server/rpc/connections/peer.h"

namespace lanewise {

// Thread-safe.
class Connections {
 public:
  // Records a new socket, or returns false if `most` are already open.
  bool Admit(int socket, int64_t most);
  int64_t Count();
  int64_t refused() const { return refused_; }

  std::shared_ptr<Peer> PeerOf(const grpc::ServerContextBase& context);

  // Calls Peer::CancelStalled for every connection.
  void CancelStalled(Clock::time_point long_ago);
  // Cancels arriving requests that hold about `bytes`. Returns false if it finds none.
  bool Shed(int64_t bytes);

  // Closes the connections that are idle now and were idle when this was last called. Returns
  // whether any connection still has replies to send. A caller sees a closed connection as
  // UNAVAILABLE, whatever it had just sent, and so retries elsewhere.
  bool EndIdle();
  void EndAll();

 private:
  struct Socket {
    // Tells whether gRPC has closed the socket, since its descriptor then stops naming this inode.
    ino_t inode;
    std::shared_ptr<Peer> peer;
    bool was_idle = false;
  };

  // The caller holds the mutex.
  void ForgetClosed();
  std::vector<std::shared_ptr<Peer>> Peers();

  std::mutex mutex_;
  std::map<int, Socket> sockets_;
  std::map<std::string, std::shared_ptr<Peer>> by_name_;
  const std::shared_ptr<Peer> unnamed_ = std::make_shared<Peer>(-1);
  std::atomic<int64_t> refused_ = 0;
};

}  // namespace lanewise
