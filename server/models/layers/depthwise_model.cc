#include "server/models/layers/depthwise_model.h"

#include "kernels/base/status_macros.h"
#include "kernels/ops/values/values.h"
#include "server/models/load/manifest.h"
#include "server/models/stacked_model.h"

namespace lanewise {
namespace {

ModelDescription Describe(const Depthwise& depthwise) {
  const Filter& filter = depthwise.filter();
  return {.op = "depthwise",
          .inputs = {{"x", DType::kF32, filter.ShapeOf(-1, filter.input_channels(), -1, -1)},
                     {"state", DType::kU8, {-1}, /*optional=*/true}},
          .outputs = {{"y", DType::kF32, filter.ShapeOf(-1, filter.channels, -1, -1)},
                      {"state", DType::kU8, {-1}}},
          .parameters = {"stream", "final", "output_dtype"},
          .weight_bytes = depthwise.bytes(),
          .properties = {{"channels", absl::StrCat(filter.channels)},
                         {"kernel", filter.dims == 1
                                        ? absl::StrCat(filter.width.taps)
                                        : absl::StrCat(filter.height.taps, "x", filter.width.taps)},
                         {"weight_dtype", DTypeName(filter.dtype)},
                         {"activation", ActivationName(filter.activation)}}};
}

class DepthwiseModel : public StackedModel {
 public:
  explicit DepthwiseModel(Depthwise depthwise)
      : StackedModel(Describe(depthwise)), depthwise_(std::move(depthwise)) {}

  absl::StatusOr<std::vector<NamedTensor>> Compute(const Call& call,
                                                   const Engine& engine) const override {
    DepthwiseInput input = {.x = call.Input("x").value()};
    LANEWISE_RETURN_IF_ERROR(ReadChunk(call, input));
    LANEWISE_ASSIGN_OR_RETURN(DepthwiseOutput output,
                              depthwise_.Apply(input, engine.pool, engine.limits));
    std::vector<NamedTensor> outputs(2);
    outputs[0] = {"y", std::move(output.y)};
    outputs[1] = {"state", std::move(output.state)};
    return outputs;
  }

  // The weights are too few for calls to gain from sharing them, so they run side by side instead.
  int64_t Work(const Call& call) const override {
    const Filter& filter = depthwise_.filter();
    const int64_t outputs_each = filter.width.transposed ? filter.width.stride : 1;
    return call.Input("x").value().elements() * (32 * outputs_each + filter.taps());
  }

 private:
  Depthwise depthwise_;
};

}  // namespace

absl::StatusOr<Depthwise> LoadDepthwise(const v1::DepthwiseConfig& config, TensorFinder& finder,
                                        const Engine& engine) {
  DepthwiseOptions options = {.isa = engine.isa,
                              .stride = {config.stride().begin(), config.stride().end()},
                              .dilation = {config.dilation().begin(), config.dilation().end()},
                              .pads = {config.pads().begin(), config.pads().end()},
                              .channels_last = config.channels_last(),
                              .transposed = config.transposed(),
                              .output_padding = config.output_padding()};
  if (config.has_multiplier()) options.multiplier = config.multiplier();
  LANEWISE_ASSIGN_OR_RETURN(
      options.activation, InContext("depthwise.activation", ActivationNamed(config.activation())));
  LANEWISE_ASSIGN_OR_RETURN(const bool taps_first,
                            IsSecondChoice("depthwise.layout", config.layout(), "CK", "KC"));
  // The tensors are read in the order of their keys, as the fingerprint hashes them.
  LANEWISE_ASSIGN_OR_RETURN(const auto bias, finder.Read("depthwise.bias", config.bias()));
  LANEWISE_ASSIGN_OR_RETURN(const Tensor weight,
                            finder.ReadWeight("depthwise.weight", config.weight()));
  const DepthwiseWeights weights = {weight.view(), taps_first, ViewOf(bias)};
  return InContext(finder.Context("depthwise", config.weight()), Depthwise::Pack(weights, options));
}

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::DepthwiseConfig& config,
                                                 TensorFinder& finder, const Engine& engine) {
  LANEWISE_ASSIGN_OR_RETURN(Depthwise depthwise, LoadDepthwise(config, finder, engine));
  return std::make_unique<DepthwiseModel>(std::move(depthwise));
}

}  // namespace lanewise
