// Server reflection. gRPC's own would parse a request of any size, from a caller with no token.
#pragma once

#include <string>
#include <vector>

#include "reflection/reflection.grpc.pb.h"
#include "server/rpc/blocking_service.h"

namespace lanewise {

class ReflectionService final
    : public BlockingService<grpc::reflection::v1alpha::ServerReflection> {
 public:
  // `services` are the full names of the others.
  ReflectionService(Backend& backend, std::vector<std::string> services);
};

}  // namespace lanewise
