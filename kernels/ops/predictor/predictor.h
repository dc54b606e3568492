// A speech model's code predictor: from a hidden state and a frame's first code to its other codes.
//
// Position 0 is the hidden state, and position p + 1 the embedding of code p. Head h reads position
// h + 1, and picks code h + 1. So a frame with H more codes takes H passes, the first of two
// positions. A row's result is the same bits whatever shares its passes.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/ops/heads/heads.h"
#include "kernels/ops/predictor/transformer.h"
#include "kernels/runtime/scratch.h"

namespace lanewise {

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

  Frame(const FrameInput& input, Scratch memory, HeadsRequest picks)
      : x_(input.x),
        first_code_(input.first_code),
        memory_(std::move(memory)),
        picks_(std::move(picks)) {}

  TensorView x_;
  TensorView first_code_;
  Scratch memory_;  // Each row's input to the heads, and then each row's cache.
  HeadsRequest picks_;
  int64_t passes_ = 0;
};

// Immutable, so thread-safe.
class Predictor {
 public:
  // `heads` have embedding tables, and `first_table` is the first code's.
  static absl::StatusOr<Predictor> Of(Transformer transformer, Heads heads, Embeddings first_table);

  // INVALID_ARGUMENT names the input at fault; RESOURCE_EXHAUSTED names the limit.
  absl::StatusOr<FrameOutput> Predict(const FrameInput& input, ThreadPool& pool,
                                      const Limits& limits = {}) const;

  // The same in stages, so that frames can share passes, each at its own position.
  absl::StatusOr<Frame> Begin(const FrameInput& input, const Limits& limits = {}) const;
  // Takes each frame one pass on or, if it fails, none.
  absl::StatusOr<HeadStats> Advance(absl::Span<Frame* const> frames, ThreadPool& pool,
                                    Supervisor* supervisor = nullptr) const;
  FrameOutput Finish(Frame& frame) const;

  const Transformer& transformer() const { return transformer_; }
  const Heads& heads() const { return heads_; }
  int64_t bytes() const { return transformer_.bytes() + heads_.bytes() + first_table_.bytes(); }

 private:
  Predictor(Transformer transformer, Heads heads, Embeddings first_table)
      : transformer_(std::move(transformer)),
        heads_(std::move(heads)),
        first_table_(std::move(first_table)) {}

  // Writes the frame's inputs to its next pass, and gives their end.
  float* WriteInputs(const Frame& frame, float* inputs) const;

  Transformer transformer_;
  Heads heads_;
  Embeddings first_table_;
};

}  // namespace lanewise
