#include "kernels/base/memory_meter.h"
#include "kernels/base/status_macros.h"
#include "kernels/ops/elementwise/elementwise.h"
#include "kernels/ops/reduce/reduce.h"
#include "kernels/ops/values/values.h"
#include "server/models/chain/model.h"
#include "server/models/layers/dense_model.h"
#include "server/models/layers/depthwise_model.h"
#include "server/models/layers/heads_model.h"
#include "server/models/layers/sparse_model.h"

namespace lanewise {
namespace {

absl::StatusOr<std::vector<float>> ReadChannels(const std::string& key,
                                                const std::string& reference,
                                                TensorFinder& finder) {
  LANEWISE_ASSIGN_OR_RETURN(const auto tensor, finder.Read(key, reference));
  if (!tensor) return std::vector<float>();
  const int64_t count = tensor->view().elements();
  const std::string context = finder.Context(key, reference);
  if (count == 0) return Invalid(context, ": is empty, expected a value for each channel");
  LANEWISE_RETURN_IF_ERROR(ScopedMemoryMeter::Charge(count * sizeof(float)));
  return InContext(context, PerOutput(tensor->view(), count, count));
}

template <typename Config>
absl::StatusOr<ScaleStep> LoadScale(const std::string& key, const Config& config,
                                    TensorFinder& finder) {
  ScaleStep step;
  // The tensors are read in the order of their keys, as the fingerprint hashes them.
  LANEWISE_ASSIGN_OR_RETURN(step.bias, ReadChannels(key + ".bias", config.bias(), finder));
  LANEWISE_ASSIGN_OR_RETURN(step.weight, ReadChannels(key + ".weight", config.weight(), finder));
  return step;
}

absl::StatusOr<NormStep> LoadNorm(bool centred, const v1::NormStep& config, TensorFinder& finder) {
  NormStep step = {centred, config.has_epsilon() ? config.epsilon() : centred ? 1e-5 : 1e-6};
  LANEWISE_ASSIGN_OR_RETURN(step.affine,
                            LoadScale(centred ? "layer_norm" : "rms_norm", config, finder));
  return step;
}

absl::StatusOr<Conv> LoadConv(const v1::ConvStep& config, TensorFinder& finder,
                              const Engine& engine) {
  if (config.stride_size() > 1 || config.dilation_size() > 1)
    return Invalid(config.stride_size() > 1 ? "conv.stride" : "conv.dilation",
                   ": expected one value");
  if (config.pads_size() != 0 && config.pads_size() != 2)
    return Invalid("conv.pads: got ", config.pads_size(),
                   " values, expected the start and the end");
  const auto value = [](const auto& list, int i, int usual) {
    return list.empty() ? usual : list[i];
  };
  const ConvOptions options = {.isa = engine.isa,
                               .stride = value(config.stride(), 0, 1),
                               .dilation = value(config.dilation(), 0, 1),
                               .pad_start = value(config.pads(), 0, 0),
                               .pad_end = value(config.pads(), 1, 0),
                               .groups = config.has_groups() ? config.groups() : 1,
                               .transposed = config.transposed(),
                               .output_padding = config.output_padding()};
  // The tensors are read in the order of their keys, as the fingerprint hashes them.
  LANEWISE_ASSIGN_OR_RETURN(const auto bias, finder.Read("conv.bias", config.bias()));
  LANEWISE_ASSIGN_OR_RETURN(const Tensor weight, finder.ReadWeight("conv.weight", config.weight()));
  return InContext(finder.Context("conv", config.weight()),
                   Conv::Pack({weight.view(), ViewOf(bias)}, options));
}

template <typename Op>
absl::StatusOr<ChainStep> StepOf(absl::StatusOr<Op> op, const std::string& operand = "") {
  if (!op.ok()) return op.status();
  return ChainStep{.op = *std::move(op), .operand = operand};
}

absl::StatusOr<ChainStep> LoadOp(const v1::ChainStep& config, TensorFinder& finder,
                                 const Engine& engine) {
  switch (config.op_case()) {
    case v1::ChainStep::kHeads:
      if (!config.heads().embedding().empty())
        return Invalid("heads.embedding: is given, but a chain returns only indices and scores");
      return StepOf(LoadHeads(config.heads(), "heads", finder, engine));
    case v1::ChainStep::kDense:
      return StepOf(LoadDense(config.dense(), finder, engine));
    case v1::ChainStep::kDepthwise: {
      v1::DepthwiseConfig inside = config.depthwise();
      inside.set_channels_last(true);
      return StepOf(LoadDepthwise(inside, finder, engine));
    }
    case v1::ChainStep::kConv:
      return StepOf(LoadConv(config.conv(), finder, engine));
    case v1::ChainStep::kSparse:
      return StepOf(LoadSparse(config.sparse(), finder, engine));
    case v1::ChainStep::kLayerNorm:
      return StepOf(LoadNorm(/*centred=*/true, config.layer_norm(), finder));
    case v1::ChainStep::kRmsNorm:
      return StepOf(LoadNorm(/*centred=*/false, config.rms_norm(), finder));
    case v1::ChainStep::kActivation:
      return StepOf(InContext("activation", ActivationNamed(config.activation())));
    case v1::ChainStep::kGate: {
      GateStep gate = {.swap = config.gate().swap()};
      LANEWISE_ASSIGN_OR_RETURN(
          gate.activation,
          InContext("gate.activation", ActivationNamed(config.gate().activation())));
      return ChainStep{.op = gate, .operand = config.gate().by()};
    }
    case v1::ChainStep::kScale:
      return StepOf(LoadScale("scale", config.scale(), finder));
    case v1::ChainStep::kResidual:
      return ChainStep{.op = ResidualStep{}, .operand = config.residual()};
    case v1::ChainStep::kElementwise: {
      const v1::ElementwiseStep& given = config.elementwise();
      ElementwiseStep step = {};
      LANEWISE_ASSIGN_OR_RETURN(step.op,
                                InContext("elementwise.op", ElementwiseOpNamed(given.op())));
      if (given.has_scalar()) step.scalar = given.scalar();
      return ChainStep{.op = step, .operand = given.b()};
    }
    case v1::ChainStep::kReduce:
      return StepOf(InContext("reduce", ReduceOpNamed(config.reduce())));
    case v1::ChainStep::kMatmul: {
      const v1::MatmulStep& given = config.matmul();
      return ChainStep{.op = MatmulStep{given.transpose_a(), given.transpose_b()},
                       .operand = given.b()};
    }
    case v1::ChainStep::kRepeat:
    case v1::ChainStep::OP_NOT_SET:
      break;
  }
  return Invalid("has no op, expected a key such as dense, layer_norm or residual");
}

}  // namespace

absl::StatusOr<ChainStep> LoadStep(const FlatStep& step, TensorFinder& finder,
                                   const Engine& engine) {
  LANEWISE_ASSIGN_OR_RETURN(ChainStep loaded, LoadOp(step.config, finder, engine));
  loaded.input = step.config.input();
  loaded.names = step.names;
  loaded.label = step.label;
  return loaded;
}

}  // namespace lanewise
