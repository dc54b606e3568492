// Asynchronous calls, streams, deadlines, retries and balancing.
#include <algorithm>
#include <atomic>
#include <future>
#include <set>
#include <thread>

#include "client/target.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_builder.h"
#include "lanewise/v1/service.grpc.pb.h"
#include "proto/wire.h"
#include "tests/client/fixture.h"

namespace lanewise {
namespace {

using namespace std::chrono_literals;
using absl::StatusCode;

// The parameter is whether calls go on a stream.
class TransportTest : public ClientTest, public testing::WithParamInterface<bool> {
 protected:
  static Caller Way(const Client& client) {
    return GetParam() ? client.OpenStream() : Caller(client);
  }

  std::string PeerOf(const Caller& caller) {
    std::promise<std::string> peer;
    caller.Start(Encode("fc", DenseCall{x_}),
                 [&](const Transport::Reply& reply) { peer.set_value(reply.peer); });
    return peer.get_future().get();
  }
};
INSTANTIATE_TEST_SUITE_P(UnaryAndStream, TransportTest, testing::Bool());

TEST_P(TransportTest, ManyCallsInFlightEachGetTheirOwnReply) {
  const Caller caller = Way(client_);
  std::vector<std::future<absl::StatusOr<SparseMatmulResult>>> replies;
  for (uint8_t i = 0; i < 200; ++i) {
    const std::vector<uint8_t> x = {i, 0};  // x is freed before the reply comes.
    replies.push_back(caller.Async(i % 7 == 0 ? "absent" : "sp",
                                   SparseMatmulCall{TensorView::Of<uint8_t>(x, {1, 2})}));
  }
  for (int i = 0; i < 200; ++i) {
    if (i % 7 == 0) {
      EXPECT_NOT_FOUND(replies[i].get(), "absent");
    } else {
      EXPECT_THAT(replies[i].get().value().y.values<int32_t>(), testing::ElementsAre(0, 127 * i));
    }
  }
}

TEST_P(TransportTest, CarriesEveryOp) {
  const Caller caller = Way(client_);
  const std::string scores = client_.HeadArgmax("codes", {x_}).value().score.bytes;
  EXPECT_EQ(caller.Async("codes", HeadArgmaxCall{x_}).get().value().score.bytes, scores);
  EXPECT_EQ(caller.Run("codes", {{{"x", x_}}}).value().outputs[1].tensor.bytes, scores);
  const std::vector<float> many = random_.Gaussians(20000 * 64);
  const DenseCall large = {TensorView::Of<float>(many, {20000, 64})};
  EXPECT_EQ(caller.Dense("fc", large).value().y.bytes, client_.Dense("fc", large).value().y.bytes);
  EXPECT_THAT(caller.DepthwiseConv("dw", {TensorView::Of<float>({1, 2, 3}, {1, 1, 3})})
                  .value()
                  .y.values<float>(),
              testing::ElementsAre(321));
}

TEST_P(TransportTest, CarriesTheOpsWithoutWeights) {
  using testing::ElementsAre;
  const Caller caller = Way(client_);
  const std::vector<float> values = {1, 2, 3, 4};
  const TensorView a = TensorView::Of<float>(values, {2, 2});
  EXPECT_THAT(caller.Elementwise({"add", a, a}).value().y.values<float>(), ElementsAre(2, 4, 6, 8));
  EXPECT_THAT(caller.Async(ElementwiseCall{"min", a, {}, 2.5}).get().value().y.values<float>(),
              ElementsAre(1, 2, 2.5, 2.5));
  EXPECT_THAT(caller.Reduce({"sum", a}).value().y.values<float>(), ElementsAre(3, 7));
  EXPECT_THAT(
      caller.Reduce({"error_count", a, true, TensorView::Of<float>({9, 9, 9, 9}, {2, 2}), 3})
          .value()
          .y.values<int64_t>(),
      ElementsAre(3));
  EXPECT_THAT(caller.Matmul({.a = a, .b = a, .transpose_a = true}).value().y.values<float>(),
              ElementsAre(10, 14, 14, 20));
  EXPECT_THAT(caller.Matmul({.a = a, .b = a, .transpose_b = true, .column_major = true})
                  .value()
                  .y.values<float>(),
              ElementsAre(10, 14, 14, 20));
  std::promise<absl::Status> refusal;
  caller.Async(ReduceCall{"mean", a},
               [&](const auto& result) { refusal.set_value(result.status()); });
  EXPECT_INVALID(refusal.get_future().get(), "op: got \"mean\", expected one of sum, max");
}

TEST_P(TransportTest, ACallOutlivesItsClient) {
  auto reply = Way(Client(address_)).Async("fc", DenseCall{x_});
  EXPECT_EQ(reply.get().value().y.shape, Shape({4, 4}));
}

TEST_P(TransportTest, ACallbackMayCallAgainButNotBlockOnAStream) {
  std::promise<absl::Status> blocked;
  std::promise<bool> second;
  const Caller caller = Way(client_);
  caller.Async("fc", DenseCall{x_}, [&](const auto&) {
    blocked.set_value(caller.Dense("fc", {x_}).status());
    caller.Async("fc", DenseCall{x_}, [&](const auto& result) { second.set_value(result.ok()); });
  });
  EXPECT_TRUE(second.get_future().get());
  EXPECT_EQ(blocked.get_future().get().code(),
            GetParam() ? StatusCode::kFailedPrecondition : StatusCode::kOk);
}

TEST_P(TransportTest, ADeadlineEndsOnlyItsOwnCall) {
  // This listener takes connections, but answers nothing until a server is started on it.
  auto silent = Listener::Bind({"127.0.0.1:0"}).value();
  const std::string address = silent->addresses()[0];
  const Caller caller = Way(Client(address));
  auto patient = caller.WithTimeout(std::chrono::milliseconds::max()).Async("fc", DenseCall{x_});
  EXPECT_TRUE(Fails(caller.WithTimeout(30ms).Dense("fc", {x_}), StatusCode::kDeadlineExceeded,
                    "no reply from " + address + " within 30 ms"));
  const auto server = Server::Start(std::move(silent), backend_).value();
  EXPECT_TRUE(patient.get().ok());
}

TEST_P(TransportTest, BadOptionsFailEachCall) {
  const auto outcome = [&](const std::string& target, const ClientOptions& options) {
    return Way(Client(target, options)).Async("fc", DenseCall{x_}).get();
  };
  EXPECT_INVALID(outcome(address_, {.token = "a\nb"}), "the token has a line break");
  EXPECT_INVALID(outcome(address_, {.max_attempts = 6}), "expected 1 to 5");
  EXPECT_INVALID(outcome(address_, {.tls = TlsOptions{.ca_pem = "ca.pem"}}), "not in PEM form");
  EXPECT_INVALID(outcome("http://" + address_, {}), "expected HOST:PORT");
  EXPECT_INVALID(outcome(address_ + ",unix:/a", {}), "in a list, all or none");
  const auto small = [](grpc::ChannelArguments& arguments) {
    arguments.SetMaxSendMessageSize(100);
  };
  EXPECT_EXHAUSTED(outcome(address_, {.configure_channel = small}), "100");
}

TEST_P(TransportTest, UsesEveryReplicaAndGoesOnWithoutOne) {
  Backend other_backend = {store_, scheduler_, tokens_, metrics_};
  const auto other = Server::Start(Listener::Bind({"127.0.0.1:0"}).value(), other_backend).value();
  const std::string other_address = other->listener().addresses()[0];
  const Client client(address_ + ", " + other_address, {.stream_renewal = 0ms});
  const Caller caller = Way(client);
  std::set<std::string> peers;
  for (int i = 0; i < 100'000 && peers.size() < 2; ++i) peers.insert(PeerOf(caller));
  EXPECT_THAT(peers, testing::UnorderedElementsAre("ipv4:" + address_, "ipv4:" + other_address));
  server_.reset();
  for (int i = 0; i < 20; ++i) EXPECT_EQ(PeerOf(caller), "ipv4:" + other_address);
}

// A server that fails the first `losses` calls with `code`, and echoes the rest.
class Flaky final : public v1::Lanewise::Service {
 public:
  Flaky(int losses, grpc::StatusCode code) : losses_(losses), code_(code) {
    grpc::ServerBuilder builder;
    builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port_);
    server_ = builder.RegisterService(this).BuildAndStart();
  }
  ~Flaky() override { server_->Shutdown(std::chrono::system_clock::now()); }

  std::string address() const { return absl::StrCat("127.0.0.1:", port_); }
  int seen() const { return seen_; }

  grpc::Status Dense(grpc::ServerContext*, const v1::DenseRequest* request,
                     v1::DenseResponse* response) override {
    if (++seen_ <= losses_) return {code_, "lost"};
    *response->mutable_y() = request->x();
    return grpc::Status::OK;
  }

  grpc::Status Stream(
      grpc::ServerContext* context,
      grpc::ServerReaderWriter<v1::StreamResponse, v1::StreamRequest>* stream) override {
    for (v1::StreamRequest request; stream->Read(&request);) {
      v1::StreamResponse response;
      response.set_id(request.id());
      grpc::Status status = Dense(context, &request.dense(), response.mutable_dense());
      if (!status.ok()) return status;
      stream->Write(response);
    }
    return grpc::Status::OK;
  }

 private:
  const int losses_;
  const grpc::StatusCode code_;
  std::atomic<int> seen_ = 0;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

TEST_P(TransportTest, RetriesOnlyWhatWasLostAndOnlySoOften) {
  struct Case {
    int losses;
    grpc::StatusCode code;
    int max_attempts;
    int seen;
    StatusCode outcome;
  };
  // This is too large for gRPC's own retry buffer.
  const std::vector<float> large = random_.Gaussians(1 << 18);
  for (const Case& each :
       {Case{2, grpc::UNAVAILABLE, 3, 3, StatusCode::kOk},
        Case{1, grpc::CANCELLED, 5, 2, StatusCode::kOk},
        Case{9, grpc::UNAVAILABLE, 3, 3, StatusCode::kUnavailable},
        Case{9, grpc::UNAVAILABLE, 1, 1, StatusCode::kUnavailable},
        Case{9, grpc::RESOURCE_EXHAUSTED, 5, 1, StatusCode::kResourceExhausted}}) {
    Flaky server(each.losses, each.code);
    const auto result = Way(Client(server.address(), {.max_attempts = each.max_attempts}))
                            .Dense("any", {TensorView::Of<float>(large, {1 << 18})});
    EXPECT_EQ(result.status().code(), each.outcome);
    EXPECT_EQ(server.seen(), each.seen);
    EXPECT_TRUE(!result.ok() || result->y.values<float>() == absl::MakeConstSpan(large));
  }
}

TEST_F(ClientTest, TellsReadyFromLive) {
  EXPECT_TRUE(client_.CheckHealth().ok());
  server_->ReportNotReady();
  EXPECT_TRUE(Fails(client_.CheckHealth(), StatusCode::kUnavailable, "not serving"));
  EXPECT_TRUE(client_.CheckHealth(Probe::kLive).ok());
  // A single address may be a proxy's, so by default the client calls it even if it is not ready.
  EXPECT_TRUE(client_.Dense("fc", {x_}).ok());
  EXPECT_TRUE(Fails(Client(address_, {.max_attempts = 1, .health_checks = true}).Dense("fc", {x_}),
                    StatusCode::kUnavailable, "cannot reach"));
}

TEST(TargetTest, WritesListsAsGrpcTakesThem) {
  const auto uri = [](const char* target) { return ParseTarget(target).value().uri; };
  EXPECT_EQ(uri("dns:///replicas:50051"), "dns:///replicas:50051");
  EXPECT_EQ(uri("127.0.0.1:1,127.0.0.2:2,127.0.0.1:1"), "ipv4:127.0.0.1:1,127.0.0.2:2");
  EXPECT_EQ(uri("ipv4:127.0.0.1:1,127.0.0.2:2"), "ipv4:127.0.0.1:1,127.0.0.2:2");
  EXPECT_EQ(uri("[::1]:1,127.0.0.2:2"), "ipv6:[::1]:1,[::ffff:127.0.0.2]:2");
  EXPECT_EQ(uri("unix:/a,unix:///b"), "unix:/a,/b");
  EXPECT_THAT(uri("localhost:1,localhost:2"), testing::HasSubstr("127.0.0.1"));
  EXPECT_EQ(ReplicasOf("dns:///127.0.0.1:1").value()[0].address, "127.0.0.1:1");
  EXPECT_INVALID(ParseTarget("127.0.0.1:1,"), "expected HOST:PORT");
}

}  // namespace
}  // namespace lanewise
