// One request and its reply, in some protocol's messages.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "server/models/call.h"
#include "server/schedule/job.h"

namespace lanewise {

class Exchange {
 public:
  using Response = std::unique_ptr<google::protobuf::Message>;

  virtual ~Exchange() = default;

  virtual google::protobuf::Message& request() = 0;

  // The call borrows from the request. It has its model's name even if this fails.
  virtual absl::Status Decode(Call& call) = 0;
  // What else the request must satisfy, once its model is known.
  virtual absl::Status Check(const Model& /*model*/) const { return absl::OkStatus(); }
  // On a stream, a request may have a time limit of its own.
  virtual std::optional<Clock::duration> timeout() const { return std::nullopt; }

  // Moves the outputs.
  virtual absl::StatusOr<Response> Encode(Reply& reply) = 0;
  // The message that reports a failure on a stream. A unary RPC has none.
  virtual Response EncodeFailure(const absl::Status& /*status*/) { return nullptr; }
};

// An RPC that runs models.
struct RunMethod {
  enum class Kind : uint8_t { kUnary, kStream, kOrderedStream };

  std::string path;  // "/package.Service/Method"
  Kind kind;
  std::unique_ptr<Exchange> (*begin)();
};

template <typename SomeExchange>
std::unique_ptr<Exchange> Begin() {
  return std::make_unique<SomeExchange>();
}

}  // namespace lanewise
