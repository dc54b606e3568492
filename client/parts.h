// Reads a call's first output piece by piece, while the server is still making the rest.
//
//   lanewise::Parts parts = client.RunParts("voice", call);
//   while (!parts.done()) {
//     const auto part = parts.Next();
//     if (!part.ok()) return part.status();
//     Play(part->piece().values<float>());
//   }
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "client/calls.h"
#include "lanewise/v1/service.pb.h"

namespace lanewise {

class Connection;

// The call has a gRPC stream of its own. A part is taken from it only when it is asked for, so
// gRPC's flow control holds the server back for a slow reader. If the replica goes away, the call
// goes on at another, with no gap and no repeat.
//
// Thread-safe, but only one part may be asked for at a time. Destroying it cancels the call.
class Parts {
 public:
  using Done = std::function<void(absl::StatusOr<Part>)>;

  Parts(Parts&&) = default;
  Parts& operator=(Parts&&) = default;

  // Whether Next has given the last part, or an error.
  bool done() const;

  // Waits for the next part. Only the last may have an empty piece.
  absl::StatusOr<Part> Next();
  // The same without waiting. `done` runs once, on the client's own thread, and may ask again.
  void Next(Done done);

  // Stops the server's work. A Next that is waiting, or else the following one, gives CANCELLED.
  void Cancel();

 private:
  friend class Client;
  class Reader;

  Parts(std::shared_ptr<Connection> connection, v1::RunRequest request,
        std::chrono::milliseconds timeout);

  std::shared_ptr<Reader> reader_;
};

// What the call would have given whole, from all its parts in order.
absl::StatusOr<RunResult> JoinParts(std::vector<Part> parts);

// `count` positions of the last axis, from `first` on. They must lie within the tensor.
Tensor SliceLastAxis(const Tensor& tensor, int64_t first, int64_t count);

}  // namespace lanewise
