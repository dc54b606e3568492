// A generated service whose RPCs that run no model are answered on gRPC's own threads.
//
// The generated handlers would parse a request of any size before anything could refuse it. These
// check the caller first, and then see a request's bytes before it is parsed. A small one is not
// charged to the budget for calls, so an overloaded server still answers its probes, and probes
// cannot overload it.
#pragma once

#include <functional>
#include <string>

#include "google/protobuf/descriptor.h"
#include "grpcpp/support/method_handler.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "grpcpp/support/sync_stream.h"
#include "kernels/base/status_macros.h"
#include "proto/wire.h"
#include "server/memory/budget.h"
#include "server/memory/survey.h"
#include "server/rpc/backend.h"
#include "server/rpc/protocols/exchange.h"

namespace lanewise {

// The reads and writes of one such RPC, each within the transfer timeout. On the wire, every kind
// of RPC is a stream in both directions.
template <typename Response>
class BlockingRpc {
 public:
  using Stream = grpc::ServerReaderWriter<Response, grpc::ByteBuffer>;

  BlockingRpc(Backend& backend, grpc::ServerContext& context, Stream& stream)
      : context_(context),
        stream_(stream),
        watched_(backend.connections.PeerOf(context), context, /*may_idle=*/false) {}

  bool cancelled() const { return context_.IsCancelled(); }
  void Abandon() { watched_.Abandon(/*part_way=*/cancelled()); }
  std::shared_ptr<Share> share() const { return watched_.share(&Peer::blocking_rpcs); }

  // Reads the next request, or returns false if there are no more.
  bool Read(grpc::ByteBuffer& bytes) {
    watched_.BeginRead();
    const bool read = stream_.Read(&bytes);
    watched_.EndRead(read ? static_cast<int64_t>(bytes.Length()) : 0);
    return read;
  }

  static absl::Status ParseSmall(grpc::ByteBuffer& bytes, google::protobuf::Message& request) {
    constexpr size_t kMaxBytes = 4096;
    if (bytes.Length() > kMaxBytes) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "the request has ", bytes.Length(), " bytes, the limit for this RPC is ", kMaxBytes));
    }
    grpc::ProtoBufferReader reader(&bytes);
    return request.ParseFromZeroCopyStream(&reader) ? absl::OkStatus() : Malformed();
  }

  absl::Status ReadSmall(google::protobuf::Message& request) {
    grpc::ByteBuffer bytes;
    return Read(bytes) ? ParseSmall(bytes, request) : Invalid("the call came without a request");
  }

  void Write(const Response& response) {
    watched_.BeginWrite();
    stream_.Write(response);
    watched_.EndWrite();
  }

 private:
  grpc::ServerContext& context_;
  Stream& stream_;
  WatchedRpc watched_;
};

template <typename Generated>
class BlockingService : public Generated::Service {
 protected:
  using Access = std::function<absl::Status(const grpc::ServerContext&)>;

  explicit BlockingService(Backend& backend) : backend_(backend) {}

  Backend& backend() const { return backend_; }

  // Marks the RPCs that run models as generic, so that gRPC hands them to the Dispatcher.
  void LeaveToDispatcher(const std::vector<RunMethod>& methods) {
    for (const RunMethod& method : methods)
      this->MarkMethodGeneric(IndexOf(method.path.substr(method.path.rfind('/') + 1)));
  }

  // Sets the handler of the RPC called `name`. It runs only if `access` accepts the caller.
  template <typename Response>
  void ServeStream(const char* name, Access access,
                   std::function<absl::Status(BlockingRpc<Response>&)> handler) {
    using Stream = typename BlockingRpc<Response>::Stream;
    const auto serve = [this, access = std::move(access), handler = std::move(handler)](
                           grpc::ServerContext* context, Stream* stream) {
      BlockingRpc<Response> rpc(backend_, *context, *stream);
      absl::Status status = access(*context);
      Lease place(backend_.blocking_rpcs, {rpc.share()});
      if (status.ok()) status = place.Grow(1);
      if (status.ok()) status = CatchingOutOfMemory([&] { return handler(rpc); });
      if (!status.ok() || rpc.cancelled()) rpc.Abandon();
      return ToWire(status);
    };
    this->MarkMethodStreamed(
        IndexOf(name), new grpc::internal::TemplatedBidiStreamingHandler<Stream, false>(serve));
  }

  // Sets the handler of a unary RPC that has a small request.
  template <typename Request, typename Response>
  void Serve(const char* name, Access access,
             absl::Status (*handler)(Backend&, const Request&, Response&)) {
    ServeStream<Response>(name, std::move(access), [this, handler](BlockingRpc<Response>& rpc) {
      Request request;
      LANEWISE_RETURN_IF_ERROR(rpc.ReadSmall(request));
      Response response;
      LANEWISE_RETURN_IF_ERROR(handler(backend_, request, response));
      rpc.Write(response);
      return absl::OkStatus();
    });
  }

  static absl::Status Anyone(const grpc::ServerContext& /*context*/) { return absl::OkStatus(); }

 private:
  static int IndexOf(const std::string& method) {
    return google::protobuf::DescriptorPool::generated_pool()
        ->FindServiceByName(Generated::service_full_name())
        ->FindMethodByName(method)
        ->index();
  }

  Backend& backend_;
};

}  // namespace lanewise
