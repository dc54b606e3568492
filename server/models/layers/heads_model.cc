#include "server/models/layers/heads_model.h"

#include "kernels/base/floats.h"
#include "kernels/base/quote.h"
#include "kernels/base/sizes.h"
#include "kernels/base/status_macros.h"
#include "kernels/ops/shared/operands.h"
#include "server/models/layers/picking.h"

namespace lanewise {
namespace {

ModelDescription Describe(const Heads& heads) {
  const HeadShape& shape = heads.shape();
  ModelDescription description = {
      .op = "heads",
      .inputs = {{"x", DType::kF32, {-1, shape.width}},
                 {"heads", DType::kI32, {-1}, /*optional=*/true},
                 {"banned", DType::kI32, {-1}, /*optional=*/true},
                 {"counter", DType::kI64, {-1}, /*optional=*/true},
                 {"history", DType::kI32, {-1, -1}, /*optional=*/true},
                 {"forced", DType::kI32, {-1, shape.heads}, /*optional=*/true}},
      .outputs = {{"index", DType::kI32, {-1, shape.heads}},
                  {"score", DType::kF32, {-1, shape.heads}},
                  {"logits", DType::kF32, {-1, shape.heads, shape.vocab}, /*optional=*/true}},
      .parameters = {"top_k", "temperature", "top_p", "seed", "repetition_penalty", "logits",
                     "embed"},
      .weight_bytes = heads.bytes(),
      .properties = {{"heads", absl::StrCat(shape.heads)},
                     {"vocab", absl::StrCat(shape.vocab)},
                     {"width", absl::StrCat(shape.width)},
                     {"weight_dtype", DTypeName(heads.dtype())},
                     {"screen", heads.screened() ? "true" : "false"}},
      .backend = BackendName(heads.on_device())};
  if (const Embeddings* tables = heads.tables()) {
    description.outputs.push_back(
        {"embedding", DType::kF32, {-1, shape.heads, tables->shape().width}, /*optional=*/true});
  }
  return description;
}

absl::StatusOr<HeadsInput> InputOf(const Call& call) {
  HeadsInput input = {.heads = call.Input("heads"), .history = call.Input("history")};
  LANEWISE_RETURN_IF_ERROR(ReadPicking(call, input));
  if (input.sampling.draws() && !input.sampling.seed) input.sampling.seed = call.default_seed;
  LANEWISE_ASSIGN_OR_RETURN(input.repetition_penalty, call.NumberParameter("repetition_penalty"));
  LANEWISE_ASSIGN_OR_RETURN(const auto embed, call.StringParameter("embed"));
  if (!embed) return input;
  LANEWISE_ASSIGN_OR_RETURN(const int choice,
                            InContext("embed", ChoiceNamed(*embed, {"rows", "sum"})));
  input.embed = choice == 0 ? Embed::kRows : Embed::kSum;
  return input;
}

std::vector<NamedTensor> Named(HeadsOutput output) {
  std::vector<NamedTensor> outputs(2);
  outputs[0] = {"index", std::move(output.index)};
  outputs[1] = {"score", std::move(output.score)};
  if (output.logits) outputs.push_back({"logits", *std::move(output.logits)});
  if (output.embedding) outputs.push_back({"embedding", *std::move(output.embedding)});
  return outputs;
}

// Every call takes one pass.
class HeadsModel : public Model {
 public:
  explicit HeadsModel(Heads heads) : Model(Describe(heads)), heads_(std::move(heads)) {}

  absl::StatusOr<std::unique_ptr<Task>> Begin(const Call& call,
                                              const Engine& engine) const override {
    LANEWISE_ASSIGN_OR_RETURN(const HeadsInput input, InputOf(call));
    auto task = std::make_unique<HeadsTask>();
    LANEWISE_ASSIGN_OR_RETURN(task->request, heads_.Check(input));
    LANEWISE_RETURN_IF_ERROR(engine.limits.Check(heads_.CostOf(task->request)));
    // The search would find a NaN or an infinity too, but only after the whole batch had paid for a
    // pass.
    LANEWISE_RETURN_IF_ERROR(InContext("x", CheckFinite(input.x)));
    heads_.Allocate(task->request);
    return task;
  }

  absl::Status Advance(absl::Span<Task* const> tasks, const Engine& engine) const override {
    std::vector<HeadSlot> slots;
    for (Task* task : tasks) AddSlots(RequestOf(task), slots);
    LANEWISE_ASSIGN_OR_RETURN(const HeadStats stats, heads_.Search(std::move(slots), engine.pool,
                                                                   engine.limits.supervisor));
    totals_.Add(stats);
    for (Task* task : tasks) {
      HeadsOutput output = heads_.Finish(RequestOf(task));
      task->seed = output.seed;
      task->outputs = Named(std::move(output));
    }
    return absl::OkStatus();
  }

  int64_t Work(const Call& call) const override {
    const TensorView x = call.Input("x").value();
    const auto chosen = call.Input("heads");
    const int64_t shared_by = x.shape.size() == 3 ? 1
                              : chosen            ? chosen->elements()
                                                  : heads_.shape().heads;
    return SaturatingProduct({x.elements(), shared_by, heads_.shape().vocab});
  }
  // A call that lists the same heads many times is slow although it has few rows. It runs alone, so
  // that it holds up no batch.
  std::optional<int64_t> Rows(const Call& call) const override {
    constexpr int64_t kMostRepeats = 32;
    const auto chosen = call.Input("heads");
    if (chosen && chosen->elements() > heads_.shape().heads + kMostRepeats) return std::nullopt;
    return RowsOfX(call);
  }
  std::optional<HeadStats> screening() const override { return totals_.Get(); }

 private:
  struct HeadsTask : Task {
    HeadsRequest request;
  };
  static HeadsRequest& RequestOf(Task* task) { return static_cast<HeadsTask*>(task)->request; }

  Heads heads_;
  mutable ScreeningTotals totals_;
};

absl::StatusOr<std::optional<Embeddings>> LoadTables(const v1::HeadsConfig& config,
                                                     const std::string& key, TensorFinder& finder,
                                                     const HeadShape& shape, Isa isa) {
  const auto first =
      config.has_first_table() ? std::optional<int64_t>(config.first_table()) : std::nullopt;
  if (config.embedding().empty() && !first) return std::nullopt;
  LANEWISE_ASSIGN_OR_RETURN(const auto tensors, finder.Find(key, config.embedding()));
  const std::string context = finder.Context(key, config.embedding());
  LANEWISE_ASSIGN_OR_RETURN(HeadWeights tables,
                            InContext(context, ReadTables(tensors, shape, first)));
  return InContext(context, Embeddings::Of(std::move(tables), isa));
}

}  // namespace

absl::StatusOr<Heads> LoadHeads(const v1::HeadsConfig& config, const std::string& key,
                                TensorFinder& finder, const Engine& engine) {
  LANEWISE_ASSIGN_OR_RETURN(const auto tensors,
                            finder.FindWeight(key + ".weight", config.weight()));
  const std::string context = finder.Context(key + ".weight", config.weight());
  const auto count = config.has_count() ? std::optional<int64_t>(config.count()) : std::nullopt;
  LANEWISE_ASSIGN_OR_RETURN(
      HeadWeights weights,
      InContext(context, AllocateHeadWeights(tensors, config.layout(), count)));
  if (!config.bias().empty()) {
    LANEWISE_ASSIGN_OR_RETURN(const auto bias, finder.Find(key + ".bias", config.bias()));
    if (bias.size() > 1 && bias[0].number != tensors[0].number) {
      return Invalid(key, ".bias: starts at ", Quote(bias[0].name), ", expected number ",
                     tensors[0].number);
    }
    LANEWISE_RETURN_IF_ERROR(
        InContext(finder.Context(key + ".bias", config.bias()), ReadHeadBias(bias, weights)));
  }
  LANEWISE_ASSIGN_OR_RETURN(
      auto tables, LoadTables(config, key + ".embedding", finder, weights.shape(), engine.isa));
  // The weight is read last, because the fingerprint hashes it last.
  LANEWISE_RETURN_IF_ERROR(
      InContext(context, FillHeadWeights(tensors, config.layout(), count, weights)));
  const HeadsOptions options = {.isa = engine.isa,
                                .screen = !config.has_screen() || config.screen(),
                                .device = engine.device};
  return InContext(context,
                   Heads::Pack(std::move(weights), engine.pool, options, std::move(tables)));
}

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::HeadsConfig& config,
                                                 TensorFinder& finder, const Engine& engine) {
  LANEWISE_ASSIGN_OR_RETURN(Heads heads, LoadHeads(config, "heads", finder, engine));
  return std::make_unique<HeadsModel>(std::move(heads));
}

}  // namespace lanewise
