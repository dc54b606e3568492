// One connection as its calls see it: its shares of the budgets, and the transfers under way on it.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "grpcpp/server_context.h"
#include "server/memory/budget.h"
#include "server/schedule/timings.h"

namespace lanewise {

class WatchedRpc;

// gRPC shows nothing of a request until all of it has come. But Linux counts the bytes that a TCP
// connection has received, and those that have not been delivered as requests must be waiting
// inside gRPC. They are the peer's backlog. It is an estimate, and errs on the low side.
//
// Thread-safe.
class Peer {
 public:
  // A backlog of up to this size is ignored, since even an idle stream may cause it.
  static constexpr int64_t kSmallBacklog = 64 << 10;

  // `socket` is -1 if the backlog cannot be known, as for Unix sockets, which all share one peer.
  explicit Peer(int socket) : socket_(socket) {}

  bool HasRpcs() const;

  // Ends the RPCs whose request or reply has been on its way since before `long_ago`.
  void CancelStalled(Clock::time_point long_ago);

  // An RPC that could be cut off to free memory.
  struct Suspect {
    Peer* peer;
    uint64_t number;
    int64_t bytes;  // A guess at this RPC's part of the backlog.
    int rank;       // The lowest is likeliest to hold a large request.
    Clock::time_point since;
  };
  // Appends this connection's suspects, unless its backlog is known to be small.
  void AddSuspects(std::vector<Suspect>& suspects);
  void CutOff(const Suspect& suspect);

  // How much of each budget this connection holds.
  Share memory = 0;
  Share calls = 0;
  Share streams = 0;
  Share sequences = 0;
  Share blocking_rpcs = 0;

 private:
  friend class WatchedRpc;

  // Returns the backlog, or nothing if it cannot be known. The caller holds the mutex.
  std::optional<int64_t> Backlog();

  const int socket_;
  // How many of the bytes received are known not to be backlog.
  std::atomic<int64_t> explained_ = 0;
  // When an RPC last ended while its caller may still have been sending. gRPC drops such bytes
  // unseen.
  std::atomic<Clock::time_point> dropped_at_ = Clock::time_point();
  std::atomic<bool> dropped_part_way_ = false;  // Whether an RPC ended in the middle of a read.
  std::atomic<bool> read_large_ = false;        // A large request has come since the last check.

  mutable std::mutex mutex_;
  std::list<WatchedRpc*> rpcs_;
  uint64_t rpcs_begun_ = 0;
  int64_t dropped_ = 0;  // The part of the backlog that may really be dropped bytes.
  int64_t checked_backlog_ = 0;
  Clock::time_point checked_at_ = Clock::now();
  // When the backlog, less `dropped_`, was last small, or a large request last arrived whole.
  Clock::time_point clear_at_ = Clock::now();
};

// An RPC whose reads and writes its peer can see, and cancel. gRPC gives them no time limit.
class WatchedRpc {
 public:
  // `context` must outlive this. `may_idle` is for a stream, which may wait any time for its next
  // request, and times out only once one has begun to arrive.
  WatchedRpc(std::shared_ptr<Peer> peer, grpc::ServerContextBase& context, bool may_idle);
  ~WatchedRpc() { End(); }
  WatchedRpc(const WatchedRpc&) = delete;
  WatchedRpc& operator=(const WatchedRpc&) = delete;

  // Returns one of the peer's shares. The pointer keeps the peer alive.
  std::shared_ptr<Share> share(Share Peer::*which) const { return {peer_, &(*peer_.*which)}; }

  bool reading() const { return reading_since_.load() != kNever; }
  bool writing() const { return writing_since_.load() != kNever; }
  void BeginRead() { reading_since_ = Clock::now(); }
  void EndRead(int64_t bytes);
  void BeginWrite() { writing_since_ = Clock::now(); }
  void EndWrite() { writing_since_ = kNever; }
  // The RPC was refused or cancelled, so whatever else its caller has sent will not be read.
  // If that was `part_way` through a request, any of the peer's backlog may have been its own.
  void Abandon(bool part_way);
  // Removes the RPC from its peer's list. Only one thread at a time may call this.
  void End();

 private:
  friend class Peer;
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  // The caller holds the peer's mutex.
  void Cancel(grpc_status_code code, const char* reason);

  const std::shared_ptr<Peer> peer_;
  grpc::ServerContextBase& context_;
  const bool may_idle_;
  std::optional<std::list<WatchedRpc*>::iterator> place_;
  uint64_t number_ = 0;
  bool cancelled_ = false;
  std::atomic<Clock::time_point> reading_since_ = kNever;
  std::atomic<Clock::time_point> writing_since_ = kNever;
  std::atomic<bool> last_was_small_ = false;
};

}  // namespace lanewise
