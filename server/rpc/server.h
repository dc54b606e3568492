// The gRPC server: Lanewise's own services, Open Inference, standard health and reflection.
#pragma once

#include <chrono>
#include <memory>

#include "absl/status/statusor.h"
#include "grpcpp/server.h"
#include "server/rpc/calls/dispatcher.h"
#include "server/rpc/connections/listener.h"
#include "server/rpc/connections/transport.h"
#include "server/rpc/protocols/services.h"

namespace lanewise {

struct ServerOptions {
  std::shared_ptr<grpc::ServerCredentials> credentials = nullptr;  // Null for plain text.
  TransportOptions transport = {};
  CallLimits limits = {};
  bool admin = false;
  std::chrono::milliseconds drain_time = std::chrono::seconds(8);  // `docker stop` kills after ten.
};

class Server {
 public:
  // `backend` must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(std::unique_ptr<Listener> listener,
                                                       Backend& backend,
                                                       const ServerOptions& options = {});

  ~Server();

  // Refuses new calls, gives those in flight the drain time, and ends the connections. Every call
  // is answered or ends as UNAVAILABLE. It does not wait for an admin RPC that is still loading;
  // the destructor does.
  void Stop();
  // Calls are still served, but load balancers learn to send no more.
  void ReportNotReady() { health_.ReportNotReady(); }

  Listener& listener() { return *listener_; }
  const Dispatcher& dispatcher() const { return dispatcher_; }

 private:
  Server(std::unique_ptr<Listener> listener, Backend& backend, const ServerOptions& options,
         grpc::ServerBuilder& builder);

  const std::chrono::milliseconds drain_time_;
  Connections& connections_;
  std::unique_ptr<Listener> listener_;
  std::unique_ptr<grpc::Server> server_;
  Handover handover_;
  Dispatcher dispatcher_;
  LanewiseListing lanewise_;
  OpenInferenceListing open_inference_;
  AdminService admin_;
  HealthService health_;
  ReflectionService reflection_;
  bool stopped_ = false;
};

}  // namespace lanewise
