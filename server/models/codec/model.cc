#include "server/models/codec/model.h"

#include "kernels/graph/parts.h"
#include "kernels/runtime/slices.h"
#include "server/models/codec/builder.h"

namespace lanewise {
namespace {

constexpr char kCodecConfigKey[] = "codec.config";

ModelDescription Describe(const Codec& codec, const CodecSpec& spec) {
  const Codebooks& books = codec.codebooks();
  return {
      .op = "codec",
      .inputs = {{"codes", DType::kI64, {-1, books.least < books.count ? -1 : books.count, -1}}},
      .outputs = {{"y", DType::kF32, {-1, 1, -1}}},
      .parameters = {"parts", "sequence_id", "sequence_start", "sequence_end"},
      .weight_bytes = codec.bytes(),
      .properties = {{"model_type", ModelTypeOf(spec.family)},
                     {"sample_rate", absl::StrCat(spec.sample_rate)},
                     {"frame_samples", absl::StrCat(codec.frame_samples())},
                     {"codebooks", absl::StrCat(books.count)},
                     {"min_codebooks", absl::StrCat(books.least)},
                     {"codebook_size", absl::StrCat(books.size)}}};
}

class CodecModel : public Model {
 public:
  CodecModel(Codec codec, const CodecSpec& spec)
      : Model(Describe(codec, spec)),
        codec_(std::move(codec)),
        shared_work_(kMultiplyAddsPerByte * codec_.layer_bytes()) {}

  absl::StatusOr<std::unique_ptr<SequenceState>> StartSequence(
      const Call& call, const Engine& engine) const override {
    const TensorView codes = call.Input("codes").value();
    LANEWISE_RETURN_IF_ERROR(codec_.Check(codes, nullptr, engine.limits));
    auto sequence = std::make_unique<CodecSequence>();
    LANEWISE_ASSIGN_OR_RETURN(sequence->state,
                              codec_.NewState(codes, /*whole=*/false, engine.limits));
    sequence->bytes = sequence->state.bytes;
    return sequence;
  }

  absl::StatusOr<std::unique_ptr<Task>> Begin(const Call& call,
                                              const Engine& engine) const override {
    auto task = std::make_unique<CodecTask>();
    task->codes = call.Input("codes").value();
    if (call.sequence != nullptr) task->state = &static_cast<CodecSequence*>(call.sequence)->state;
    LANEWISE_RETURN_IF_ERROR(codec_.Check(task->codes, task->state, engine.limits));
    if (!call.parts) return task;
    LANEWISE_ASSIGN_OR_RETURN(task->own,
                              codec_.NewState(task->codes, /*whole=*/true, engine.limits));
    task->state = &task->own.value();
    task->held_bytes = task->state->bytes;
    return task;
  }

  absl::Status Advance(absl::Span<Task* const> tasks, const Engine& engine) const override {
    std::vector<Codec::Piece> pieces;
    for (Task* each : tasks) {
      const auto& task = static_cast<CodecTask&>(*each);
      const int64_t frames = task.codes.shape[2];
      const int64_t end = task.own && task.codes.shape[0] > 0
                              ? graph::EndOfPart(task.given, frames, codec_.frame_samples())
                              : frames;
      const bool is_chunk = task.state != nullptr && !task.own;
      pieces.push_back({task.codes, {task.given, end}, task.state, !is_chunk && end == frames});
    }
    LANEWISE_RETURN_IF_ERROR(codec_.Decode(absl::MakeSpan(pieces), engine.pool, engine.limits));
    for (size_t i = 0; i < tasks.size(); ++i) {
      auto& task = static_cast<CodecTask&>(*tasks[i]);
      task.given = pieces[i].frames.end;
      task.more = task.given < task.codes.shape[2];
      task.outputs.emplace().push_back({"y", std::move(pieces[i].samples)});
    }
    return absl::OkStatus();
  }

  int64_t Work(const Call& call) const override {
    return shared_work_ + graph::Bounded({FramesOf(call), codec_.frame_work()});
  }
  int64_t SharedWork() const override { return shared_work_; }
  std::optional<int64_t> Rows(const Call& call) const override {
    return call.parts ? std::nullopt : std::optional(FramesOf(call));
  }

 private:
  struct CodecSequence : SequenceState {
    Codec::State state;
  };
  struct CodecTask : Task {
    TensorView codes;
    Codec::State* state = nullptr;    // The sequence's state, or `own`, or null for a whole call.
    std::optional<Codec::State> own;  // For a call in parts.
    int64_t given = 0;                // How many frames have been decoded.
  };

  // The number of frames in all of the call's items together.
  static int64_t FramesOf(const Call& call) {
    const Shape shape = call.Input("codes").value().shape;
    return shape.size() == 3 ? SaturatingProduct({shape[0], shape[2]}) : 0;
  }

  Codec codec_;
  int64_t shared_work_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::CodecConfig& config,
                                                 TensorFinder& finder, const Engine& engine) {
  LANEWISE_ASSIGN_OR_RETURN(const Json json, finder.ReadConfig(kCodecConfigKey, config.config()));
  LANEWISE_ASSIGN_OR_RETURN(const CodecSpec spec, InContext(kCodecConfigKey, ReadCodecSpec(json)));
  finder.NoteMeaning(kCodecConfigKey, MeaningOf(spec));
  CodecBuilder builder(spec, finder, engine.isa);
  AddDecoder(spec, builder);
  LANEWISE_ASSIGN_OR_RETURN(Codec codec, builder.Build());
  return std::make_unique<CodecModel>(std::move(codec), spec);
}

absl::Status MakeSelfContained(v1::CodecConfig& config, TensorFinder& finder) {
  LANEWISE_ASSIGN_OR_RETURN(const Json json, finder.ReadConfig(kCodecConfigKey, config.config()));
  LANEWISE_ASSIGN_OR_RETURN(const CodecSpec spec, InContext(kCodecConfigKey, ReadCodecSpec(json)));
  config.set_config(json.dump());
  CodecBuilder builder(spec, finder, BestIsa());
  AddDecoder(spec, builder);
  return builder.search().status();
}

bool HoldsCodec(const Checkpoint& checkpoint) {
  return checkpoint.Has("decoder_transformer.layers.0.mlp.fc1.weight") ||
         checkpoint.Has("decoder.pre_transformer.norm.weight");
}

}  // namespace lanewise
