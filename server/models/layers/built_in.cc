#include "kernels/base/status_macros.h"
#include "kernels/ops/elementwise/elementwise.h"
#include "kernels/ops/matmul/matmul.h"
#include "kernels/ops/reduce/reduce.h"
#include "kernels/runtime/slices.h"
#include "server/models/backends.h"
#include "server/models/stacked_model.h"
#include "server/models/store.h"

namespace lanewise {
namespace {

template <typename Op>
absl::StatusOr<Op> OpOf(const Call& call, absl::StatusOr<Op> (*named)(absl::string_view)) {
  LANEWISE_ASSIGN_OR_RETURN(const auto name, call.StringParameter("op"));
  return InContext("op", named(name.value_or("")));
}

absl::StatusOr<Tensor> RunElementwise(const Call& call, ThreadPool& pool,
                                      const RunOptions& options) {
  ElementwiseInput input = {.a = call.Input("a").value(), .b = call.Input("b")};
  LANEWISE_ASSIGN_OR_RETURN(input.op, OpOf(call, ElementwiseOpNamed));
  LANEWISE_ASSIGN_OR_RETURN(input.scalar, call.NumberParameter("scalar"));
  if (call.spare_a == nullptr || !input.a_gives_the_shape())
    return Elementwise(input, pool, options);
  // Writing over `a` saves fetching the output's memory into the cache, or faulting it in.
  LANEWISE_RETURN_IF_ERROR(ElementwiseInto(input, absl::MakeSpan(*call.spare_a), pool, options));
  return Tensor{input.a.dtype, input.a.shape, std::move(*call.spare_a)};
}

absl::StatusOr<Tensor> RunReduce(const Call& call, ThreadPool& pool, const RunOptions& options) {
  ReduceInput input = {.a = call.Input("a").value(), .b = call.Input("b")};
  LANEWISE_ASSIGN_OR_RETURN(input.op, OpOf(call, ReduceOpNamed));
  LANEWISE_ASSIGN_OR_RETURN(input.whole, call.Flag("whole"));
  LANEWISE_ASSIGN_OR_RETURN(input.threshold, call.NumberParameter("threshold"));
  return Reduce(input, pool, options);
}

absl::StatusOr<MatmulInput> MatmulInputOf(const Call& call) {
  MatmulInput input = {call.Input("a").value(), call.Input("b").value()};
  LANEWISE_ASSIGN_OR_RETURN(input.transpose_a, call.Flag("transpose_a"));
  LANEWISE_ASSIGN_OR_RETURN(input.transpose_b, call.Flag("transpose_b"));
  LANEWISE_ASSIGN_OR_RETURN(input.column_major, call.Flag("column_major"));
  return input;
}

absl::StatusOr<Tensor> RunMatmul(const Call& call, ThreadPool& pool, const RunOptions& options) {
  LANEWISE_ASSIGN_OR_RETURN(const MatmulInput input, MatmulInputOf(call));
  return Matmul(input, pool, options);
}

// Calls share no weights, so they run side by side rather than in batches.
class BuiltInModel : public StackedModel {
 public:
  using Op = absl::StatusOr<Tensor> (*)(const Call&, ThreadPool&, const RunOptions&);

  BuiltInModel(ModelDescription description, Op op, Device* device)
      : StackedModel(std::move(description)), op_(op), device_(device) {
    set_fingerprint(std::string(16, '0'));
  }

  absl::StatusOr<std::vector<NamedTensor>> Compute(const Call& call,
                                                   const Engine& engine) const override {
    std::vector<NamedTensor> outputs(1);
    outputs[0].name = "y";
    LANEWISE_ASSIGN_OR_RETURN(outputs[0].tensor,
                              op_(call, engine.pool, {engine.isa, device_, engine.limits}));
    return outputs;
  }

  int64_t Work(const Call& call) const override {
    if (op_ == RunMatmul) {
      const absl::StatusOr<MatmulInput> input = MatmulInputOf(call);
      return input.ok() ? MatmulWork(*input) : 0;
    }
    int64_t bytes = 0;
    for (const auto& [name, tensor] : call.inputs) bytes += std::ssize(tensor.bytes);
    // The bytes are doubled to count an output as large as the inputs.
    return 2 * bytes * kMultiplyAddsPerByte;
  }

 private:
  Op op_;
  Device* device_;
};

}  // namespace

Catalog::Entries BuiltInModels(Device* device) {
  Catalog::Entries models;
  const auto add = [&](const std::string& name, BuiltInModel::Op op, const Shape& y,
                       std::vector<std::string> parameters) {
    ModelDescription description = {
        .op = name,
        .inputs = {{"a", DType::kF32, {-1, -1}},
                   {"b", DType::kF32, {-1, -1}, /*optional=*/op != RunMatmul}},
        .outputs = {{"y", DType::kF32, y}},
        .parameters = std::move(parameters),
        .backend = BackendName(device != nullptr)};
    if (device != nullptr && op != RunMatmul)
      description.properties["f64_backend"] = BackendName(device->Computes(DType::kF64));
    models["lanewise." + name].model =
        std::make_shared<BuiltInModel>(std::move(description), op, device);
  };
  add("elementwise", RunElementwise, {-1, -1}, {"op", "scalar"});
  add("reduce", RunReduce, {-1}, {"op", "whole", "threshold"});
  add("matmul", RunMatmul, {-1, -1}, {"transpose_a", "transpose_b", "column_major"});
  return models;
}

}  // namespace lanewise
