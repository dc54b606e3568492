// A server whose Stream does whatever a test says, for failures that a real one cannot be made to
// have at a chosen moment.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_builder.h"
#include "lanewise/v1/service.grpc.pb.h"

namespace lanewise {

class ScriptedStream final : public v1::Lanewise::Service {
 public:
  using Io = grpc::ServerReaderWriter<v1::StreamResponse, v1::StreamRequest>;
  // `number` is how many streams the server had before this one.
  using Handler = std::function<grpc::Status(int number, Io& io)>;

  explicit ScriptedStream(Handler handler) : handler_(std::move(handler)) {
    grpc::ServerBuilder builder;
    builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port_);
    server_ = builder.RegisterService(this).BuildAndStart();
  }
  ~ScriptedStream() override { server_->Shutdown(std::chrono::system_clock::now()); }

  std::string address() const { return absl::StrCat("127.0.0.1:", port_); }
  int streams() const { return streams_; }

  grpc::Status Stream(grpc::ServerContext* /*context*/, Io* io) override {
    return handler_(streams_++, *io);
  }

  static v1::StreamResponse Refusal(const v1::StreamRequest& request, grpc::StatusCode code) {
    v1::StreamResponse response;
    response.set_id(request.id());
    response.mutable_error()->set_code(code);
    response.mutable_error()->set_message("refused");
    return response;
  }

 private:
  const Handler handler_;
  std::atomic<int> streams_ = 0;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace lanewise
