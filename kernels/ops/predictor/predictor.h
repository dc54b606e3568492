// A speech model's code predictor: from a hidden state and a frame's first code to its other codes.
//
// A small transformer runs over the frame. Its position 0 is the hidden state, and position p + 1
// is the embedding of code p. Head h reads position h + 1, and picks code h + 1. So a frame with H
// more codes takes H passes, of which the first computes two positions. A row's result is the same
// bits whatever other rows share its passes.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/graph/nodes/transformer.h"
#include "kernels/graph/stream.h"
#include "kernels/ops/heads/heads.h"
#include "kernels/runtime/scratch.h"

namespace lanewise {

inline constexpr int64_t kMaxPositions = 256;

// The layers that lie between a position's input and the heads.
struct PredictorLayers {
  TransformerShape shape;           // `shape.positions` is the number of codes in a frame.
  std::optional<Dense> projection;  // If present, inputs go through it before the layers.
  std::vector<TransformerLayer> layers;
  std::vector<float> final_norm;
  Isa isa = BestIsa();
};

// Fields without a comment mean what they do in HeadsInput.
struct FrameInput {
  TensorView x;           // f32, f16 or bf16 [B, D]
  TensorView first_code;  // [B]
  std::optional<TensorView> banned = std::nullopt;
  std::optional<int64_t> top_k = std::nullopt;  // Only for a draw.
  Sampling sampling = {};
  bool logits = false;
  // [B, H]: codes to feed back in place of the picked ones. -1 keeps the pick.
  std::optional<TensorView> forced = std::nullopt;
};

struct FrameOutput {
  Tensor codes;      // int32 [B, H]: the picks.
  Tensor embedding;  // f32 [B, D]: the sum of the frame's embeddings, the first code's added last.
  std::optional<Tensor> logits;  // f32 [B, H, V]
  // The seed that a draw used. With the same input, it gives the same codes again.
  std::optional<int64_t> seed;
};

// The state of one call between its passes. It borrows the tensors of its FrameInput.
class Frame {
 public:
  bool done() const { return passes_ == picks_.slots(); }

 private:
  friend class Predictor;

  Frame(const FrameInput& input, Scratch hidden, HeadsRequest picks,
        std::vector<graph::Stream> streams)
      : x_(input.x),
        first_code_(input.first_code),
        hidden_(std::move(hidden)),
        picks_(std::move(picks)),
        streams_(std::move(streams)) {}

  TensorView x_;
  TensorView first_code_;
  Scratch hidden_;  // Each row's input to the heads.
  HeadsRequest picks_;
  std::vector<graph::Stream> streams_;  // One for each row, which holds its KV cache.
  int64_t passes_ = 0;
};

// Immutable, so thread-safe.
class Predictor {
 public:
  // `heads` must have embedding tables. `first_table` is the embedding table of the first code.
  static absl::StatusOr<Predictor> Of(PredictorLayers layers, Heads heads, Embeddings first_table);

  // INVALID_ARGUMENT names the input at fault; RESOURCE_EXHAUSTED names the limit.
  absl::StatusOr<FrameOutput> Predict(const FrameInput& input, ThreadPool& pool,
                                      const Limits& limits = {}) const;

  // Begin, Advance and Finish do what Predict does, one pass at a time. Frames at different
  // positions can then share a pass, and with it the reading of the weights.
  absl::StatusOr<Frame> Begin(const FrameInput& input, const Limits& limits = {}) const;
  // Runs one pass for each frame. If it fails, no frame has changed.
  absl::StatusOr<HeadStats> Advance(absl::Span<Frame* const> frames, ThreadPool& pool,
                                    Supervisor* supervisor = nullptr) const;
  FrameOutput Finish(Frame& frame) const;

  const Heads& heads() const { return heads_; }
  int64_t input_width() const { return first_table_.shape().width; }
  DType precision() const { return precision_; }
  // The layers' multiply-adds for one position, and the size of their weights.
  int64_t position_work() const { return position_work_; }
  int64_t layer_bytes() const { return layer_bytes_; }
  int64_t bytes() const { return layer_bytes_ + heads_.bytes() + first_table_.bytes(); }

 private:
  // One row of a frame, during one pass.
  struct Entry {
    Frame* frame;
    int64_t row;
    graph::Stream::Draft draft = {};
  };

  Predictor(Heads heads, Embeddings first_table)
      : heads_(std::move(heads)), first_table_(std::move(first_table)) {}

  void WriteInputs(const Entry& entry, float* inputs) const;
  // Runs the entries through the layers, and leaves each one's result in its frame's `hidden_`.
  absl::Status RunLayers(absl::Span<Entry> entries, ThreadPool& pool, Supervisor* supervisor) const;

  Heads heads_;
  Embeddings first_table_;
  Isa isa_ = {};
  DType precision_ = {};
  std::unique_ptr<graph::Region> region_;  // Frames point to it, so it stays in one place.
  std::vector<graph::Progress> progress_;  // The region's progress after each pass.
  int64_t position_work_ = 0;
  int64_t layer_bytes_ = 0;
};

}  // namespace lanewise
