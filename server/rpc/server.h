// The gRPC server: Lanewise's own service, Open Inference, standard health and reflection.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "grpcpp/server.h"
#include "server/rpc/lanewise_service.h"
#include "server/rpc/open_inference_service.h"
#include "server/schedule/runner.h"

namespace lanewise {

// `address` as HOST:PORT or unix:PATH. A port alone means loopback; port 0 means any free one.
absl::StatusOr<std::string> CheckListenAddress(const std::string& address);

class Server {
 public:
  // `runner` must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const std::string& address, Runner& runner);

  // Reports not serving, refuses new calls, and gives those in flight time to finish.
  ~Server();

  // With the port that was really bound.
  const std::string& address() const { return address_; }

 private:
  explicit Server(Runner& runner) : lanewise_(runner), open_inference_(runner) {}

  LanewiseService lanewise_;
  OpenInferenceService open_inference_;
  std::string address_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace lanewise
