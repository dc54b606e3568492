// Sequences: their order, and what a refusal, a loss or a timeout does to the chunks after it.
#include <future>

#include "client/client.h"
#include "proto/wire.h"
#include "tests/client/scripted_stream.h"
#include "tests/support/testing.h"

namespace lanewise {
namespace {

using namespace std::chrono_literals;
using absl::StatusCode;

constexpr int32_t kRefusedCode = -1;
constexpr int32_t kFatalCode = -2;
constexpr int32_t kIgnoredCode = -3;

// A fake codec that answers each chunk with the sum of the sequence's codes so far.
grpc::Status SummingCodec(int /*number*/, ScriptedStream::Io& io) {
  std::optional<int32_t> sum;
  for (v1::StreamRequest request; io.Read(&request);) {
    const auto& parameters = request.run().parameters();
    const int64_t code = IntegerAt(ViewOf(request.run().inputs(0).tensor()).value(), 0);
    if (code == kFatalCode) return {grpc::CANCELLED, "the replica is gone"};
    if (code == kIgnoredCode) continue;
    if (code == kRefusedCode || parameters.at("sequence_start").bool_value() == sum.has_value()) {
      io.Write(ScriptedStream::Refusal(request, grpc::INVALID_ARGUMENT));
      continue;
    }
    sum = sum.value_or(0) + code;
    v1::StreamResponse response;
    response.set_id(request.id());
    response.mutable_run()->set_fingerprint(request.run().fingerprint());
    CopyToWire(TensorView::Of<int32_t>({*sum}, {1}),
               *response.mutable_run()->add_outputs()->mutable_tensor());
    if (parameters.at("sequence_end").bool_value()) sum.reset();
    io.Write(response);
  }
  return grpc::Status::OK;
}

absl::StatusOr<Part> FeedCode(const Sequence& sequence, int32_t code, bool last = false) {
  return sequence.Feed({TensorView::Of<int32_t>({code}, {1, 1, 1}), last});
}

// Feeds all the codes without waiting for replies, and returns each reply's sum, or 0 for a chunk
// that fails.
std::vector<int32_t> PipelinedSums(const Sequence& sequence, const std::vector<int32_t>& codes) {
  std::vector<int32_t> sums;
  std::promise<void> all;
  for (const int32_t code : codes) {
    sequence.Feed({TensorView::Of<int32_t>({code}, {1, 1, 1})},
                  [&](const absl::StatusOr<Part>& part) {
                    sums.push_back(part.ok() ? part->piece().values<int32_t>()[0] : 0);
                    if (sums.size() == codes.size()) all.set_value();
                  });
  }
  all.get_future().wait();
  return sums;
}

TEST(SequenceTest, KeepsItsStreamAndItsOrderAndSurvivesRefusals) {
  const ScriptedStream server(SummingCodec);
  const Client client(server.address(), {.stream_renewal = 0ms});
  const Sequence sequence = client.OpenSequence("mimi", "abc");
  EXPECT_THAT(PipelinedSums(sequence, {kRefusedCode, 1, 10, kRefusedCode, 100}),
              testing::ElementsAre(0, 1, 11, 0, 111));
  // This is more chunks than a stream will send ahead of their answers.
  EXPECT_EQ(PipelinedSums(sequence, std::vector<int32_t>(200, 1)).back(), 311);
  const Part end = FeedCode(sequence, 1000, /*last=*/true).value();
  EXPECT_EQ(end.piece().values<int32_t>()[0], 1311);
  EXPECT_TRUE(end.last);
  EXPECT_EQ(end.fingerprint, "abc");
  EXPECT_INVALID(FeedCode(sequence, 1), "refused");
  EXPECT_EQ(server.streams(), 1);
}

TEST(SequenceTest, ALostStreamFailsEveryLaterChunkAndSendsNoneAgain) {
  const ScriptedStream server(SummingCodec);
  const Client client(server.address());
  const Sequence sequence = client.OpenSequence("mimi");
  EXPECT_THAT(PipelinedSums(sequence, {1, kFatalCode, 1}), testing::ElementsAre(1, 0, 0));
  EXPECT_TRUE(Fails(FeedCode(sequence, 1), StatusCode::kUnavailable,
                    "the replica is gone; the sequence cannot go on"));
  EXPECT_EQ(server.streams(), 1);
}

TEST(SequenceTest, AStartThatLosesItsReplicaIsTriedAgain) {
  const ScriptedStream server([](int number, ScriptedStream::Io& io) {
    return number == 0 ? grpc::Status(grpc::UNAVAILABLE, "lost") : SummingCodec(number, io);
  });
  EXPECT_THAT(PipelinedSums(Client(server.address()).OpenSequence("mimi"), {1, 10}),
              testing::ElementsAre(1, 11));
  EXPECT_EQ(server.streams(), 2);
}

// A chunk that timed out may or may not have run, so the audio after it could have a gap.
TEST(SequenceTest, AChunkThatTimesOutEndsIt) {
  const ScriptedStream server(SummingCodec);
  const Sequence sequence = Client(server.address(), {.timeout = 100ms}).OpenSequence("mimi");
  EXPECT_TRUE(Fails(FeedCode(sequence, kIgnoredCode), StatusCode::kDeadlineExceeded, "100 ms"));
  EXPECT_TRUE(Fails(FeedCode(sequence, 1), StatusCode::kDeadlineExceeded, "cannot go on"));
}

TEST(SequenceTest, DroppingItEndsItsStream) {
  std::promise<void> ended;
  const ScriptedStream server([&](int number, ScriptedStream::Io& io) {
    grpc::Status status = SummingCodec(number, io);
    ended.set_value();
    return status;
  });
  const Client client(server.address());
  EXPECT_TRUE(FeedCode(client.OpenSequence("mimi"), 1).ok());
  EXPECT_EQ(ended.get_future().wait_for(60s), std::future_status::ready);
}

}  // namespace
}  // namespace lanewise
