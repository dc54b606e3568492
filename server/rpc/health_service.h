// The standard health service. gRPC's own starts threads that also poll the sockets, and so add a
// hand-over between threads to most calls.
#pragma once

#include <condition_variable>
#include <mutex>

#include "health/health.grpc.pb.h"
#include "server/rpc/blocking_service.h"

namespace lanewise {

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

}  // namespace lanewise
