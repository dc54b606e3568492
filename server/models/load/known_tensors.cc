#include "server/models/load/known_tensors.h"

#include "kernels/ops/values/values.h"

namespace lanewise {
namespace {

absl::StatusOr<std::optional<Tensor>> JoinStack(const TensorStack& stack) {
  LANEWISE_ASSIGN_OR_RETURN(Tensor all, stack[0].ReadAll());
  for (const StoredTensor& tensor : absl::MakeSpan(stack).subspan(1)) {
    LANEWISE_ASSIGN_OR_RETURN(const Tensor more, tensor.ReadAll());
    if (more.dtype != all.dtype)
      return Invalid("got tensor ", tensor.Describe(), ", expected ", DTypeName(all.dtype), " too");
    all.shape[0] += more.shape[0];
    all.bytes += more.bytes;
  }
  return all;
}

absl::StatusOr<TransformerLayer> PackLayer(const LayerTensors& tensors, bool gated,
                                           const DenseOptions& options) {
  DenseOptions up_options = options;
  if (!gated) up_options.activation = Activation::kGelu;
  // The fingerprint hashes "mlp" before "self_attn", so those weights are read first.
  LANEWISE_ASSIGN_OR_RETURN(Dense down, tensors.down.Pack(options));
  LANEWISE_ASSIGN_OR_RETURN(Dense up, tensors.up.Pack(up_options));
  LANEWISE_ASSIGN_OR_RETURN(Dense query_key_value, tensors.query_key_value.Pack(options));
  LANEWISE_ASSIGN_OR_RETURN(Dense output, tensors.output.Pack(options));
  TransformerLayer layer = {.query_key_value = std::move(query_key_value),
                            .output = std::move(output),
                            .up = std::move(up),
                            .down = std::move(down)};
  LANEWISE_ASSIGN_OR_RETURN(layer.attention_norm, ReadVector(tensors.attention_norm));
  LANEWISE_ASSIGN_OR_RETURN(layer.attention_norm_bias, ReadVector(tensors.attention_norm_bias));
  LANEWISE_ASSIGN_OR_RETURN(layer.query_norm, ReadVector(tensors.query_norm));
  LANEWISE_ASSIGN_OR_RETURN(layer.key_norm, ReadVector(tensors.key_norm));
  LANEWISE_ASSIGN_OR_RETURN(layer.mlp_norm, ReadVector(tensors.mlp_norm));
  LANEWISE_ASSIGN_OR_RETURN(layer.mlp_norm_bias, ReadVector(tensors.mlp_norm_bias));
  return layer;
}

}  // namespace

void TensorSearch::Add(const std::string& name, const Shape& shape, TensorStack& stack,
                       const std::string& alias) {
  if (!status_.ok()) return;
  const auto found = finder_.FindFixed(op_, name, alias);
  if (!found.ok()) return status_.Update(found.status());
  if (found->front().shape != shape) {
    return status_.Update(Invalid(op_, ": got tensor ", found->front().Describe(),
                                  ", but the config implies the shape ", ShapeString(shape)));
  }
  stack.push_back(found->front());
}

void TensorSearch::Forbid(const std::string& name, const char* key) {
  if (!finder_.FileHas(name)) return;
  status_.Update(Invalid(op_, ": the file has tensor ", Quote(name), ", but the config's ", key,
                         " leaves it out"));
}

absl::Status OrderedReads::Run() const {
  for (const auto& [key, read] : reads_) LANEWISE_RETURN_IF_ERROR(read());
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Tensor>> ReadStack(const TensorStack& stack) {
  if (stack.empty()) return std::nullopt;
  return About(stack, JoinStack(stack));
}

absl::StatusOr<std::vector<float>> ReadVector(const TensorStack& stack) {
  LANEWISE_ASSIGN_OR_RETURN(const auto values, ReadStack(stack));
  if (!values) return std::vector<float>();
  return About(stack, PerOutput(values->view(), values->shape[0], values->shape[0]));
}

absl::StatusOr<Dense> DenseTensors::Pack(const DenseOptions& options) const {
  LANEWISE_ASSIGN_OR_RETURN(const auto weights, ReadStack(weight));
  LANEWISE_ASSIGN_OR_RETURN(const auto biases, ReadStack(bias));
  LANEWISE_ASSIGN_OR_RETURN(const auto scales, ReadStack(scale));
  return About(weight, Dense::Pack({.weight = weights.value().view(),
                                    .bias = ViewOf(biases),
                                    .scale = ViewOf(scales)},
                                   options));
}

std::vector<LayerTensors> LayerTensors::Find(const std::string& model, int64_t count,
                                             const TransformerShape& shape, const Extras& extras,
                                             TensorSearch& search) {
  const int64_t queries = shape.query_heads * shape.head_width;
  const int64_t keys = shape.key_heads * shape.head_width;
  std::vector<LayerTensors> layers(count);
  for (int64_t i = 0; i < count; ++i) {
    LayerTensors& layer = layers[i];
    const std::string stem = absl::StrCat(model, "layers.", i, ".");
    const auto add = [&](const char* name, const Shape& expected, TensorStack& weight,
                         TensorStack* bias = nullptr) {
      search.Add(stem + name + ".weight", expected, weight);
      if (bias != nullptr) return search.Add(stem + name + ".bias", expected, *bias);
      search.Forbid(stem + name + ".bias", "attention_bias or mlp_bias");
    };
    add("input_layernorm", {shape.width}, layer.attention_norm,
        shape.layer_norms ? &layer.attention_norm_bias : nullptr);
    add("self_attn.q_proj", {queries, shape.width}, layer.query_key_value.weight);
    add("self_attn.k_proj", {keys, shape.width}, layer.query_key_value.weight);
    add("self_attn.v_proj", {keys, shape.width}, layer.query_key_value.weight);
    if (extras.head_norms) {
      add("self_attn.q_norm", {shape.head_width}, layer.query_norm);
      add("self_attn.k_norm", {shape.head_width}, layer.key_norm);
    }
    add("self_attn.o_proj", {shape.width, queries}, layer.output.weight);
    add("post_attention_layernorm", {shape.width}, layer.mlp_norm,
        shape.layer_norms ? &layer.mlp_norm_bias : nullptr);
    const Shape up = {shape.inner_width, shape.width};
    if (shape.gated) add("mlp.gate_proj", up, layer.up.weight);
    add(shape.gated ? "mlp.up_proj" : "mlp.fc1", up, layer.up.weight);
    add(shape.gated ? "mlp.down_proj" : "mlp.fc2", {up[1], up[0]}, layer.down.weight);
    if (extras.layer_scales) {
      search.Add(stem + "self_attn_layer_scale.scale", {shape.width}, layer.output.scale);
      search.Add(stem + "mlp_layer_scale.scale", {shape.width}, layer.down.scale);
    }
  }
  search.Forbid(absl::StrCat(model, "layers.", count, ".input_layernorm.weight"),
                "num_hidden_layers");
  return layers;
}

absl::StatusOr<std::vector<TransformerLayer>> PackLayers(const std::vector<LayerTensors>& tensors,
                                                         const TransformerShape& shape,
                                                         const DenseOptions& options) {
  std::vector<std::optional<TransformerLayer>> packed(tensors.size());
  OrderedReads reads;
  for (size_t i = 0; i < tensors.size(); ++i) {
    reads.Add(tensors[i].attention_norm, packed[i],
              [&, i] { return PackLayer(tensors[i], shape.gated, options); });
  }
  LANEWISE_RETURN_IF_ERROR(reads.Run());
  std::vector<TransformerLayer> layers;
  layers.reserve(packed.size());
  for (auto& layer : packed) layers.push_back(std::move(layer).value());
  return layers;
}

}  // namespace lanewise
