#include "server/rpc/server.h"

#include <mutex>

#include "grpc/grpc.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "kernels/base/status_macros.h"
#include "server/rpc/reflection_guard.h"

namespace lanewise {
namespace {

// For the last replies to leave, once the dispatcher has nothing more to do.
constexpr std::chrono::milliseconds kLinger(500);

}  // namespace

Server::Server(std::unique_ptr<Listener> listener, Backend& backend, const ServerOptions& options,
               grpc::ServerBuilder& builder)
    : drain_time_(options.drain_time),
      listener_(std::move(listener)),
      dispatcher_(backend, options.limits, builder),
      lanewise_(backend),
      open_inference_(backend),
      admin_(backend, options.admin),
      health_(backend) {
  Configure(options.transport, backend.scheduler.memory().limit(), builder);
  GuardReflection(backend.tokens, builder);
  acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      options.credentials != nullptr ? options.credentials : grpc::InsecureServerCredentials());
  builder.RegisterService(&lanewise_).RegisterService(&open_inference_).RegisterService(&admin_);
  builder.RegisterService(&health_);
  server_ = builder.BuildAndStart();
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(std::unique_ptr<Listener> listener,
                                                      Backend& backend,
                                                      const ServerOptions& options) {
  static std::once_flag once;
  std::call_once(once, grpc::reflection::InitProtoReflectionServerBuilderPlugin);
  grpc::ServerBuilder builder;
  std::unique_ptr<Server> server(new Server(std::move(listener), backend, options, builder));
  if (server->server_ == nullptr) return absl::InternalError("gRPC could not start");
  server->dispatcher_.Start();
  LANEWISE_RETURN_IF_ERROR(server->listener_->Start(
      options.transport.max_connections,
      [acceptor = server->acceptor_.get()](int listening, int connection) {
        grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters = {
            .listener_fd = listening, .fd = connection};
        acceptor->HandleNewConnection(&parameters);
      }));
  return server;
}

void Server::Stop() {
  if (server_ == nullptr || stopped_.valid()) return;
  ReportNotReady();
  health_.EndWatches();
  listener_->Stop();
  stopped_ = std::async(std::launch::async, [this] { server_->Shutdown(); });
  dispatcher_.Drain(Clock::now() + drain_time_);
  // A reflection stream, or an idle connection that does not answer, would never end by itself.
  if (stopped_.wait_for(kLinger) == std::future_status::ready) return;
  grpc_server_cancel_all_calls(server_->c_server());
  stopped_.wait_for(kLinger);
}

Server::~Server() {
  Stop();
  if (stopped_.valid()) stopped_.wait();
}

}  // namespace lanewise
