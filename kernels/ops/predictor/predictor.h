// A speech model's code predictor: from a hidden state and a frame's first code to its other codes.
//
// Position 0 is the hidden state, and position p + 1 the embedding of code p. Head h reads position
// h + 1, and picks code h + 1. So a frame with H more codes takes H passes, the first of two
// positions. A row's result is the same bits whatever shares its passes.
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

// What takes a position's input to the heads.
struct PredictorLayers {
  TransformerShape shape;           // Its positions are the codes of a frame.
  std::optional<Dense> projection;  // Inputs first go through it.
  std::vector<TransformerLayer> layers;
  std::vector<float> final_norm;
  Isa isa = BestIsa();
};

// What is not described here is as in HeadsInput.
struct FrameInput {
  TensorView x;           // f32, f16 or bf16 [B, D]
  TensorView first_code;  // [B]
  std::optional<TensorView> banned = std::nullopt;
  std::optional<int64_t> top_k = std::nullopt;  // Only for a draw.
  Sampling sampling = {};
  bool logits = false;
  std::optional<TensorView> forced = std::nullopt;  // [B, H]: codes to go on from instead, or -1.
};

struct FrameOutput {
  Tensor codes;                  // int32 [B, H]: the picks.
  Tensor embedding;              // f32 [B, D]: the sum over the frame, the first code last.
  std::optional<Tensor> logits;  // f32 [B, H, V]
  std::optional<int64_t> seed;   // Of a draw. Given with the same input, it repeats the codes.
};

// One call, between its passes. It borrows its input's tensors.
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
  std::vector<graph::Stream> streams_;  // By row.
  int64_t passes_ = 0;
};

// Immutable, so thread-safe.
class Predictor {
 public:
  // `heads` have embedding tables, and `first_table` is the first code's.
  static absl::StatusOr<Predictor> Of(PredictorLayers layers, Heads heads, Embeddings first_table);

  // INVALID_ARGUMENT names the input at fault; RESOURCE_EXHAUSTED names the limit.
  absl::StatusOr<FrameOutput> Predict(const FrameInput& input, ThreadPool& pool,
                                      const Limits& limits = {}) const;

  // The same in stages, so that frames can share passes, each at its own position.
  absl::StatusOr<Frame> Begin(const FrameInput& input, const Limits& limits = {}) const;
  // Takes each frame one pass on or, if it fails, none.
  absl::StatusOr<HeadStats> Advance(absl::Span<Frame* const> frames, ThreadPool& pool,
                                    Supervisor* supervisor = nullptr) const;
  FrameOutput Finish(Frame& frame) const;

  const Heads& heads() const { return heads_; }
  int64_t input_width() const { return first_table_.shape().width; }
  DType precision() const { return precision_; }
  // Of the layers: their multiply-adds at one position, and their weights.
  int64_t position_work() const { return position_work_; }
  int64_t layer_bytes() const { return layer_bytes_; }
  int64_t bytes() const { return layer_bytes_ + heads_.bytes() + first_table_.bytes(); }

 private:
  // One row of a frame, in one pass.
  struct Lane {
    Frame* frame;
    int64_t row;
    graph::Stream::Draft draft = {};
  };

  Predictor(Heads heads, Embeddings first_table)
      : heads_(std::move(heads)), first_table_(std::move(first_table)) {}

  void WriteInputs(const Lane& lane, float* inputs) const;
  // Takes the lanes through the layers, as far as their frames' inputs to the heads.
  absl::Status RunLayers(absl::Span<Lane> lanes, ThreadPool& pool, Supervisor* supervisor) const;

  Heads heads_;
  Embeddings first_table_;
  Isa isa_ = {};
  DType precision_ = {};
  std::unique_ptr<graph::Region> region_;  // Frames point to it, so it stays in one place.
  std::vector<graph::Progress> progress_;  // After each pass.
  int64_t position_work_ = 0;
  int64_t layer_bytes_ = 0;
};

}  // namespace lanewise
