#include <unistd.h>

#include <cstdlib>

#include "grpcpp/version_info.h"
#include "server/rpc/connections/transport.h"

namespace lanewise {

#if GRPC_CPP_VERSION_MAJOR > 1 || GRPC_CPP_VERSION_MINOR >= 65

void PrepareForHandover() {}

Handover AddHandover(grpc::ServerBuilder& builder,
                     const std::shared_ptr<grpc::ServerCredentials>& credentials) {
  std::unique_ptr<grpc::experimental::PassiveListener> listener;
  builder.experimental().AddPassiveListener(credentials, listener);
  return [shared = std::shared_ptr(std::move(listener))](int /*listening*/, int connection) {
    if (!shared->AcceptConnectedFd(connection).ok()) close(connection);
  };
}

#else

// From 1.52 on, gRPC has a second listener, which aborts if it cannot take a socket.
void PrepareForHandover() {
  if (GRPC_CPP_VERSION_MINOR > 51) setenv("GRPC_EXPERIMENTS", "-event_engine_listener", 0);
}

Handover AddHandover(grpc::ServerBuilder& builder,
                     const std::shared_ptr<grpc::ServerCredentials>& credentials) {
  using Acceptor = grpc::experimental::ExternalConnectionAcceptor;
  const std::shared_ptr<Acceptor> acceptor = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials);
  return [acceptor](int listening, int connection) {
    Acceptor::NewConnectionParameters parameters = {.listener_fd = listening, .fd = connection};
    acceptor->HandleNewConnection(&parameters);
  };
}

#endif

}  // namespace lanewise
