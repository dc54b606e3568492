// Calls whose reply comes in parts: resuming after a lost stream, stopping early, and back
// pressure.
#include <future>
#include <thread>

#include "client/client.h"
#include "proto/wire.h"
#include "tests/client/scripted_stream.h"
#include "tests/support/testing.h"

namespace lanewise {
namespace {

using namespace std::chrono_literals;
using absl::StatusCode;
using testing::ElementsAre;

// Returns the positions from `first` up to `end` in one row, and the same plus 1000 in a second
// row.
Tensor CountingRows(int32_t first, int32_t end) {
  Tensor rows = Tensor::Zeros(DType::kI32, {2, end - first});
  int32_t* value = rows.mutable_values<int32_t>().data();
  for (const int32_t row : {0, 1000}) {
    for (int32_t at = first; at < end; ++at) *value++ = row + at;
  }
  return rows;
}

v1::StreamResponse PartReply(const v1::StreamRequest& request, Tensor piece, bool more) {
  v1::StreamResponse response;
  response.set_id(request.id());
  v1::RunResponse& run = *response.mutable_run();
  MoveToWire(std::move(piece), *run.add_outputs()->mutable_tensor());
  if (!more) MoveToWire(CountingRows(7, 8), *run.add_outputs()->mutable_tensor());
  run.set_more(more);
  run.set_seed(request.run().default_seed());
  run.set_fingerprint("abc");
  return response;
}

// Writes one part for each of `ends`, which is the position where that part stops. If `finishes` is
// true, the last part ends the call.
void WriteParts(ScriptedStream::Io& io, const v1::StreamRequest& request,
                const std::vector<int32_t>& ends, bool finishes) {
  int32_t first = 0;
  for (const int32_t& end : ends) {
    const bool more = !finishes || &end != &ends.back();
    io.Write(PartReply(request, CountingRows(std::exchange(first, end), end), more));
  }
}

absl::StatusOr<std::vector<Part>> AllParts(Parts parts) {
  std::vector<Part> all;
  while (!parts.done()) {
    LANEWISE_ASSIGN_OR_RETURN(all.emplace_back(), parts.Next());
  }
  return all;
}

std::vector<int64_t> LengthsOf(const std::vector<Part>& parts) {
  std::vector<int64_t> lengths;
  lengths.reserve(parts.size());
  for (const Part& part : parts) lengths.push_back(part.piece().shape.back());
  return lengths;
}

TEST(PartsTest, GoesOnAfterEachLossWithNoGapAndNoRepeat) {
  // Each attempt cuts the audio differently, and the third is lost before it has anything new.
  const std::vector<int32_t> ends[] = {{3, 8}, {2, 5, 11}, {4}, {11, 12, 20}};
  v1::StreamRequest requests[4];
  const ScriptedStream server([&](int number, ScriptedStream::Io& io) {
    io.Read(&requests[number]);
    WriteParts(io, requests[number], ends[number], /*finishes=*/number == 3);
    if (number == 1) io.Write(ScriptedStream::Refusal(requests[number], grpc::UNAVAILABLE));
    return number == 0 ? grpc::Status(grpc::UNAVAILABLE, "lost") : grpc::Status::OK;
  });
  const std::vector<Part> parts = AllParts(Client(server.address()).RunParts("voice", {})).value();
  EXPECT_THAT(LengthsOf(parts), ElementsAre(3, 5, 3, 1, 8));
  const RunResult whole = JoinParts(parts).value();
  EXPECT_EQ(whole.outputs[0].tensor.bytes, CountingRows(0, 20).bytes);
  EXPECT_EQ(whole.outputs[0].tensor.shape, Shape({2, 20}));
  EXPECT_THAT(whole.outputs.at(1).tensor.values<int32_t>(), ElementsAre(7, 1007));
  EXPECT_GE(whole.seed, kFirstFreshSeed);
  for (const v1::StreamRequest& request : requests) {
    EXPECT_TRUE(request.run().parameters().at("parts").bool_value());
    EXPECT_EQ(request.run().default_seed(), whole.seed);
    EXPECT_EQ(request.run().fingerprint(), &request == requests ? "" : "abc");
  }
  EXPECT_LT(requests[3].timeout_ms(), requests[0].timeout_ms());
}

TEST(PartsTest, ALossJustBeforeTheEndLeavesAnEmptyLastPart) {
  const ScriptedStream server([&](int number, ScriptedStream::Io& io) {
    v1::StreamRequest request;
    io.Read(&request);
    WriteParts(io, request, {6}, /*finishes=*/number > 0);
    return grpc::Status::OK;
  });
  const std::vector<Part> parts = AllParts(Client(server.address()).RunParts("voice", {})).value();
  EXPECT_THAT(LengthsOf(parts), ElementsAre(6, 0));
  EXPECT_EQ(JoinParts(parts).value().outputs[0].tensor.bytes, CountingRows(0, 6).bytes);
}

TEST(PartsTest, EndsWithAnErrorWhenItCannotGoOn) {
  struct Case {
    std::optional<grpc::StatusCode> refusal;  // The error for each attempt after the first.
    bool shorter;
    StatusCode code;
    const char* text;
    int attempts;
  };
  for (const Case& each :
       {Case{grpc::FAILED_PRECONDITION, false, StatusCode::kFailedPrecondition, "refused", 2},
        Case{std::nullopt, true, StatusCode::kDataLoss, "only 2 samples", 2},
        Case{std::nullopt, false, StatusCode::kUnavailable, "cannot reach", 3}}) {
    const ScriptedStream server([&](int number, ScriptedStream::Io& io) {
      v1::StreamRequest request;
      io.Read(&request);
      if (number == 0) WriteParts(io, request, {6}, /*finishes=*/false);
      if (number > 0 && each.refusal) io.Write(ScriptedStream::Refusal(request, *each.refusal));
      if (number > 0 && each.shorter) WriteParts(io, request, {2}, /*finishes=*/true);
      return grpc::Status::OK;
    });
    Parts parts = Client(server.address(), {.max_attempts = 3}).RunParts("voice", {});
    EXPECT_FALSE(parts.Next().value().last);
    EXPECT_TRUE(Fails(parts.Next(), each.code, each.text));
    EXPECT_TRUE(parts.done());
    EXPECT_TRUE(Fails(parts.Next(), StatusCode::kFailedPrecondition, "no further part"));
    EXPECT_EQ(server.streams(), each.attempts);
  }
  EXPECT_INVALID(Client("no port").RunParts("voice", {}).Next(), "expected HOST:PORT");
}

TEST(PartsTest, AnIdleReaderHoldsTheServerBackAndLeavingStopsIt) {
  constexpr int kParts = 1024;  // Each part is 1 MiB.
  std::atomic<int> written = 0;
  std::promise<void> stopped;
  const ScriptedStream server([&](int, ScriptedStream::Io& io) {
    v1::StreamRequest request;
    io.Read(&request);
    const auto reply = PartReply(request, Tensor::Zeros(DType::kU8, {1 << 20}), /*more=*/true);
    while (written < kParts && io.Write(reply)) ++written;
    stopped.set_value();
    return grpc::Status::OK;
  });
  const Client client(server.address(), {.timeout = 1h});
  {
    Parts parts = client.RunParts("voice", {});
    ASSERT_TRUE(parts.Next().ok());
    for (int before = -1; std::exchange(before, written) != written;)
      std::this_thread::sleep_for(100ms);
  }
  ASSERT_EQ(stopped.get_future().wait_for(60s), std::future_status::ready);
  EXPECT_LT(written, 64);
}

TEST(PartsTest, AWaitEndsWithACancellationOrTheDeadline) {
  std::promise<void> release;
  const std::shared_future<void> released = release.get_future();
  const ScriptedStream server([&](int, ScriptedStream::Io&) {
    released.wait();
    return grpc::Status::OK;
  });
  const Client client(server.address());
  Parts parts = client.RunParts("voice", {});
  std::promise<absl::Status> waited;
  std::promise<absl::Status> blocked;
  parts.Next([&](const absl::StatusOr<Part>& part) {
    blocked.set_value(parts.Next().status());
    waited.set_value(part.status());
  });
  EXPECT_TRUE(Fails(parts.Next(), StatusCode::kFailedPrecondition, "already been asked for"));
  parts.Cancel();
  EXPECT_TRUE(Fails(waited.get_future().get(), StatusCode::kCancelled, "by its caller"));
  EXPECT_TRUE(Fails(blocked.get_future().get(), StatusCode::kFailedPrecondition, "never return"));
  EXPECT_TRUE(Fails(client.WithTimeout(30ms).RunParts("voice", {}).Next(),
                    StatusCode::kDeadlineExceeded, "within 30 ms"));
  release.set_value();
}

TEST(PartsTest, ASharedStreamRefusesPartsAndSequences) {
  const ScriptedStream server([](int, ScriptedStream::Io&) { return grpc::Status::OK; });
  const Caller stream = Client(server.address()).OpenStream();
  EXPECT_INVALID(stream.Run("voice", {{}, {{"parts", true}}}), "RunParts");
  EXPECT_INVALID(stream.Run("mimi", {{}, {{"sequence_id", int64_t{4}}}}), "OpenSequence");
  EXPECT_EQ(server.streams(), 0);
}

TEST(PartsTest, OnlyPiecesOfOneTensorJoin) {
  std::vector<Part> parts(2);
  parts[0].outputs = {{"y", CountingRows(0, 3)}};
  parts[1].outputs = {{"y", Tensor::Zeros(DType::kI32, {3, 2})}};
  EXPECT_INVALID(JoinParts(parts), "cannot join a part of int32 [3, 2] to one of int32 [2, 3]");
}

}  // namespace
}  // namespace lanewise
