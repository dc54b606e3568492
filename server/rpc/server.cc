#include "server/rpc/server.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <chrono>
#include <mutex>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_builder.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "proto/wire.h"

namespace lanewise {
namespace {

constexpr std::chrono::seconds kDrainTime(8);  // `docker stop` kills after ten.

bool IsUnixSocket(const std::string& address) { return absl::StartsWith(address, "unix:"); }

// gRPC unlinks whatever socket is at the path, even one that another server is listening on.
bool IsLiveUnixSocket(const std::string& address) {
  sockaddr_un name = {.sun_family = AF_UNIX};
  absl::StripPrefix(address, "unix:").copy(name.sun_path, sizeof(name.sun_path) - 1);
  const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  const bool live = connect(probe, reinterpret_cast<const sockaddr*>(&name), sizeof(name)) == 0;
  close(probe);
  return live;
}

}  // namespace

absl::StatusOr<std::string> CheckListenAddress(const std::string& address) {
  if (IsUnixSocket(address)) return address;
  // Left to itself, gRPC would take a missing port as 443, and wrap a large one.
  const size_t colon = address.rfind(':');
  const std::string host = colon == std::string::npos ? "" : address.substr(0, colon);
  int port = 0;
  if (!absl::SimpleAtoi(address.substr(colon + 1), &port) || port < 0 || port > 65535 ||
      (absl::StrContains(host, ':') && !absl::EndsWith(host, "]"))) {
    return Invalid("got ", Quote(address), ", expected HOST:PORT, PORT or unix:PATH");
  }
  return absl::StrCat(host.empty() ? "127.0.0.1" : host, ":", port);
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const std::string& address, Runner& runner) {
  static std::once_flag once;
  std::call_once(once, [] {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
  LANEWISE_ASSIGN_OR_RETURN(const std::string checked, CheckListenAddress(address));
  std::unique_ptr<Server> server(new Server(runner));
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(checked, grpc::InsecureServerCredentials(), &port);
  // By default a second server would silently share the port, and half of its calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.SetMaxSendMessageSize(kMaxMessageBytes);
  // A thread that ends a call and finds this many others polling exits, and the next burst of calls
  // pays to start it again. The default is 2.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 4 * runner.engine().pool.threads());
  builder.RegisterService(&server->lanewise_);
  builder.RegisterService(&server->open_inference_);
  if (!IsUnixSocket(checked) || !IsLiveUnixSocket(checked))
    server->server_ = builder.BuildAndStart();
  if (server->server_ == nullptr) {
    return absl::UnavailableError(absl::StrCat(
        "cannot listen on ", checked, ": the address is in use, or is not one of this machine's"));
  }
  for (const char* service :
       {v1::Lanewise::service_full_name(), inference::GRPCInferenceService::service_full_name()}) {
    server->server_->GetHealthCheckService()->SetServingStatus(service, true);
  }
  server->address_ = IsUnixSocket(checked)
                         ? checked
                         : absl::StrCat(checked.substr(0, checked.rfind(':') + 1), port);
  return server;
}

Server::~Server() {
  if (server_ == nullptr) return;
  server_->GetHealthCheckService()->Shutdown();
  server_->Shutdown(std::chrono::system_clock::now() + kDrainTime);
}

}  // namespace lanewise
