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
#include "server/models/budget.h"
#include "server/schedule/timings.h"

namespace lanewise {

class WatchedRpc;

// gRPC shows nothing of a request until all of it has come. But the kernel counts the bytes that a
// TCP connection has received, and those that have not been delivered as requests must be waiting
// inside gRPC. They are the peer's backlog. It is an estimate, and errs on the low side.
//
// Thread-safe.
class Peer {
 public:
  // A backlog up to this is no more than an idle stream may cost.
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
    int64_t bytes;  // Its part of the backlog, as a guess.
    int rank;       // The lowest is likeliest to hold a large request.
    Clock::time_point since;
  };
  void AddSuspects(std::vector<Suspect>& suspects);
  void CutOff(const Suspect& suspect);

  Share memory = 0;
  Share calls = 0;
  Share streams = 0;
  Share sequences = 0;
  Share blocking_rpcs = 0;

 private:
  friend class WatchedRpc;

  // Holds the mutex.
  std::optional<int64_t> Backlog();

  const int socket_;
  std::atomic<int64_t> explained_ = 0;  // Of the bytes received.
  // When an RPC last ended with bytes perhaps on their way, which are dropped unseen.
  std::atomic<Clock::time_point> dropped_at_ = Clock::time_point();
  std::atomic<bool> dropped_part_way_ = false;  // One ended in the middle of a read.
  std::atomic<bool> read_large_ = false;        // A large request has come since the last check.

  mutable std::mutex mutex_;
  std::list<WatchedRpc*> rpcs_;
  uint64_t rpcs_begun_ = 0;
  int64_t dropped_ = 0;  // The part of the backlog that may be such bytes.
  int64_t checked_backlog_ = 0;
  Clock::time_point checked_at_ = Clock::now();
  Clock::time_point clear_at_ = Clock::now();  // When the rest was last small, or on the move.
};

// An RPC whose reads and writes its peer can see, and cancel. gRPC gives them no time limit.
class WatchedRpc {
 public:
  // `context` outlives it. The requests of a stream that `may_idle` have no time limit until they
  // have begun to arrive.
  WatchedRpc(std::shared_ptr<Peer> peer, grpc::ServerContextBase& context, bool may_idle);
  ~WatchedRpc() { End(); }
  WatchedRpc(const WatchedRpc&) = delete;
  WatchedRpc& operator=(const WatchedRpc&) = delete;

  // One of its peer's, which it keeps alive.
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
  // From then on, the peer does not know of it. One thread at a time may call this.
  void End();

 private:
  friend class Peer;
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  // Holds the peer's mutex.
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
