// What a protocol provides for the RPCs that run models: an Exchange turns one request into a Call,
// and its Reply into a response.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "server/models/call.h"
#include "server/schedule/submission.h"

namespace lanewise {

class Exchange {
 public:
  using Response = std::unique_ptr<google::protobuf::Message>;

  virtual ~Exchange() = default;

  virtual google::protobuf::Message& request() = 0;

  // Turns the parsed request into a call, which borrows from it. The call gets its model's name
  // even if this fails.
  virtual absl::Status Decode(Call& call) = 0;
  // Makes the checks that need to know the request's model.
  virtual absl::Status Check(const Model& /*model*/) const { return absl::OkStatus(); }
  // On a stream, a request may have a time limit of its own.
  virtual std::optional<Clock::duration> timeout() const { return std::nullopt; }

  // Makes the response, and moves the reply's outputs into it.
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

// The RPCs of lanewise.v1.Lanewise that run models.
std::vector<RunMethod> LanewiseMethods();

// The RPCs of Open Inference that run models.
std::vector<RunMethod> OpenInferenceMethods();

}  // namespace lanewise
