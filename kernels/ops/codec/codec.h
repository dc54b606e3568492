// A neural audio codec's decoder: from frames of codes to samples.
//
// Its layers are causal, so a frame's samples can be computed as soon as the frame has come. They
// are the same bits however the frames are cut into chunks, and whatever is decoded along with
// them. The layers are a region (kernels/graph/region.h), which server/models builds from a
// checkpoint.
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
  // A codec's limit on work is this many times that of other calls, because a minute of audio can
  // need more than the usual limit.
  static constexpr int64_t kWorkAllowance = 16;

  // What a batch of signals carries from one chunk to the next. The codec must outlive it.
  struct State {
    std::vector<graph::Stream> streams;  // One for each item of the batch.
    int64_t codebooks;
    int64_t bytes;  // The most memory that the state will ever hold.
  };

  // A request to decode some frames of a batch of signals.
  struct Piece {
    TensorView codes;  // Must have passed Check.
    Range frames;
    State* state = nullptr;  // Null for a whole signal.
    bool last = true;        // If no piece follows, the state need not be updated.
    Tensor samples = {};     // The result: f32 [B, 1, frames * frame_samples()].
  };

  // `layers` must be planned already, and must turn the codebooks' vectors into one channel of
  // samples.
  static absl::StatusOr<Codec> Of(Isa isa, Codebooks codebooks, graph::Region layers);

  // Checks the codes, and the cost of decoding them. With a state, they must have the same batch
  // size and number of codebooks as the codes that began it.
  absl::Status Check(const TensorView& codes, const State* state, const Limits& limits) const;

  // Makes the state for signals that start with `codes`, and checks its memory against the limits.
  // `whole` says that no more frames will come than `codes` has, which can make the state smaller.
  absl::StatusOr<State> NewState(const TensorView& codes, bool whole, const Limits& limits) const;

  // Decodes every piece or, if it fails, leaves every state as it was. Short pieces go through the
  // layers together, so that the weights are read once for them all.
  absl::Status Decode(absl::Span<Piece> pieces, ThreadPool& pool, const Limits& limits = {}) const;

  const Codebooks& codebooks() const { return codebooks_; }
  int64_t frame_samples() const { return frame_samples_; }
  int64_t frame_work() const { return frame_work_; }  // In multiply-adds.
  int64_t layer_bytes() const { return layers_->bytes(); }
  int64_t bytes() const { return layer_bytes() + codebooks_.rows.size(); }

 private:
  // One item of a piece's batch, while it is being decoded.
  struct Entry {
    Piece* piece;
    int64_t item;
    graph::Stream::Draft draft = {};
  };

  Codec(Isa isa, Codebooks codebooks, graph::Region layers)
      : isa_(isa),
        codebooks_(std::move(codebooks)),
        layers_(std::make_unique<graph::Region>(std::move(layers))) {}

  absl::StatusOr<graph::Progress> ProgressAt(int64_t frames) const;
  absl::Status RunEntries(absl::Span<Entry> entries, graph::Workspace& workspace) const;

  Isa isa_;
  Codebooks codebooks_;
  std::unique_ptr<graph::Region> layers_;  // States point to it, so it stays in one place.
  int64_t frame_samples_ = 0;
  int64_t frame_work_ = 0;
};

}  // namespace lanewise
