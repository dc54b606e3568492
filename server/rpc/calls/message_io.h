// Between gRPC's byte buffers and messages, within a memory budget.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "google/protobuf/message.h"
#include "grpcpp/support/byte_buffer.h"
#include "server/memory/budget.h"

namespace lanewise {

// Grows `memory` by what parsing will take, and then parses `bytes`, which it may empty. If the
// request is refused, `message` still gets its "id" field, so that a stream can say which request
// it was. `most_parts` limits the strings and nested messages, of which a real call has dozens.
absl::Status ParseRequest(grpc::ByteBuffer& bytes, google::protobuf::Message& message,
                          Lease& memory, int64_t most_parts = 10'000);

// Large byte fields are not copied: the buffer keeps `reply` alive instead.
grpc::ByteBuffer SerializeReply(std::unique_ptr<google::protobuf::Message> reply);

}  // namespace lanewise
