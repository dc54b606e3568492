// How far ahead of its replies a stream is read.
#pragma once

#include <cstdint>
#include <optional>

#include "proto/stream_window.h"
#include "server/schedule/timings.h"

namespace lanewise {

// A stream is not read while its window is full. gRPC's flow control then holds the caller back.
//
// But a request's time limit starts only when it is read. Under lasting overload, every request
// would be held back for longer than its caller waits, and the server would compute nothing but
// late answers. So once the window has been full for an eighth of the requests' time limit, only
// replies count against it. Requests are then read at once, and accepted or refused as unary ones
// are.
//
// Not thread-safe.
class StreamWindow {
 public:
  static constexpr int64_t kBytes = int64_t{4} << 20;

  void AddRequest(int64_t bytes) { requests_.Add(1, bytes); }
  void SetTimeout(Clock::duration timeout) { timeout_ = timeout; }
  void RemoveRequest(int64_t bytes) { requests_.Add(-1, -bytes); }
  void AddReply(int64_t bytes) { replies_.Add(1, bytes); }
  void RemoveReply(int64_t bytes) {
    replies_.Add(-1, -bytes);
    if (all().calls < kStreamWindowCalls / 2 && all().bytes < kBytes / 2) behind_since_.reset();
  }

  bool MayRead() {
    if (!all().full()) return true;
    const Clock::time_point now = Clock::now();
    if (!behind_since_) behind_since_ = now;
    constexpr int kPartsOfTimeout = 8;
    return !replies_.full() && timeout_ && now - *behind_since_ > *timeout_ / kPartsOfTimeout;
  }

 private:
  struct Load {
    void Add(int64_t more_calls, int64_t more_bytes) {
      calls += more_calls;
      bytes += more_bytes;
    }
    bool full() const { return calls >= kStreamWindowCalls || bytes >= kBytes; }

    int64_t calls = 0;
    int64_t bytes = 0;
  };

  Load all() const { return {requests_.calls + replies_.calls, requests_.bytes + replies_.bytes}; }

  Load requests_;                           // Requests that have no answer yet.
  Load replies_;                            // Replies that have not been sent yet.
  std::optional<Clock::duration> timeout_;  // The time limit of the latest request that had one.
  std::optional<Clock::time_point> behind_since_;
};

}  // namespace lanewise
