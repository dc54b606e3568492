// A bare gRPC server, whose Dense returns x as y. usage: lanewise-echo sync|async
#include <iostream>
#include <string_view>

#include "absl/synchronization/mutex.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_builder.h"
#include "lanewise/v1/service.grpc.pb.h"
#include "proto/wire.h"

namespace lanewise {
namespace {

class SyncEcho final : public v1::Lanewise::Service {
  grpc::Status Dense(grpc::ServerContext* /*context*/, const v1::DenseRequest* request,
                     v1::DenseResponse* response) override {
    *response->mutable_y() = request->x();
    return grpc::Status::OK;
  }
};

// Serves with the least overhead that gRPC allows: one thread, one call at a time, and no copy.
void ServeOneByOne(v1::Lanewise::AsyncService& service, grpc::ServerCompletionQueue& queue) {
  void* tag = nullptr;
  for (bool ok = true; ok;) {
    grpc::ServerContext context;
    v1::DenseRequest request;
    v1::DenseResponse response;
    grpc::ServerAsyncResponseWriter<v1::DenseResponse> writer(&context);
    service.RequestDense(&context, &request, &writer, &queue, &queue, &context);
    if (!queue.Next(&tag, &ok) || !ok) return;
    response.mutable_y()->Swap(request.mutable_x());
    writer.Finish(response, grpc::Status::OK, &context);
    queue.Next(&tag, &ok);
  }
}

void Serve(bool async) {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  SyncEcho sync_service;
  v1::Lanewise::AsyncService async_service;
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.RegisterService(async ? static_cast<grpc::Service*>(&async_service) : &sync_service);
  const auto queue = async ? builder.AddCompletionQueue() : nullptr;
  const auto server = builder.BuildAndStart();
  std::cerr << "listening on 127.0.0.1:" << port << "\n";
  async ? ServeOneByOne(async_service, *queue) : server->Wait();
}

}  // namespace
}  // namespace lanewise

int main(int argc, char** argv) {
  lanewise::Serve(argc > 1 && std::string_view(argv[1]) == "async");
}
