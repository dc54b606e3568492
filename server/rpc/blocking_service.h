// A generated service whose unary RPCs that run no model are answered on gRPC's own threads.
//
// The generated handlers would parse a request of any size before anything could refuse it. These
// check the caller first, and then parse within the memory budget.
#pragma once

#include <functional>
#include <string>

#include "google/protobuf/descriptor.h"
#include "grpcpp/support/method_handler.h"
#include "grpcpp/support/sync_stream.h"
#include "kernels/base/status_macros.h"
#include "server/rpc/backend.h"
#include "server/rpc/exchange.h"
#include "server/rpc/guarded.h"
#include "server/rpc/message_io.h"

namespace lanewise {

template <typename Generated>
class BlockingService : public Generated::Service {
 protected:
  using Access = std::function<absl::Status(const grpc::ServerContext&)>;

  explicit BlockingService(Backend& backend) : backend_(backend) {}

  Backend& backend() const { return backend_; }

  void LeaveToDispatcher(const std::vector<RunMethod>& methods) {
    for (const RunMethod& method : methods)
      this->MarkMethodGeneric(IndexOf(method.path.substr(method.path.rfind('/') + 1)));
  }

  template <typename Request, typename Response>
  void Serve(const char* name, Access access,
             absl::Status (*handler)(Backend&, const Request&, Response&)) {
    using Streamer = grpc::ServerUnaryStreamer<grpc::ByteBuffer, Response>;
    const auto serve = [this, access = std::move(access), handler](grpc::ServerContext* context,
                                                                   Streamer* streamer) {
      return Guarded(access(*context), [&] {
        Request request;
        Lease memory(backend_.scheduler.memory());
        LANEWISE_RETURN_IF_ERROR(ReadRequest(*streamer, request, memory));
        Response response;
        LANEWISE_RETURN_IF_ERROR(handler(backend_, request, response));
        streamer->Write(response);
        return absl::OkStatus();
      });
    };
    this->MarkMethodStreamed(
        IndexOf(name), new grpc::internal::StreamedUnaryHandler<grpc::ByteBuffer, Response>(serve));
  }

  template <typename Streamer>
  static absl::Status ReadRequest(Streamer& streamer, google::protobuf::Message& request,
                                  Lease& memory) {
    grpc::ByteBuffer bytes;
    return streamer.Read(&bytes) ? ParseRequest(bytes, request, memory)
                                 : Invalid("the call came without a request");
  }

  static absl::Status Anyone(const grpc::ServerContext& /*context*/) { return absl::OkStatus(); }

  static int IndexOf(const std::string& method) {
    return google::protobuf::DescriptorPool::generated_pool()
        ->FindServiceByName(Generated::service_full_name())
        ->FindMethodByName(method)
        ->index();
  }

 private:
  Backend& backend_;
};

}  // namespace lanewise
