#include "kernels/base/quote.h"
#include "server/rpc/protocols/services.h"

namespace lanewise {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

// A blocking handler can learn that its caller has gone only by asking.
constexpr std::chrono::seconds kCancelCheckPeriod(5);

HealthCheckResponse::ServingStatus StatusOf(const std::string& service, const Backend& backend) {
  if (service == "liveness") return HealthCheckResponse::SERVING;
  for (const char* name :
       {"", "readiness", "lanewise.v1.Lanewise", "inference.GRPCInferenceService"}) {
    if (service == name)
      return backend.ready ? HealthCheckResponse::SERVING : HealthCheckResponse::NOT_SERVING;
  }
  return HealthCheckResponse::SERVICE_UNKNOWN;
}

absl::Status AnswerCheck(Backend& backend, const HealthCheckRequest& request,
                         HealthCheckResponse& response) {
  response.set_status(StatusOf(request.service(), backend));
  if (response.status() != HealthCheckResponse::SERVICE_UNKNOWN) return absl::OkStatus();
  return absl::NotFoundError("service: got " + Quote(request.service()) +
                             ", expected none, readiness or liveness");
}

}  // namespace

HealthService::HealthService(Backend& backend) : BlockingService(backend) {
  Serve("Check", Anyone, AnswerCheck);
  ServeStream<HealthCheckResponse>("Watch", Anyone, std::bind_front(&HealthService::Follow, this));
}

absl::Status HealthService::Follow(BlockingRpc<HealthCheckResponse>& rpc) {
  Lease place(watches_);
  LANEWISE_RETURN_IF_ERROR(place.Grow(1));
  HealthCheckRequest request;
  LANEWISE_RETURN_IF_ERROR(rpc.ReadSmall(request));
  HealthCheckResponse sent;
  const auto is_stale = [&] { return StatusOf(request.service(), backend()) != sent.status(); };
  for (bool ending = false; !rpc.cancelled();) {
    if (is_stale()) {
      sent.set_status(StatusOf(request.service(), backend()));
      rpc.Write(sent);
    }
    if (ending) break;
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kCancelCheckPeriod, [&] { return ending_ || is_stale(); });
    ending = ending_;
  }
  return absl::UnavailableError("the server is stopping");
}

void HealthService::ReportNotReady() {
  const std::lock_guard lock(mutex_);
  backend().ready = false;
  changed_.notify_all();
}

void HealthService::EndWatches() {
  const std::lock_guard lock(mutex_);
  ending_ = true;
  changed_.notify_all();
}

}  // namespace lanewise
