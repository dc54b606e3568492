#include "server/models/layers/dense_model.h"

#include "kernels/base/floats.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "kernels/ops/values/values.h"
#include "server/models/load/manifest.h"
#include "server/models/stacked_model.h"

namespace lanewise {
namespace {

ModelDescription Describe(const Dense& dense) {
  return {
      .op = "dense",
      .inputs =
          {{"x", DType::kF32, {-1, dense.inputs()}, /*optional=*/false, /*per_row=*/true},
           {"residual", DType::kF32, {-1, dense.outputs()}, /*optional=*/true, /*per_row=*/true}},
      .outputs = {{"y", DType::kF32, {-1, dense.outputs()}}},
      .parameters = {"output_dtype"},
      .weight_bytes = dense.bytes(),
      .properties = {{"inputs", absl::StrCat(dense.inputs())},
                     {"outputs", absl::StrCat(dense.outputs())},
                     {"weight_dtype", DTypeName(dense.precision())},
                     {"activation", ActivationName(dense.activation())}},
      .backend = BackendName(dense.on_device())};
}

class DenseModel : public StackedModel {
 public:
  explicit DenseModel(Dense dense) : StackedModel(Describe(dense)), dense_(std::move(dense)) {}

  absl::StatusOr<std::vector<NamedTensor>> Compute(const Call& call,
                                                   const Engine& engine) const override {
    DenseInput input = {.x = call.Input("x").value(), .residual = call.Input("residual")};
    LANEWISE_ASSIGN_OR_RETURN(input.output_dtype, call.DTypeParameter("output_dtype"));
    LANEWISE_ASSIGN_OR_RETURN(Tensor y, dense_.Apply(input, engine.pool, engine.limits));
    std::vector<NamedTensor> outputs(1);
    outputs[0] = {"y", std::move(y)};
    return outputs;
  }

  int64_t Work(const Call& call) const override {
    return call.Input("x").value().elements() * dense_.outputs();
  }
  std::optional<int> RowAxes(const Call& call) const override { return AllButLastAxis(call); }

 private:
  Dense dense_;
};

}  // namespace

absl::StatusOr<std::optional<DType>> PrecisionNamed(const std::string& name) {
  if (name.empty()) return std::nullopt;
  const absl::StatusOr<DType> dtype = DTypeNamed(name);
  if (dtype.ok() && (WidensToF32(*dtype) || *dtype == DType::kI8)) return *dtype;
  return Invalid("got ", Quote(name), ", expected f32, f16, bf16 or int8");
}

absl::StatusOr<Dense> LoadDense(const v1::DenseConfig& config, TensorFinder& finder,
                                const Engine& engine) {
  DenseOptions options = {.isa = engine.isa, .device = engine.device};
  LANEWISE_ASSIGN_OR_RETURN(options.activation,
                            InContext("dense.activation", ActivationNamed(config.activation())));
  LANEWISE_ASSIGN_OR_RETURN(options.precision,
                            InContext("dense.precision", PrecisionNamed(config.precision())));
  LANEWISE_ASSIGN_OR_RETURN(const bool transposed,
                            IsSecondChoice("dense.layout", config.layout(), "NK", "KN"));
  if (transposed) {
    LANEWISE_ASSIGN_OR_RETURN(const auto found, finder.FindWeight("dense.weight", config.weight()));
    LANEWISE_RETURN_IF_ERROR(InContext("dense", found[0].CheckNotTransposed(config.layout())));
  }
  // The tensors are read in the order of their keys, as the fingerprint hashes them.
  LANEWISE_ASSIGN_OR_RETURN(const auto bias, finder.Read("dense.bias", config.bias()));
  LANEWISE_ASSIGN_OR_RETURN(const auto scale, finder.Read("dense.scale", config.scale()));
  LANEWISE_ASSIGN_OR_RETURN(const Tensor weight,
                            finder.ReadWeight("dense.weight", config.weight()));
  const DenseWeights weights = {weight.view(), transposed, ViewOf(bias), ViewOf(scale)};
  return InContext(finder.Context("dense", config.weight()), Dense::Pack(weights, options));
}

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::DenseConfig& config,
                                                 TensorFinder& finder, const Engine& engine) {
  LANEWISE_ASSIGN_OR_RETURN(Dense dense, LoadDense(config, finder, engine));
  return std::make_unique<DenseModel>(std::move(dense));
}

}  // namespace lanewise
