// From a request's bytes to its reply's, for any protocol.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "grpcpp/support/byte_buffer.h"
#include "server/rpc/backend.h"
#include "server/rpc/protocols/exchange.h"

namespace lanewise {

// What the RPC layer knows about a request whose bytes have just been read.
struct RequestContext {
  std::unique_ptr<Exchange> exchange;
  Clock::time_point deadline;
  const std::atomic<bool>* cancelled;  // The flag must stay valid until the last answer.
  absl::Status refusal = {};           // An error, if it is already known that the call cannot run.
  std::shared_ptr<Share> connection = nullptr;  // The connection's share of the memory for calls.
  // Is called with the request's own time limit, if it has one, before the call is submitted.
  std::function<void(Clock::duration)> on_timeout = nullptr;
  std::unique_ptr<Sequences::Arrival> arrival = nullptr;  // Null unless it came on a stream.
};

// A reply, or one part of a reply, that is ready to be written.
struct Answer {
  absl::Status status;
  grpc::ByteBuffer bytes;  // Invalid if a unary RPC failed.
  Lease memory;            // Counts `bytes` against the budget until they have been sent.
  std::function<void()> resume = nullptr;  // Set if more parts follow. See Reply::resume.
};

// Parses the request in `bytes`, which it empties, and submits the call to the scheduler. `done` is
// called once, or once for each part, on any thread. Before this returns, the thread may also
// compute other calls.
void AnswerRequest(Backend& backend, grpc::ByteBuffer& bytes, RequestContext context,
                   std::function<void(Answer)> done);

}  // namespace lanewise
