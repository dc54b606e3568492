// A generated service whose unary RPCs that run no model are answered on gRPC's own threads.
//
// The generated handlers would parse a request of any size before anything could refuse it. These
// check the caller first, and then take only a small request. It is not charged to the budget for
// calls, so an overloaded server still answers its probes, and probes cannot overload it.
#pragma once

#include <functional>
#include <string>

#include "google/protobuf/descriptor.h"
#include "grpcpp/impl/codegen/proto_utils.h"
#include "grpcpp/support/method_handler.h"
#include "grpcpp/support/sync_stream.h"
#include "kernels/base/status_macros.h"
#include "server/rpc/backend.h"
#include "server/rpc/exchange.h"
#include "server/rpc/guarded.h"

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
        LANEWISE_RETURN_IF_ERROR(ReadRequest(*context, *streamer, request));
        Response response;
        LANEWISE_RETURN_IF_ERROR(handler(backend_, request, response));
        backend_.stalls.Watch(*context, [&] { return streamer->Write(response); });
        return absl::OkStatus();
      });
    };
    this->MarkMethodStreamed(
        IndexOf(name), new grpc::internal::StreamedUnaryHandler<grpc::ByteBuffer, Response>(serve));
  }

  template <typename Streamer>
  absl::Status ReadRequest(const grpc::ServerContext& context, Streamer& streamer,
                           google::protobuf::Message& request) const {
    constexpr size_t kMaxBytes = 4096;
    grpc::ByteBuffer bytes;
    if (!backend_.stalls.Watch(context, [&] { return streamer.Read(&bytes); }))
      return Invalid("the call came without a request");
    if (bytes.Length() > kMaxBytes) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "the request has ", bytes.Length(), " bytes, the limit for this RPC is ", kMaxBytes));
    }
    const bool parsed =
        grpc::SerializationTraits<google::protobuf::Message>::Deserialize(&bytes, &request).ok();
    return parsed ? absl::OkStatus()
                  : Invalid("the request is not a well-formed message of its type");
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
