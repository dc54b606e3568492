// The RPCs that only describe the server.
#pragma once

#include "inference/open_inference.grpc.pb.h"
#include "lanewise/v1/service.grpc.pb.h"
#include "server/rpc/blocking_service.h"

namespace lanewise {

class LanewiseListing final : public BlockingService<v1::Lanewise> {
 public:
  explicit LanewiseListing(Backend& backend);
};

class OpenInferenceListing final : public BlockingService<inference::GRPCInferenceService> {
 public:
  explicit OpenInferenceListing(Backend& backend);
};

void Describe(const std::string& name, const Catalog::Entry& entry, v1::ModelInfo& info);

}  // namespace lanewise
