#include "server/models/predictor/model.h"

#include "kernels/base/status_macros.h"
#include "kernels/runtime/slices.h"
#include "server/models/layers/dense_model.h"
#include "server/models/layers/picking.h"
#include "server/models/load/config_section.h"
#include "server/models/predictor/tensors.h"

namespace lanewise {
namespace {

struct Configs {
  Json model;
  std::optional<Json> generation;
  PredictorSpec spec;
  SamplingDefaults sampling;
};

absl::StatusOr<Configs> ReadConfigs(const v1::PredictorConfig& config, TensorFinder& finder) {
  const std::string key = "predictor.config";
  const std::string generation_key = "predictor.generation_config";
  Configs configs;
  LANEWISE_ASSIGN_OR_RETURN(configs.model, finder.ReadConfig(key, config.config()));
  LANEWISE_ASSIGN_OR_RETURN(configs.spec, InContext(key, ReadPredictorSpec(configs.model)));
  LANEWISE_ASSIGN_OR_RETURN(
      configs.generation,
      finder.ReadJson(generation_key, config.generation_config(), "generation_config.json"));
  if (!configs.generation && finder.is_upload()) {
    return Invalid(generation_key,
                   ": missing; an upload needs the text of the checkpoint's "
                   "generation_config.json, or {} for the defaults of the model's own code");
  }
  LANEWISE_ASSIGN_OR_RETURN(
      configs.sampling,
      InContext(generation_key, ReadSamplingDefaults(configs.generation, configs.spec.family)));
  finder.NoteMeaning(key, MeaningOf(configs.spec.shape));
  finder.NoteMeaning(generation_key, MeaningOf(configs.sampling));
  return configs;
}

ModelDescription Describe(const Predictor& predictor, const Configs& configs) {
  const int64_t width = configs.spec.input_width;
  const HeadShape& heads = predictor.heads().shape();
  const SamplingDefaults& sampling = configs.sampling;
  return {.op = "predictor",
          .inputs = {{"x", DType::kF32, {-1, width}},
                     {"first_code", DType::kI32, {-1}},
                     {"banned", DType::kI32, {-1}, /*optional=*/true},
                     {"counter", DType::kI64, {-1}, /*optional=*/true},
                     {"forced", DType::kI32, {-1, heads.heads}, /*optional=*/true}},
          .outputs = {{"codes", DType::kI32, {-1, heads.heads}},
                      {"embedding", DType::kF32, {-1, width}},
                      {"logits", DType::kF32, {-1, heads.heads, heads.vocab}, /*optional=*/true}},
          .parameters = {"temperature", "top_k", "top_p", "seed", "logits"},
          .weight_bytes = predictor.bytes(),
          .properties = {{"model_type", ModelTypeOf(configs.spec.family)},
                         {"heads", absl::StrCat(heads.heads)},
                         {"vocab", absl::StrCat(heads.vocab)},
                         {"first_vocab", absl::StrCat(configs.spec.first_vocab)},
                         {"width", absl::StrCat(width)},
                         {"layers", absl::StrCat(configs.spec.layers)},
                         {"weight_dtype", DTypeName(predictor.precision())},
                         {"temperature", absl::StrCat(sampling.samples ? sampling.temperature : 0)},
                         {"top_k", absl::StrCat(sampling.top_k)},
                         {"top_p", absl::StrCat(sampling.top_p)}}};
}

class PredictorModel : public Model {
 public:
  PredictorModel(Predictor predictor, const Configs& configs)
      : Model(Describe(predictor, configs)),
        predictor_(std::move(predictor)),
        defaults_(configs.sampling) {}

  absl::StatusOr<std::unique_ptr<Task>> Begin(const Call& call,
                                              const Engine& engine) const override {
    FrameInput input = {.first_code = call.Input("first_code").value()};
    LANEWISE_RETURN_IF_ERROR(ReadPicking(call, input));
    Sampling& sampling = input.sampling;
    const bool samples = defaults_.samples || input.top_k || sampling.top_p;
    sampling.temperature = sampling.temperature.value_or(samples ? defaults_.temperature : 0);
    sampling.top_p = sampling.top_p.value_or(defaults_.top_p);
    if (!sampling.seed) sampling.seed = call.default_seed;
    input.top_k = input.top_k.value_or(defaults_.top_k);
    LANEWISE_ASSIGN_OR_RETURN(Frame frame, predictor_.Begin(input, engine.limits));
    return std::make_unique<FrameTask>(std::move(frame));
  }

  absl::Status Advance(absl::Span<Task* const> tasks, const Engine& engine) const override {
    std::vector<Frame*> frames;
    for (Task* task : tasks) frames.push_back(&static_cast<FrameTask*>(task)->frame);
    LANEWISE_ASSIGN_OR_RETURN(const HeadStats stats,
                              predictor_.Advance(frames, engine.pool, engine.limits.supervisor));
    totals_.Add(stats);
    for (size_t i = 0; i < tasks.size(); ++i) {
      if (!frames[i]->done()) continue;
      FrameOutput output = predictor_.Finish(*frames[i]);
      tasks[i]->seed = output.seed;
      std::vector<NamedTensor>& outputs = tasks[i]->outputs.emplace();
      outputs.push_back({"codes", std::move(output.codes)});
      outputs.push_back({"embedding", std::move(output.embedding)});
      if (output.logits) outputs.push_back({"logits", *std::move(output.logits)});
    }
    return absl::OkStatus();
  }

  // The work of one pass, since a call gives up its thread after each.
  int64_t Work(const Call& call) const override {
    const int64_t rows = call.Input("x").value().elements() / predictor_.input_width();
    return SharedWork() + graph::Bounded({rows, predictor_.position_work()});
  }
  int64_t SharedWork() const override { return kMultiplyAddsPerByte * predictor_.layer_bytes(); }
  std::optional<int64_t> Rows(const Call& call) const override { return RowsOfX(call); }
  std::optional<HeadStats> screening() const override { return totals_.Get(); }

 private:
  struct FrameTask : Task {
    explicit FrameTask(Frame frame) : frame(std::move(frame)) {}
    Frame frame;
  };

  Predictor predictor_;
  SamplingDefaults defaults_;
  mutable ScreeningTotals totals_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::PredictorConfig& config,
                                                 TensorFinder& finder, const Engine& engine) {
  LANEWISE_ASSIGN_OR_RETURN(const auto precision,
                            InContext("predictor.precision", PrecisionNamed(config.precision())));
  LANEWISE_ASSIGN_OR_RETURN(const Configs configs, ReadConfigs(config, finder));
  LANEWISE_ASSIGN_OR_RETURN(const auto tensors, PredictorTensors::Find(configs.spec, finder));
  LANEWISE_ASSIGN_OR_RETURN(
      Predictor predictor,
      InContext("predictor", PackPredictor(configs.spec, tensors, precision, engine)));
  return std::make_unique<PredictorModel>(std::move(predictor), configs);
}

absl::Status MakeSelfContained(v1::PredictorConfig& config, TensorFinder& finder) {
  LANEWISE_ASSIGN_OR_RETURN(const Configs configs, ReadConfigs(config, finder));
  config.set_config(configs.model.dump());
  config.set_generation_config(
      configs.generation.value_or(PublishedGenerationConfig(configs.spec.family)).dump());
  return PredictorTensors::Find(configs.spec, finder).status();
}

std::optional<PredictorFamily> PredictorIn(const Checkpoint& checkpoint) {
  if (checkpoint.Has("talker.code_predictor.model.norm.weight")) return PredictorFamily::kQwen3Tts;
  if (checkpoint.Has("depth_decoder.model.norm.weight")) return PredictorFamily::kCsm;
  return std::nullopt;
}

}  // namespace lanewise
