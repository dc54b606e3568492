// The one limit of a stream that both the server and a client act on. It is apart from wire.h so
// that code which is built without gRPC can use it.
#pragma once

namespace lanewise {

// How many calls of a stream the server reads ahead of its replies, and so how many a client sends.
inline constexpr int kStreamWindowCalls = 64;

}  // namespace lanewise
