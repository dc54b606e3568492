#include "kernels/graph/nodes/transformer.h"

#include <algorithm>

#include "kernels/base/status_macros.h"
#include "kernels/graph/nodes/layers.h"
#include "kernels/ops/attention/kernel_table.h"
#include "kernels/runtime/float_mode.h"

namespace lanewise {
namespace {

bool NoneOrOfWidth(const std::vector<float>& values, int64_t width) {
  return values.empty() || std::ssize(values) == width;
}

bool LayerFits(const TransformerLayer& layer, const TransformerShape& shape) {
  const auto maps = [](const Dense& dense, int64_t inputs, int64_t outputs) {
    return dense.inputs() == inputs && dense.outputs() == outputs;
  };
  const int64_t queries = shape.query_heads * shape.head_width;
  const int64_t keys = shape.key_heads * shape.head_width;
  return std::ssize(layer.attention_norm) == shape.width &&
         std::ssize(layer.mlp_norm) == shape.width &&
         NoneOrOfWidth(layer.attention_norm_bias, shape.width) &&
         NoneOrOfWidth(layer.mlp_norm_bias, shape.width) &&
         NoneOrOfWidth(layer.query_norm, shape.head_width) &&
         NoneOrOfWidth(layer.key_norm, shape.head_width) &&
         maps(layer.query_key_value, shape.width, queries + 2 * keys) &&
         maps(layer.output, queries, shape.width) &&
         maps(layer.up, shape.width, (shape.gated ? 2 : 1) * shape.inner_width) &&
         maps(layer.down, shape.inner_width, shape.width);
}

}  // namespace

absl::StatusOr<int> AddTransformer(graph::Region& region, int x, const TransformerShape& shape,
                                   std::vector<TransformerLayer> layers,
                                   std::vector<float> final_norm) {
  const ScopedIeeeMode mode;
  if (shape.key_heads < 1 || shape.query_heads % shape.key_heads != 0 || shape.head_width < 2 ||
      shape.head_width % 2 != 0 || shape.positions < 1 || shape.positions > kMaxWindow) {
    return Invalid("got ", shape.query_heads, " query heads and ", shape.key_heads,
                   " key heads of width ", shape.head_width, " at ", shape.positions,
                   " positions, expected whole groups, an even width and 1 to ", kMaxWindow);
  }
  if (layers.empty() || !NoneOrOfWidth(final_norm, shape.width) ||
      !std::ranges::all_of(layers, [&](const auto& layer) { return LayerFits(layer, shape); })) {
    return Invalid("the weights do not have the transformer's shape");
  }

  using graph::Channels;
  const auto add = [&](graph::NodePtr node, graph::SignalIds inputs) {
    return region.Add(std::move(node), std::move(inputs), "transformer");
  };
  const auto dense = [&](Dense& layer, int input) {
    return add(graph::DenseNode(std::move(layer)), {input});
  };
  const auto norm = [&](std::vector<float>& weight, std::vector<float> bias, int input) {
    return add(graph::NormNode(shape.layer_norms, shape.epsilon, Channels::Of(std::move(weight)),
                               Channels::Of(std::move(bias))),
               {input});
  };
  const int turns = add(graph::RopeNode(shape.rope, shape.head_width), {x});
  for (TransformerLayer& layer : layers) {
    int y = dense(layer.query_key_value, norm(layer.attention_norm, layer.attention_norm_bias, x));
    y = add(graph::AttentionNode(
                {shape.query_heads, shape.key_heads, shape.head_width, shape.positions},
                shape.epsilon, Channels::Of(layer.query_norm), Channels::Of(layer.key_norm)),
            {y, turns});
    x = add(graph::ResidualNode(), {dense(layer.output, y), x});
    y = dense(layer.up, norm(layer.mlp_norm, layer.mlp_norm_bias, x));
    if (shape.gated) y = add(graph::HalvesGateNode(Activation::kSilu, Activation::kNone), {y});
    x = add(graph::ResidualNode(), {dense(layer.down, y), x});
  }
  return final_norm.empty() ? x : norm(final_norm, {}, x);
}

}  // namespace lanewise
