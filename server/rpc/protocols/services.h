// The services whose RPCs run no model. Each is a BlockingService, and has a .cc file of its own.
#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <vector>

#include "health/health.grpc.pb.h"
#include "inference/open_inference.grpc.pb.h"
#include "lanewise/v1/admin.grpc.pb.h"
#include "lanewise/v1/service.grpc.pb.h"
#include "reflection/reflection.grpc.pb.h"
#include "server/rpc/protocols/blocking_service.h"

namespace lanewise {

// This and OpenInferenceListing answer the RPCs that only describe the server and its models.
class LanewiseListing final : public BlockingService<v1::Lanewise> {
 public:
  explicit LanewiseListing(Backend& backend);
};

class OpenInferenceListing final : public BlockingService<inference::GRPCInferenceService> {
 public:
  explicit OpenInferenceListing(Backend& backend);
};

void Describe(const std::string& name, const Catalog::Entry& entry, v1::ModelInfo& info);

// lanewise.v1.Admin: the RPCs that change the models. They may block for as long as a load takes.
class AdminService final : public BlockingService<v1::Admin> {
 public:
  AdminService(Backend& backend, bool enabled);

 private:
  absl::Status CheckAccess(const grpc::ServerContext& context) const;

  const bool enabled_;
};

// Reloads the manifest, and logs and counts the outcome.
absl::Status ReloadModels(Backend& backend);

// The standard health service. gRPC's own starts threads that also poll the sockets, and so add a
// hand-over between threads to most calls.
class HealthService final : public BlockingService<grpc::health::v1::Health> {
 public:
  static constexpr int kMaxWatches = 1024;  // Each holds a thread.

  explicit HealthService(Backend& backend);

  void ReportNotReady();
  void EndWatches();

 private:
  absl::Status Follow(BlockingRpc<grpc::health::v1::HealthCheckResponse>& rpc);

  Budget watches_{kMaxWatches, "watches of its health", "fixed"};
  std::mutex mutex_;
  std::condition_variable changed_;
  bool ending_ = false;
};

// Server reflection. gRPC's own would parse a request of any size, from a caller with no token.
class ReflectionService final
    : public BlockingService<grpc::reflection::v1alpha::ServerReflection> {
 public:
  // `services` has the full names of the server's other services.
  ReflectionService(Backend& backend, std::vector<std::string> services);
};

}  // namespace lanewise
