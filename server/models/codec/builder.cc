#include "server/models/codec/builder.h"

#include <algorithm>
#include <cmath>

#include "kernels/base/floats.h"
#include "kernels/graph/nodes/layers.h"
#include "kernels/ops/shared/portable_math.h"
#include "kernels/runtime/float_mode.h"

namespace lanewise {
namespace {

absl::StatusOr<float*> CheckAllFinite(float* values, int64_t count) {
  if (!FindNonFinite(DType::kF32, values, count)) return values;
  return Invalid("gives a NaN or an infinity, expected finite values");
}

// A codebook is stored as it was trained: for each code, the sum of the vectors that chose it, and
// their count. The code's vector is the sum divided by the count.
absl::Status ReadCodebook(const StoredTensor& sums, const StoredTensor& usage, float* rows) {
  constexpr float kLeastUsage = 1e-5F;
  LANEWISE_RETURN_IF_ERROR(sums.ReadAsF32(rows));
  LANEWISE_ASSIGN_OR_RETURN(const std::vector<float> counts, ReadVector({usage}));
  const int64_t width = sums.shape[1];
  for (int64_t i = 0; i < sums.elements(); ++i) rows[i] /= std::max(counts[i / width], kLeastUsage);
  return About({sums}, CheckAllFinite(rows, sums.elements())).status();
}

// Puts the semantic and the acoustic projection side by side in one matrix, so that one product
// applies both and adds the results.
absl::StatusOr<graph::NodePtr> ProjectionNode(const TensorStack& projections, Isa isa) {
  const int64_t outputs = projections[0].shape[0];
  const int64_t width = projections[0].shape[1];
  std::vector<float> joined(outputs * 2 * width);
  std::vector<float> one(outputs * width);
  for (int group = 0; group < 2; ++group) {
    LANEWISE_RETURN_IF_ERROR(projections[group].ReadAsF32(one.data()));
    for (int64_t row = 0; row < outputs; ++row)
      std::copy_n(&one[row * width], width, &joined[(2 * row + group) * width]);
  }
  LANEWISE_ASSIGN_OR_RETURN(
      Dense dense,
      About(projections,
            Dense::Pack({TensorView::Of<float>(joined, {outputs, 2 * width})}, {.isa = isa})));
  return graph::DenseNode(std::move(dense));
}

absl::StatusOr<graph::NodePtr> CausalNode(const ConvWeights& weights, const ConvOptions& options,
                                          bool depthwise) {
  if (depthwise) {
    LANEWISE_ASSIGN_OR_RETURN(Depthwise packed,
                              Depthwise::Pack({weights.weight, false, weights.bias},
                                              {.isa = options.isa,
                                               .stride = {options.stride},
                                               .dilation = {options.dilation},
                                               .pads = {options.pad_start, options.pad_end},
                                               .channels_last = true,
                                               .multiplier = 1,
                                               .transposed = options.transposed}));
    return graph::DepthwiseNode(std::make_shared<Depthwise>(std::move(packed)));
  }
  LANEWISE_ASSIGN_OR_RETURN(Conv packed, Conv::Pack(weights, options));
  const auto conv = std::make_shared<Conv>(std::move(packed));
  return graph::ConvNode(conv, conv->shape().axis);
}

}  // namespace

TensorStack CodecBuilder::Find(const std::string& name, const Shape& shape) {
  TensorStack stack;
  search_.Add(name, shape, stack);
  return stack;
}

CodecBuilder::Signal CodecBuilder::Add(Signal like, const std::vector<Signal>& inputs,
                                       const TensorStack& weight, MakeNode make) {
  like.layer = static_cast<int>(layers_.size());
  const auto node = std::make_shared<graph::NodePtr>();
  reads_.Add(weight, *node, std::move(make));
  layers_.emplace_back([this, inputs, node] {
    graph::SignalIds ids;
    for (const Signal& input : inputs) ids.push_back(signals_[input.layer]);
    return region_.Add(std::move(*node), std::move(ids), "codec");
  });
  return like;
}

CodecBuilder::Signal CodecBuilder::Codes(const Quantizer& semantic, const Quantizer& acoustic,
                                         int64_t least) {
  const int64_t size = spec_.codebook_size;
  const int64_t width = spec_.codebook_width;
  codebooks_ = {spec_.codebooks, least, spec_.semantic_codebooks, size, width};
  reads_.Add({}, codebooks_.rows, [=, this] {
    return AlignedBuffer::Allocate(codebooks_.count * size * width * sizeof(float));
  });
  for (int64_t book = 0; book < codebooks_.count; ++book) {
    const bool first = book < codebooks_.semantic;
    const Quantizer& group = first ? semantic : acoustic;
    const std::string stem = absl::StrCat(group.layers, first ? book : book - codebooks_.semantic);
    const TensorStack sums = Find(stem + group.sums, {size, width});
    const TensorStack usage = Find(stem + group.usage, {size});
    reads_.Add(sums, [=, this] {
      return ReadCodebook(sums[0], usage[0], codebooks_.rows.as<float>() + book * size * width);
    });
  }
  search_.Forbid(absl::StrCat(semantic.layers, codebooks_.semantic, semantic.sums),
                 "num_semantic_quantizers");
  TensorStack projections;
  for (const Quantizer* group : {&semantic, &acoustic})
    search_.Add(group->projection, {spec_.latent_width, width, 1}, projections);

  return Add({.width = spec_.latent_width, .frame_rows = 1}, {Signal()}, projections,
             [=, this] { return ProjectionNode(projections, isa_); });
}

CodecBuilder::Signal CodecBuilder::Convolve(const std::string& stem, const Signal& x,
                                            const ConvLayer& layer) {
  const Shape shape = layer.transposed ? Shape{x.width, layer.outputs / layer.groups, layer.taps}
                                       : Shape{layer.outputs, x.width / layer.groups, layer.taps};
  const TensorStack weight = Find(stem + "weight", shape);
  const TensorStack bias = layer.bias ? Find(stem + "bias", {layer.outputs}) : TensorStack();
  const ConvOptions options = {
      .isa = isa_,
      .stride = layer.lengthening,
      .dilation = layer.dilation,
      .pad_start = layer.transposed ? 0 : (layer.taps - 1) * layer.dilation,
      .pad_end = layer.transposed ? layer.taps - layer.lengthening : 0,
      .groups = layer.groups,
      .transposed = layer.transposed,
      .frame_rows = x.frame_rows};
  const bool depthwise = layer.groups > 1 && layer.groups == x.width && x.width == layer.outputs;
  return Add(
      {.width = layer.outputs, .frame_rows = SaturatingProduct({x.frame_rows, layer.lengthening})},
      {x}, weight, [=]() -> absl::StatusOr<graph::NodePtr> {
        LANEWISE_ASSIGN_OR_RETURN(const auto weights, ReadStack(weight));
        LANEWISE_ASSIGN_OR_RETURN(const auto biases, ReadStack(bias));
        return About(weight,
                     CausalNode({weights.value().view(), ViewOf(biases)}, options, depthwise));
      });
}

CodecBuilder::Signal CodecBuilder::Linear(const std::string& stem, const Signal& x, int64_t outputs,
                                          Activation activation, const std::string& scale) {
  const DenseTensors tensors = {Find(stem + "weight", {outputs, x.width}),
                                Find(stem + "bias", {outputs}),
                                scale.empty() ? TensorStack() : Find(scale, {outputs})};
  return Add({.width = outputs, .frame_rows = x.frame_rows}, {x}, tensors.weight,
             [=, this]() -> absl::StatusOr<graph::NodePtr> {
               LANEWISE_ASSIGN_OR_RETURN(Dense dense,
                                         tensors.Pack({.isa = isa_, .activation = activation}));
               return graph::DenseNode(std::move(dense));
             });
}

CodecBuilder::Signal CodecBuilder::LayerNorm(const std::string& stem, const Signal& x,
                                             float epsilon) {
  const TensorStack weight = Find(stem + "weight", {x.width});
  const TensorStack bias = Find(stem + "bias", {x.width});
  return Add(x, {x}, weight, [=]() -> absl::StatusOr<graph::NodePtr> {
    LANEWISE_ASSIGN_OR_RETURN(auto weights, ReadVector(weight));
    LANEWISE_ASSIGN_OR_RETURN(auto biases, ReadVector(bias));
    return graph::NormNode(/*centred=*/true, epsilon, graph::Channels::Of(std::move(weights)),
                           graph::Channels::Of(std::move(biases)));
  });
}

CodecBuilder::Signal CodecBuilder::Snake(const std::string& stem, const Signal& x) {
  const TensorStack alpha = Find(stem + "alpha", {x.width});
  const TensorStack beta = Find(stem + "beta", {x.width});
  return Add(x, {x}, alpha, [=]() -> absl::StatusOr<graph::NodePtr> {
    // Beyond this, a frequency would overflow f32.
    constexpr float kMostAlpha = 88;
    constexpr double kLeastDivisor = 1e-9;
    LANEWISE_ASSIGN_OR_RETURN(auto frequencies, ReadVector(alpha));
    LANEWISE_ASSIGN_OR_RETURN(auto gains, ReadVector(beta));
    if (const float most = std::ranges::max(frequencies); most > kMostAlpha)
      return Invalid("tensor ", Quote(alpha[0].name), ": got ", most, ", expected at most ",
                     kMostAlpha);
    for (float& value : frequencies) value = static_cast<float>(PortableExp(value));
    for (float& value : gains) value = static_cast<float>(1 / (PortableExp(value) + kLeastDivisor));
    return graph::SnakeNode(graph::Channels::Of(std::move(frequencies)),
                            graph::Channels::Of(std::move(gains)));
  });
}

CodecBuilder::Signal CodecBuilder::Transformer(const std::string& stem, const Signal& x,
                                               bool final_norm) {
  const TransformerShape& shape = spec_.transformer;
  const std::vector<LayerTensors> tensors =
      LayerTensors::Find(stem, spec_.layers, shape, {.layer_scales = true}, search_);
  const TensorStack norm = final_norm ? Find(stem + "norm.weight", {shape.width}) : TensorStack();
  const auto layers = std::make_shared<std::vector<TransformerLayer>>();
  const auto weights = std::make_shared<std::vector<float>>();
  reads_.Add(tensors[0].attention_norm, *layers,
             [=, this] { return PackLayers(tensors, shape, {.isa = isa_}); });
  reads_.Add(norm, *weights, [=] { return ReadVector(norm); });
  layers_.emplace_back([=, this] {
    return AddTransformer(region_, signals_[x.layer], shape, std::move(*layers),
                          std::move(*weights));
  });
  return {static_cast<int>(layers_.size()) - 1, x.width, x.frame_rows};
}

CodecBuilder::Signal CodecBuilder::Elu(const Signal& x) {
  return Add(x, {x}, {}, [] { return graph::ActivationNode(Activation::kElu); });
}

CodecBuilder::Signal CodecBuilder::Clamp(const Signal& x, float bound) {
  return Add(x, {x}, {}, [=] { return graph::ClampNode(-bound, bound); });
}

CodecBuilder::Signal CodecBuilder::Sum(const Signal& x, const Signal& residual) {
  return Add(x, {x, residual}, {}, graph::ResidualNode);
}

absl::StatusOr<Codec> CodecBuilder::Build() {
  const ScopedIeeeMode mode;
  LANEWISE_RETURN_IF_ERROR(search_.status());
  LANEWISE_RETURN_IF_ERROR(InContext("codec", reads_.Run()));
  for (const auto& add : layers_) {
    LANEWISE_ASSIGN_OR_RETURN(signals_.emplace_back(), InContext("codec", add()));
  }
  region_.Plan({signals_.back()});
  return InContext("codec", Codec::Of(isa_, std::move(codebooks_), std::move(region_)));
}

}  // namespace lanewise
