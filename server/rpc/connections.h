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
#include "server/rpc/peer.h"

namespace lanewise {

// Thread-safe.
class Connections {
 public:
  // Notes a new socket, unless `most` are open.
  bool Admit(int socket, int64_t most);
  int64_t Count();
  int64_t refused() const { return refused_; }

  std::shared_ptr<Peer> PeerOf(const grpc::ServerContextBase& context);

  void CancelStalled(Clock::time_point long_ago);
  // Cuts off arriving requests that hold about that many bytes. False if it finds none.
  bool Shed(int64_t bytes);

  // A caller takes the end of a connection as UNAVAILABLE, whatever it had just sent.
  // This ends those that were idle at its last call too, and says if any has replies yet to leave.
  bool EndIdle();
  void EndAll();

 private:
  struct Socket {
    ino_t inode;  // Once gRPC has closed a socket, its descriptor stops naming this.
    std::shared_ptr<Peer> peer;
    bool was_idle = false;
  };

  // Holds the mutex.
  void ForgetClosed();
  std::vector<std::shared_ptr<Peer>> Peers();

  std::mutex mutex_;
  std::map<int, Socket> sockets_;
  std::map<std::string, std::shared_ptr<Peer>> by_name_;
  const std::shared_ptr<Peer> unnamed_ = std::make_shared<Peer>(-1);
  std::atomic<int64_t> refused_ = 0;
};

}  // namespace lanewise
