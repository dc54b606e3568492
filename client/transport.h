// The two ways that a call travels: as an RPC of its own, or on a stream. Neither knows any op.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "grpcpp/support/byte_buffer.h"
#include "lanewise/v1/service.pb.h"

namespace lanewise {

class Connection;

// One of the requests that StreamRequest can hold. Copies share the bytes.
struct EncodedRequest {
  struct Route {
    std::string path;                                      // The path of the request's unary RPC.
    int request_field;                                     // In StreamRequest.
    const google::protobuf::FieldDescriptor* reply_field;  // In StreamResponse.
  };

  explicit EncodedRequest(const google::protobuf::Message& request);

  const Route* route;
  grpc::ByteBuffer bytes;
  absl::Status status;  // An error, if the request cannot be sent.
};

// Thread-safe. However it travelled, a response is in the field that a stream would give it.
class Transport {
 public:
  struct Reply {
    absl::StatusOr<v1::StreamResponse> response;
    std::string peer = {};  // The server's address, if one was reached.
  };
  using Done = std::function<void(Reply)>;

  virtual ~Transport() = default;

  virtual absl::StatusOr<v1::StreamResponse> Call(const EncodedRequest& request,
                                                  std::chrono::milliseconds timeout) = 0;
  // `done` runs on the connection's thread, never inside this call.
  virtual void Start(const EncodedRequest& request, std::chrono::milliseconds timeout,
                     Done done) = 0;
};

std::shared_ptr<Transport> UnaryTransport(std::shared_ptr<Connection> connection);
std::shared_ptr<Transport> StreamTransport(std::shared_ptr<Connection> connection);
// A stream for calls that depend on those before them. Once the first has succeeded, the stream
// never reopens. If it is lost, or a call times out and so may or may not have run, every later
// call fails.
std::shared_ptr<Transport> SequenceTransport(std::shared_ptr<Connection> connection);

}  // namespace lanewise
