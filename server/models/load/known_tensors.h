// Finds and packs the tensors of a model that Lanewise knows by their names.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "kernels/graph/nodes/transformer.h"
#include "server/models/load/tensor_finder.h"

namespace lanewise {

// Tensors to be concatenated along their first axis, such as the query, key and value weights. They
// have not been read yet.
using TensorStack = std::vector<StoredTensor>;

// Looks up a model's tensors. It keeps the first error and finds nothing after that, so a caller
// checks status() once at the end.
class TensorSearch {
 public:
  TensorSearch(const char* op, TensorFinder& finder) : op_(op), finder_(finder) {}

  // Appends the tensor called `name`, or else `alias`, to `stack`. It must have `shape`, which the
  // config implies.
  void Add(const std::string& name, const Shape& shape, TensorStack& stack,
           const std::string& alias = "");
  // Fails if the file has this tensor, since ignoring it would give wrong answers. `key` is the
  // config's key that says there is no such tensor.
  void Forbid(const std::string& name, const char* key);

  const absl::Status& status() const { return status_; }

 private:
  const char* op_;
  TensorFinder& finder_;
  absl::Status status_;
};

// The parts of a load, each of which reads some tensors. They run in the order of those tensors'
// keys, which is the order in which the fingerprint hashes them.
class OrderedReads {
 public:
  // `read` is ordered by the key of the first tensor in `stack`. With an empty stack it runs first.
  void Add(const TensorStack& stack, std::function<absl::Status()> read) {
    reads_.emplace(stack.empty() ? "" : stack[0].key, std::move(read));
  }
  // As above, for a function that returns a StatusOr of what to put in `result`.
  template <typename Result, typename Make>
  void Add(const TensorStack& stack, Result& result, Make make) {
    Add(stack, [&result, make = std::move(make)] {
      LANEWISE_ASSIGN_OR_RETURN(result, make());
      return absl::OkStatus();
    });
  }

  // Stops at the first error.
  absl::Status Run() const;

 private:
  std::multimap<std::string, std::function<absl::Status()>> reads_;
};

// Puts the stack's name before an error about it.
template <typename T>
absl::StatusOr<T> About(const TensorStack& stack, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return InContext(absl::StrCat("tensor ", Quote(stack[0].name),
                                stack.size() > 1 ? " or one that goes with it" : ""),
                   result.status());
}

// These two read and concatenate a stack. An empty stack gives nothing, or an empty vector. Errors
// name the tensor.
absl::StatusOr<std::optional<Tensor>> ReadStack(const TensorStack& stack);
absl::StatusOr<std::vector<float>> ReadVector(const TensorStack& stack);

// A dense layer's tensors. The bias and the scale may be empty.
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
  // Finds `count` layers. `model` is the start of their tensors' names, up to "layers.0".
  static std::vector<LayerTensors> Find(const std::string& model, int64_t count,
                                        const TransformerShape& shape, const Extras& extras,
                                        TensorSearch& search);

  TensorStack attention_norm, attention_norm_bias, query_norm, key_norm, mlp_norm, mlp_norm_bias;
  DenseTensors query_key_value, output, up, down;
};

// Reads and packs the layers. A feed-forward layer that is not gated gets a GELU.
absl::StatusOr<std::vector<TransformerLayer>> PackLayers(const std::vector<LayerTensors>& tensors,
                                                         const TransformerShape& shape,
                                                         const DenseOptions& options);

}  // namespace lanewise
