#include "server/models/chain/model.h"

#include "kernels/base/status_macros.h"
#include "kernels/ops/chain/chain.h"
#include "server/models/stacked_model.h"

namespace lanewise {
namespace {

// A channels-first input with more positions than this is not batched, since it gains nothing from
// sharing the weights.
constexpr int64_t kMostPositionsToJoin = 16;

ModelDescription Describe(const Chain& chain, int64_t steps) {
  const chain::Program& program = chain.program();
  const ChainOptions& options = program.options;
  const auto shape_of = [&](int value) {
    const chain::Extent& extent = program.shapes[value].width;
    const int64_t width = extent.fixed() ? extent.size() : -1;
    return options.channels_first ? Shape{-1, width, -1}
           : chain.row_wise()     ? Shape{-1, width}
                                  : Shape{-1, -1, width};
  };
  ModelDescription description = {
      .op = "chain",
      .parameters = {"stream", "final", "output_dtype"},
      .weight_bytes = chain.bytes(),
      .properties = {{"steps", absl::StrCat(steps)},
                     {"width", absl::StrCat(program.shapes[0].width.size())},
                     {"streams", chain.streams() ? "true" : "false"}}};
  for (const int i : program.region.inputs()) {
    description.inputs.push_back({i == 0 ? "x" : options.inputs[i - 1].name, DType::kF32,
                                  shape_of(i), /*optional=*/false, /*per_row=*/true});
  }
  description.inputs.push_back({"state", DType::kU8, {-1}, /*optional=*/true});

  const Shape last = shape_of(program.region.outputs()[0]);
  std::vector<TensorSpec>& outputs = description.outputs;
  outputs = {{"y", DType::kF32, last}};
  if (program.picks) outputs = {{"index", DType::kI32, last}, {"score", DType::kF32, last}};
  for (size_t i = 0; i < options.outputs.size(); ++i)
    outputs.push_back({options.outputs[i], DType::kF32, shape_of(program.region.outputs()[i + 1])});
  outputs.push_back({"state", DType::kU8, chain.row_wise() ? Shape{-1, 0} : Shape{-1}});
  return description;
}

class ChainModel : public StackedModel {
 public:
  ChainModel(Chain chain, int64_t steps)
      : StackedModel(Describe(chain, steps)), chain_(std::move(chain)) {}

  absl::StatusOr<std::vector<NamedTensor>> Compute(const Call& call,
                                                   const Engine& engine) const override {
    ChainInput input = {.x = call.Input("x").value(), .owner = fingerprint()};
    for (const ChainOptions::Input& other : options().inputs)
      input.others.push_back(call.Input(other.name).value());
    LANEWISE_RETURN_IF_ERROR(ReadChunk(call, input));
    LANEWISE_ASSIGN_OR_RETURN(ChainOutput output, chain_.Apply(input, engine.pool, engine.limits));
    if (chain_.row_wise()) {
      // A row-wise chain's state is empty. It still gets the leading axes of x, because a batch's
      // outputs are cut apart along them.
      const Shape& x = input.x.shape;
      output.state.shape.assign(x.begin(), options().channels_first ? x.begin() + 1 : x.end() - 1);
      output.state.shape.push_back(0);
    }
    output.values.push_back(std::move(output.state));
    std::vector<NamedTensor> outputs(output.values.size());
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i] = {description().outputs[i].name, std::move(output.values[i])};
    return outputs;
  }

  int64_t Work(const Call& call) const override { return chain_.Work(call.Input("x").value()); }

  std::optional<int> RowAxes(const Call& call) const override {
    if (!chain_.row_wise()) return std::nullopt;
    if (!options().channels_first) return AllButLastAxis(call);
    const Shape x = call.Input("x").value().shape;
    return x.size() == 3 && x[2] <= kMostPositionsToJoin ? std::optional(1) : std::nullopt;
  }

 private:
  const ChainOptions& options() const { return chain_.program().options; }

  Chain chain_;
};

absl::StatusOr<std::unique_ptr<Model>> Load(const v1::ChainConfig& config, TensorFinder& finder,
                                            const Engine& engine) {
  LANEWISE_ASSIGN_OR_RETURN(const std::vector<FlatStep> flat, ExpandRepeats(config));
  // The steps load in the order in which the fingerprint hashes them, where "steps[10]" comes
  // before "steps[2]". After an error the earlier steps still load, so that the first fault in the
  // manifest is the one reported.
  std::map<std::string, size_t> scopes;
  for (size_t i = 0; i < flat.size(); ++i) scopes[absl::StrCat("steps[", i, "].")] = i;
  std::vector<absl::StatusOr<ChainStep>> loaded(flat.size());
  size_t first_failed = flat.size();
  for (const auto& [scope, i] : scopes) {
    if (i > first_failed) continue;
    finder.set_scope(scope);
    loaded[i] = InContext(flat[i].label, LoadStep(flat[i], finder, engine));
    if (!loaded[i].ok()) first_failed = i;
  }
  std::vector<ChainStep> steps;
  for (absl::StatusOr<ChainStep>& step : loaded) {
    if (!step.ok()) return step.status();
    steps.push_back(*std::move(step));
  }
  ChainOptions options = {.isa = engine.isa,
                          .channels_first = config.channels_first(),
                          .outputs = {config.outputs().begin(), config.outputs().end()}};
  if (config.has_width()) options.width = config.width();
  for (const v1::ChainInput& input : config.inputs())
    options.inputs.push_back({input.name(), input.width()});
  LANEWISE_ASSIGN_OR_RETURN(Chain chain, Chain::Build(std::move(steps), options));
  return std::make_unique<ChainModel>(std::move(chain), std::ssize(flat));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::ChainConfig& config,
                                                 TensorFinder& finder, const Engine& engine) {
  // Chains run on the CPU, since values would otherwise be copied to a device and back at every
  // step.
  Engine on_cpu = engine;
  on_cpu.device = nullptr;
  absl::StatusOr<std::unique_ptr<Model>> model = Load(config, finder, on_cpu);
  finder.set_scope("");
  return InContext("chain", std::move(model));
}

}  // namespace lanewise
