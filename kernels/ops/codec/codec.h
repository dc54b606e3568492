// A neural audio codec's decoder: from frames of codes to samples.
//
// Its layers are causal, so a frame's samples are all there as soon as the frame is. They are the
// same bits however the frames are cut into chunks, and whatever shares a pass with them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/graph/stream.h"
#include "kernels/ops/codec/codebooks.h"

namespace lanewise {

// Immutable, so thread-safe.
class Codec {
 public:
  // Its calls may do this many times the work that other calls may. A minute of audio can need more
  // than those are allowed.
  static constexpr int64_t kWorkAllowance = 16;

  // What a batch of signals carries from one chunk to the next. The codec must outlive it.
  struct State {
    std::vector<graph::Stream> streams;  // By item.
    int64_t codebooks;
    int64_t bytes;  // The most that it ever holds.
  };

  // Some frames of a batch of signals.
  struct Piece {
    TensorView codes;  // They have passed Check.
    Range frames;
    State* state = nullptr;  // Null for a whole signal.
    bool last = true;        // No piece follows, so the state need not be kept.
    Tensor samples = {};     // The result: f32 [B, 1, frames * frame_samples()].
  };

  // `layers` is planned. It takes the codebooks' vectors to one channel.
  static absl::StatusOr<Codec> Of(Isa isa, Codebooks codebooks, graph::Region layers);

  // Checks the codes, and their cost. Given a state, they must be like its earlier ones.
  absl::Status Check(const TensorView& codes, const State* state, const Limits& limits) const;

  // For signals that start with `codes`, or with `whole`, that are no longer than those. Its memory
  // is checked against the limits.
  absl::StatusOr<State> NewState(const TensorView& codes, bool whole, const Limits& limits) const;

  // Decodes every piece or, if it fails, leaves every state as it was. Short pieces share each
  // reading of the weights.
  absl::Status Decode(absl::Span<Piece> pieces, ThreadPool& pool, const Limits& limits = {}) const;

  const Codebooks& codebooks() const { return codebooks_; }
  int64_t frame_samples() const { return frame_samples_; }
  int64_t frame_work() const { return frame_work_; }  // In multiply-adds.
  int64_t layer_bytes() const { return layers_->bytes(); }
  int64_t bytes() const { return layer_bytes() + codebooks_.rows.size(); }

 private:
  // One item of a piece.
  struct Lane {
    Piece* piece;
    int64_t item;
    graph::Stream::Draft draft = {};
  };

  Codec(Isa isa, Codebooks codebooks, graph::Region layers)
      : isa_(isa),
        codebooks_(std::move(codebooks)),
        layers_(std::make_unique<graph::Region>(std::move(layers))) {}

  absl::StatusOr<graph::Progress> ProgressAt(int64_t frames) const;
  absl::Status RunLanes(absl::Span<Lane> lanes, graph::Workspace& workspace) const;

  Isa isa_;
  Codebooks codebooks_;
  std::unique_ptr<graph::Region> layers_;  // States point to it, so it stays in one place.
  int64_t frame_samples_ = 0;
  int64_t frame_work_ = 0;
};

}  // namespace lanewise
