// From a request's bytes to its reply's, for any protocol.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "grpcpp/support/byte_buffer.h"
#include "server/rpc/backend.h"
#include "server/rpc/exchange.h"

namespace lanewise {

struct Question {
  std::unique_ptr<Exchange> exchange;
  Clock::time_point deadline;
  const std::atomic<bool>* cancelled;           // It lasts until the answer.
  absl::Status refusal = {};                    // If it is already known that the call cannot run.
  std::shared_ptr<Share> connection = nullptr;  // Its share of the memory for calls.
  // Is told the request's own time limit, if it has one, before the call is submitted.
  std::function<void(Clock::duration)> on_timeout = nullptr;
  std::unique_ptr<Sequences::Arrival> arrival = nullptr;  // Null unless it came on a stream.
};

struct Answer {
  absl::Status status;
  grpc::ByteBuffer bytes;                  // Invalid if a unary RPC failed.
  Lease memory;                            // To hold until the bytes are sent.
  std::function<void()> resume = nullptr;  // As in Reply, if more answers follow.
};

// Consumes `bytes`. `done` is called once, or once for each part, on any thread. This thread may
// compute other calls too.
void Ask(Backend& backend, grpc::ByteBuffer& bytes, Question question,
         std::function<void(Answer)> done);

}  // namespace lanewise
