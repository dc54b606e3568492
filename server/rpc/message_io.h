// Between gRPC's byte buffers and messages, within a memory budget.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "google/protobuf/message.h"
#include "grpcpp/support/byte_buffer.h"
#include "server/models/budget.h"

namespace lanewise {

// Two bytes on the wire can become hundreds in memory. So the bytes are first walked, to count
// their parts and to reserve what parsing will take. If they are refused, `message` still gets its
// "id" field, so that a stream can say which request it was.
absl::Status ParseRequest(grpc::ByteBuffer& bytes, google::protobuf::Message& message,
                          Lease& memory);

// Large byte fields are not copied: the buffer keeps `reply` alive instead.
grpc::ByteBuffer SerializeReply(std::unique_ptr<google::protobuf::Message> reply);

}  // namespace lanewise
