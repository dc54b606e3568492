#include "server/rpc/server.h"

#include <unistd.h>

#include <thread>

#include "kernels/base/status_macros.h"

namespace lanewise {

Server::Server(std::unique_ptr<Listener> listener, Backend& backend, const ServerOptions& options,
               grpc::ServerBuilder& builder)
    : drain_time_(options.drain_time),
      connections_(backend.connections),
      listener_(std::move(listener)),
      dispatcher_(backend, options.limits, builder),
      lanewise_(backend),
      open_inference_(backend),
      admin_(backend, options.admin),
      health_(backend),
      reflection_(backend, {v1::Lanewise::service_full_name(), v1::Admin::service_full_name(),
                            inference::GRPCInferenceService::service_full_name(),
                            grpc::health::v1::Health::service_full_name()}) {
  Configure(options.transport, backend.scheduler.memory().limit(), builder);
  handover_ =
      AddHandover(builder, options.credentials != nullptr ? options.credentials
                                                          : grpc::InsecureServerCredentials());
  builder.RegisterService(&lanewise_).RegisterService(&open_inference_).RegisterService(&admin_);
  builder.RegisterService(&health_).RegisterService(&reflection_);
  server_ = builder.BuildAndStart();
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(std::unique_ptr<Listener> listener,
                                                      Backend& backend,
                                                      const ServerOptions& options) {
  grpc::ServerBuilder builder;
  std::unique_ptr<Server> server(new Server(std::move(listener), backend, options, builder));
  if (server->server_ == nullptr) return absl::InternalError("gRPC could not start");
  server->dispatcher_.Start();
  const auto adopt = [&self = *server, most = options.transport.max_connections](int listening,
                                                                                 int connection) {
    if (self.connections_.Admit(connection, most)) return self.handover_(listening, connection);
    close(connection);
  };
  LANEWISE_RETURN_IF_ERROR(server->listener_->Start(adopt));
  return server;
}

// Once gRPC's own shutdown has begun, it ends any call that still reaches it as CANCELLED, which
// callers take as final. So that begins only when there is no connection left for a call to come
// on.
void Server::Stop() {
  if (server_ == nullptr || std::exchange(stopped_, true)) return;
  ReportNotReady();
  health_.EndWatches();
  listener_->Stop();
  dispatcher_.Drain();
  // Listings, reflection and admin RPCs get only this long after the last call has ended.
  constexpr std::chrono::milliseconds kLinger(200);
  const Clock::time_point deadline = Clock::now() + drain_time_;
  Clock::time_point last_busy = Clock::now();
  while (connections_.Count() > 0 && Clock::now() < last_busy + kLinger) {
    const bool sending = connections_.EndIdle();
    if (sending || dispatcher_.calls().used() > 0 || dispatcher_.streams().used() > 0)
      last_busy = std::min(Clock::now(), deadline);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  connections_.EndAll();
}

Server::~Server() {
  Stop();
  if (server_ != nullptr) server_->Shutdown();
}

}  // namespace lanewise
