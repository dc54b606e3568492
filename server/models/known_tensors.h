// Finds and packs the tensors of a model that Lanewise knows by their names.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "kernels/graph/nodes/transformer.h"
#include "server/models/tensor_finder.h"

namespace lanewise {

// Tensors that go one below the other. They have not been read yet.
using TensorStack = std::vector<StoredTensor>;

// Keeps the first error, and finds nothing after it.
class TensorSearch {
 public:
  TensorSearch(const char* op, TensorFinder& finder) : op_(op), finder_(finder) {}

  // `shape` is what the config implies.
  void Add(const std::string& name, const Shape& shape, TensorStack& stack,
           const std::string& alias = "");
  // Leaving out a tensor that the file has would give wrong answers. `key` is the config's.
  void Forbid(const std::string& name, const char* key);

  const absl::Status& status() const { return status_; }

 private:
  const char* op_;
  TensorFinder& finder_;
  absl::Status status_;
};

// Puts the stack's name before an error about it.
template <typename T>
absl::StatusOr<T> About(const TensorStack& stack, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return InContext(absl::StrCat("tensor ", Quote(stack[0].name),
                                stack.size() > 1 ? " or one that goes with it" : ""),
                   result.status());
}

// These give nothing for an empty stack. Errors name the tensor.
absl::StatusOr<std::optional<Tensor>> ReadStack(const TensorStack& stack);
absl::StatusOr<std::vector<float>> ReadVector(const TensorStack& stack);

// Only the weight must be there.
struct DenseTensors {
  absl::StatusOr<Dense> Pack(const DenseOptions& options) const;

  TensorStack weight, bias, scale;
};

// A transformer's layer, as the transformers library names its parts.
struct LayerTensors {
  struct Extras {
    bool head_norms = false;
    bool layer_scales = false;
  };
  // `model` goes before "layers.0".
  static std::vector<LayerTensors> Find(const std::string& model, int64_t count,
                                        const TransformerShape& shape, const Extras& extras,
                                        TensorSearch& search);

  TensorStack attention_norm, attention_norm_bias, query_norm, key_norm, mlp_norm, mlp_norm_bias;
  DenseTensors query_key_value, output, up, down;
};

// A feed-forward layer that is not gated gets a GELU.
absl::StatusOr<std::vector<TransformerLayer>> PackLayers(const std::vector<LayerTensors>& tensors,
                                                         const TransformerShape& shape,
                                                         const DenseOptions& options);

}  // namespace lanewise
