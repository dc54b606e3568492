// Streams of a region that holds attention and convolutions: cut anywhere, run together, and
// repeated after a failure. tests/e2e/test_codec.py has the reference for their values.
#include "kernels/graph/stream.h"

#include <deque>

#include "kernels/graph/nodes/layers.h"
#include "tests/support/reference.h"
#include "tests/support/testing.h"

namespace lanewise::graph {
namespace {

class StreamTest : public testing::Test {
 protected:
  static constexpr int64_t kWidth = 24;
  static constexpr int64_t kRows = 90;
  static constexpr int64_t kSamples = 3 * 5;  // The output values for each row of input.

  // One chunk of a stream. `x` is its rows of input, and Run fills in its output `y`.
  struct Feed {
    Stream& stream;
    absl::Span<const float> x;
    std::vector<float> y = {};
    Stream::Draft draft = {};
  };

  void SetUp() override {
    const int x = region_.AddInput();
    const int turns = region_.Add(RopeNode({100}, 6), {x}, "rope");
    int y = region_.Add(AttentionNode({2, 1, 6, 11}, 0, {}, {}), {x, turns}, "attention");
    y = region_.Add(ActivationNode(Activation::kTanh), {y}, "tanh");
    const std::vector<float> weight = random_.Gaussians(12 * 5 * 6);
    const auto conv = std::make_shared<Conv>(
        Conv::Pack({TensorView::Of<float>(weight, {12, 5, 6})},
                   {.stride = 3, .pad_end = 3, .transposed = true, .frame_rows = 1})
            .value());
    region_.Plan({region_.Add(ConvNode(conv, conv->shape().axis), {y}, "conv")});
  }

  Progress At(int64_t rows) const { return region_.ProgressAfter({{rows, kWidth}}, false).value(); }
  Stream NewStream() const { return {region_, 1, At(kRows)}; }

  // Runs the chunks together. A stream does not advance until the caller keeps its chunk's draft.
  void Run(std::deque<Feed>& feeds) {
    Workspace workspace(BestIsa(), pool_, limits_);
    std::vector<Chunk> chunks;
    const int output = region_.outputs()[0];
    for (auto& [stream, x, y, draft] : feeds) {
      const int64_t rows = std::ssize(x) / kWidth;
      y.resize(rows * kSamples);
      Chunk& chunk = chunks.emplace_back(
          stream.Next(At(stream.progress()[0].length + rows), false, workspace, draft).value());
      chunk.inputs.push_back(Port::Of(DType::kF32, x.data(), chunk.added(0), false));
      chunk.outputs.push_back(
          {output, Port::Of(DType::kF32, y.data(), chunk.added(output), false)});
    }
    ASSERT_TRUE(RunTogether(chunks, workspace).ok());
  }

  Random random_{90};
  Region region_;
  ThreadPool pool_{3};
  const Limits limits_ = {};
};

TEST_F(StreamTest, ChunksThatRunTogetherOrAreGivenUpDoNotChangeABit) {
  constexpr int kStreams = 4;
  std::vector<Stream> streams;
  std::vector<float> signals[kStreams];
  std::vector<float> joined[kStreams];
  for (std::vector<float>& signal : signals) {
    signal = random_.Gaussians(kRows * kWidth);
    streams.push_back(NewStream());
  }
  const std::vector<float> wrong = random_.Gaussians(kRows * kWidth);
  for (int pass = 0; pass < 60; ++pass) {
    const bool kept = pass % 3 != 1;
    std::deque<Feed> feeds;
    for (int i = 0; i < kStreams; ++i) {
      // Some of the discarded chunks have more rows than a KV cache can be wound back by.
      const int64_t rows = random_.Int(0, kept ? 9 : 2 * Node::kRepeatableRows);
      feeds.push_back(
          {streams[i], absl::MakeSpan(kept ? signals[i] : wrong)
                           .subspan(streams[i].progress()[0].length * kWidth, rows * kWidth)});
    }
    Run(feeds);
    for (int i = 0; kept && i < kStreams; ++i) {
      streams[i].Keep(std::move(feeds[i].draft));
      joined[i].insert(joined[i].end(), feeds[i].y.begin(), feeds[i].y.end());
    }
  }
  for (int i = 0; i < kStreams; ++i) {
    Stream alone = NewStream();
    std::deque<Feed> whole;
    whole.push_back({alone, signals[i]});
    Run(whole);
    EXPECT_EQ(BitsOf(joined[i]), BitsOf(whole[0].y));
  }
}

}  // namespace
}  // namespace lanewise::graph
