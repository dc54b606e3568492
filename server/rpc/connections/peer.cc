#include "server/rpc/connections/peer.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <utility>

#include "absl/types/span.h"
#include "grpc/grpc.h"

namespace lanewise {
namespace {

std::optional<int64_t> BytesReceivedBy(int socket) {
  tcp_info info = {};
  socklen_t size = sizeof(info);
  // An emulator may fill in only a part.
  if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 ||
      size <= offsetof(tcp_info, tcpi_bytes_received)) {
    return std::nullopt;
  }
  return info.tcpi_bytes_received;
}

}  // namespace

WatchedRpc::WatchedRpc(std::shared_ptr<Peer> peer, grpc::ServerContextBase& context, bool may_idle)
    : peer_(std::move(peer)), context_(context), may_idle_(may_idle) {
  constexpr int64_t kUsualHeaderBytes = 2048;
  peer_->explained_ += kUsualHeaderBytes;
  const std::lock_guard lock(peer_->mutex_);
  number_ = peer_->rpcs_begun_++;
  place_ = peer_->rpcs_.insert(peer_->rpcs_.end(), this);
}

void WatchedRpc::End() {
  if (!place_) return;
  const std::lock_guard lock(peer_->mutex_);
  peer_->rpcs_.erase(*place_);
  place_.reset();
}

void WatchedRpc::EndRead(int64_t bytes) {
  // The extra bytes allow for the framing of HTTP/2 and TLS, and for the acknowledgements of the
  // reply.
  peer_->explained_ += bytes + bytes / 64 + 256;
  last_was_small_ = bytes <= Peer::kSmallBacklog;
  if (!last_was_small_) peer_->read_large_ = true;
  reading_since_ = kNever;
}

void WatchedRpc::Abandon(bool part_way) {
  peer_->dropped_at_ = Clock::now();
  if (part_way) peer_->dropped_part_way_ = true;
}

void WatchedRpc::Cancel(grpc_status_code code, const char* reason) {
  if (std::exchange(cancelled_, true)) return;
  Abandon(/*part_way=*/reading());
  grpc_call_cancel_with_status(context_.c_call(), code, reason, nullptr);
}

bool Peer::HasRpcs() const {
  const std::lock_guard lock(mutex_);
  return !rpcs_.empty();
}

std::optional<int64_t> Peer::Backlog() {
  const int64_t explained = explained_;
  const std::optional<int64_t> received = BytesReceivedBy(socket_);
  if (!received) return std::nullopt;
  // `explained_` is corrected here, so that allowances which were too generous do not add up. With
  // no RPC open, nothing can be waiting.
  const int64_t backlog = rpcs_.empty() ? 0 : std::max<int64_t>(*received - explained, 0);
  explained_ += *received - explained - backlog;
  return backlog;
}

void Peer::CancelStalled(Clock::time_point long_ago) {
  const std::lock_guard lock(mutex_);
  const int64_t backlog = Backlog().value_or(0);
  // Bytes that were sent to an RPC which has ended may keep coming for a moment. They are not
  // backlog.
  const bool dropping = dropped_at_.load() + std::chrono::milliseconds(250) > checked_at_;
  if (dropping) dropped_ += std::max<int64_t>(backlog - checked_backlog_, 0);
  dropped_ = dropped_part_way_.exchange(false) ? backlog : std::min(dropped_, backlog);
  checked_backlog_ = backlog;
  checked_at_ = Clock::now();
  if (read_large_.exchange(false) || backlog - dropped_ <= kSmallBacklog) clear_at_ = checked_at_;

  for (WatchedRpc* rpc : rpcs_) {
    if (rpc->writing_since_.load() < long_ago) {
      rpc->Cancel(GRPC_STATUS_CANCELLED, "a reply was not taken in time (--transfer-timeout)");
    } else if (rpc->reading_since_.load() >= long_ago) {
      continue;
    } else if (!rpc->may_idle_) {
      rpc->Cancel(GRPC_STATUS_CANCELLED, "the request did not arrive in time (--transfer-timeout)");
    } else if (clear_at_ < long_ago) {
      // It may be another stream of the connection that has stalled, so this invites a retry.
      rpc->Cancel(GRPC_STATUS_UNAVAILABLE,
                  "a request on this connection stopped part-way (--transfer-timeout)");
    }
  }
}

void Peer::AddSuspects(std::vector<Suspect>& suspects) {
  // The RPCs that are most likely to hold the backlog come first.
  enum Rank : uint8_t { kReadingLarge, kReadingSmall, kIdleStream, kHasItsRequest, kRanks };
  // A small request is read within 25 ms, even behind others, so a longer read suggests a large
  // one.
  const Clock::time_point lately = Clock::now() - std::chrono::milliseconds(25);
  const std::lock_guard lock(mutex_);
  const std::optional<int64_t> backlog = Backlog();
  if (backlog && *backlog <= kSmallBacklog) return;
  // If the backlog may be only dropped bytes, this connection's RPCs are ranked behind all others.
  const int doubt = backlog && *backlog - dropped_ <= kSmallBacklog ? kRanks : 0;
  const size_t first = suspects.size();
  for (const WatchedRpc* rpc : rpcs_) {
    if (rpc->cancelled_) continue;
    const Clock::time_point since = rpc->reading_since_;
    // An RPC that is not reading can hold only what its caller has sent ahead.
    const Rank if_reading = since > lately || rpc->last_was_small_ ? kReadingSmall : kReadingLarge;
    const Rank if_not = rpc->may_idle_ ? kIdleStream : kHasItsRequest;
    const Rank rank = since == WatchedRpc::kNever ? if_not : if_reading;
    // Where the backlog is not known, a call that has all its request is never the one to blame.
    if (backlog || rank != kHasItsRequest)
      suspects.push_back({this, rpc->number_, 0, rank + doubt, since});
  }
  const auto own = absl::MakeSpan(suspects).subspan(first);
  if (own.empty()) return;
  const auto by_rank = [](const Suspect& a, const Suspect& b) { return a.rank < b.rank; };
  const int lowest = std::min_element(own.begin(), own.end(), by_rank)->rank;
  const int64_t sharers = std::count_if(own.begin(), own.end(),
                                        [&](const Suspect& each) { return each.rank == lowest; });
  constexpr int64_t kGuessedBytes = 4 << 20;
  for (Suspect& suspect : own) suspect.bytes = backlog ? *backlog / sharers + 1 : kGuessedBytes;
}

void Peer::CutOff(const Suspect& suspect) {
  const std::lock_guard lock(mutex_);
  for (WatchedRpc* rpc : rpcs_) {
    if (rpc->number_ != suspect.number) continue;
    explained_ += suspect.bytes;
    rpc->Cancel(GRPC_STATUS_RESOURCE_EXHAUSTED,
                "the server has no room for the requests that are still arriving (--call-memory)");
  }
}

}  // namespace lanewise
