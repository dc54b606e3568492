#include "kernels/ops/codec/codec.h"

#include <algorithm>
#include <deque>

#include "kernels/base/status_macros.h"
#include "kernels/ops/attention/kernel_table.h"
#include "kernels/runtime/float_mode.h"

namespace lanewise {
namespace {

// After so many frames, every layer holds all the history that it ever will.
constexpr int64_t kSettledFrames = 2 * kMaxWindow;
// Entries are run together until they have this many frames in all.
constexpr int64_t kFramesTogether = 64;

Limits WithWorkAllowance(Limits limits) {
  limits.multiply_adds = SaturatingProduct({limits.multiply_adds, Codec::kWorkAllowance});
  return limits;
}

}  // namespace

absl::StatusOr<Codec> Codec::Of(Isa isa, Codebooks codebooks, graph::Region layers) {
  LANEWISE_RETURN_IF_ERROR(CheckSupported(isa));
  Codec codec(isa, std::move(codebooks), std::move(layers));
  const graph::Region& region = *codec.layers_;
  const int output = region.outputs()[0];
  LANEWISE_ASSIGN_OR_RETURN(const graph::Progress first, codec.ProgressAt(1));
  LANEWISE_ASSIGN_OR_RETURN(const graph::Progress before, codec.ProgressAt(kSettledFrames));
  LANEWISE_ASSIGN_OR_RETURN(const graph::Progress after, codec.ProgressAt(kSettledFrames + 1));
  codec.frame_samples_ = first[output].length;
  if (!region.streams() || first[output].width != 1 || codec.frame_samples_ == 0 ||
      before[output].length != kSettledFrames * codec.frame_samples_)
    return Invalid("the layers do not give one channel, with all of each frame's samples at once");

  ThreadPool alone(1);
  const Limits limits;
  const graph::Workspace workspace(isa, alone, limits);
  codec.frame_work_ = CostOf({region, 1, before, after}, workspace).multiply_adds;
  return codec;
}

absl::StatusOr<graph::Progress> Codec::ProgressAt(int64_t frames) const {
  return layers_->ProgressAfter({{frames, 2 * codebooks_.width}}, /*ended=*/false);
}

absl::Status Codec::Check(const TensorView& codes, const State* state, const Limits& limits) const {
  LANEWISE_RETURN_IF_ERROR(InContext("codes", codebooks_.Check(codes)));
  const Shape& shape = codes.shape;
  if (state != nullptr &&
      (shape[0] != std::ssize(state->streams) || shape[1] != state->codebooks)) {
    return Invalid("codes: got shape ", ShapeString(shape), ", expected [", state->streams.size(),
                   ", ", state->codebooks, ", frames], as at the start of the sequence");
  }
  LANEWISE_RETURN_IF_ERROR(
      InContext("codes", ByteSize(DType::kF32, {shape[0], shape[2], frame_samples_}).status()));
  return WithWorkAllowance(limits).Check(
      {.multiply_adds = SaturatingProduct({shape[0], shape[2], frame_work_})});
}

absl::StatusOr<Codec::State> Codec::NewState(const TensorView& codes, bool whole,
                                             const Limits& limits) const {
  LANEWISE_ASSIGN_OR_RETURN(
      const graph::Progress most,
      ProgressAt(whole ? std::min(codes.shape[2], kSettledFrames) : kSettledFrames));
  const int64_t each = graph::Stream(*layers_, 1, most).BytesAt(most);
  State state = {.codebooks = codes.shape[1], .bytes = graph::Bounded({codes.shape[0], each})};
  LANEWISE_RETURN_IF_ERROR(limits.Check({.scratch_bytes = state.bytes}));
  while (std::ssize(state.streams) < codes.shape[0]) state.streams.emplace_back(*layers_, 1, most);
  return state;
}

absl::Status Codec::RunEntries(absl::Span<Entry> entries, graph::Workspace& workspace) const {
  const int input = layers_->inputs()[0];
  const int output = layers_->outputs()[0];
  std::vector<graph::Workspace::Buffer> vectors;
  std::vector<graph::Chunk> chunks;
  std::deque<graph::Stream> wholes;
  for (Entry& entry : entries) {
    Piece& piece = *entry.piece;
    const graph::Stream* stream =
        piece.state != nullptr ? &piece.state->streams[entry.item] : nullptr;
    const int64_t before = stream != nullptr ? stream->progress()[input].length : 0;
    LANEWISE_ASSIGN_OR_RETURN(graph::Progress after, ProgressAt(before + piece.frames.size()));
    if (stream == nullptr) stream = &wholes.emplace_back(*layers_, 1, after);
    LANEWISE_ASSIGN_OR_RETURN(graph::Chunk chunk,
                              stream->Next(std::move(after), piece.last, workspace, entry.draft));

    const graph::Size size = chunk.added(input);
    LANEWISE_ASSIGN_OR_RETURN(
        vectors.emplace_back(),
        workspace.Take(graph::Bounded({size.length, size.width, sizeof(float)})));
    codebooks_.Sum(piece.codes, entry.item, piece.frames, vectors.back().floats());
    chunk.inputs.push_back(
        graph::Port::Of(DType::kF32, vectors.back().data(), size, /*channels_first=*/false));
    const float* const samples =
        &piece.samples.values<float>()[entry.item * piece.samples.shape[2]];
    chunk.outputs.push_back({output, graph::Port::Of(DType::kF32, samples, chunk.added(output),
                                                     /*channels_first=*/false)});
    chunks.push_back(std::move(chunk));
  }
  return RunTogether(chunks, workspace);
}

absl::Status Codec::Decode(absl::Span<Piece> pieces, ThreadPool& pool, const Limits& limits) const {
  const ScopedIeeeMode mode;
  int64_t frames = 0;
  for (const Piece& piece : pieces)
    frames += graph::Bounded({piece.codes.shape[0], piece.frames.size()});
  const Limits allowed = WithWorkAllowance(limits);
  graph::Workspace workspace(isa_, pool, allowed, graph::Bounded({frames, frame_work_}));
  LANEWISE_RETURN_IF_ERROR(
      workspace.Plan({.output_bytes = graph::Bounded({frames, frame_samples_, sizeof(float)})}));

  std::vector<Entry> waiting;
  int64_t waiting_frames = 0;
  std::vector<Entry> finished;  // Only those that have a state.
  const auto run_waiting = [&] {
    LANEWISE_RETURN_IF_ERROR(RunEntries(absl::MakeSpan(waiting), workspace));
    for (Entry& entry : std::exchange(waiting, {})) {
      if (entry.piece->state != nullptr) {
        finished.push_back(std::move(entry));
      } else {
        LANEWISE_RETURN_IF_ERROR(workspace.Hold(-entry.draft.bytes()));
      }
    }
    waiting_frames = 0;
    return absl::OkStatus();
  };
  for (Piece& piece : pieces) {
    const int64_t batch = piece.codes.shape[0];
    const int64_t length = piece.frames.size();
    piece.samples = Tensor::Unfilled(DType::kF32, {batch, 1, length * frame_samples_});
    for (int64_t item = 0; length > 0 && item < batch; ++item) {
      if (waiting_frames + length > kFramesTogether) LANEWISE_RETURN_IF_ERROR(run_waiting());
      waiting.push_back({&piece, item});
      waiting_frames += length;
    }
  }
  LANEWISE_RETURN_IF_ERROR(run_waiting());
  for (Entry& entry : finished)
    entry.piece->state->streams[entry.item].Keep(std::move(entry.draft));
  return absl::OkStatus();
}

}  // namespace lanewise
