#include "server/models/layers/sparse_model.h"

#include "absl/strings/str_format.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/models/load/manifest.h"
#include "server/models/stacked_model.h"

namespace lanewise {
namespace {

ModelDescription Describe(const Sparse& sparse) {
  const PackedSparse& packed = sparse.packed();
  const SparseOptions& options = sparse.options();
  const auto rows_of = [&](int64_t length) {
    return options.transposed ? Shape{length, -1} : Shape{-1, length};
  };
  return {
      .op = "sparse",
      .inputs = {{"x", DType::kU8, rows_of(packed.inputs), /*optional=*/false, /*per_row=*/true},
                 {"sums", DType::kI32, rows_of(packed.outputs), /*optional=*/true,
                  /*per_row=*/true}},
      .outputs = {{"y", options.quantization.DefaultOutput(), rows_of(packed.outputs)}},
      .parameters = {"x_scale", "x_zero_point", "y_scale", "y_zero_point", "output_dtype"},
      .weight_bytes = packed.bytes(),
      .properties = {{"inputs", absl::StrCat(packed.inputs)},
                     {"outputs", absl::StrCat(packed.outputs)},
                     {"block_density", absl::StrFormat("%.4g", packed.density)},
                     {"kernel", packed.kernel == SparseKernel::kDense ? "dense" : "sparse"},
                     {"activation", options.relu ? "relu" : "none"}}};
}

class SparseModel : public StackedModel {
 public:
  explicit SparseModel(Sparse sparse)
      : StackedModel(Describe(sparse)), sparse_(std::move(sparse)) {}

  absl::StatusOr<std::vector<NamedTensor>> Compute(const Call& call,
                                                   const Engine& engine) const override {
    SparseInput input = {.x = call.Input("x").value(), .sums = call.Input("sums")};
    Quantization& given = input.quantization;
    LANEWISE_ASSIGN_OR_RETURN(given.x_scale, call.NumberParameter("x_scale"));
    LANEWISE_ASSIGN_OR_RETURN(given.x_zero_point, call.IntParameter("x_zero_point"));
    LANEWISE_ASSIGN_OR_RETURN(given.y_scale, call.NumberParameter("y_scale"));
    LANEWISE_ASSIGN_OR_RETURN(given.y_zero_point, call.IntParameter("y_zero_point"));
    LANEWISE_ASSIGN_OR_RETURN(input.output_dtype, call.DTypeParameter("output_dtype"));
    LANEWISE_ASSIGN_OR_RETURN(Tensor y, sparse_.Apply(input, engine.pool, engine.limits));
    std::vector<NamedTensor> outputs(1);
    outputs[0] = {"y", std::move(y)};
    return outputs;
  }

  int64_t Work(const Call& call) const override {
    const PackedSparse& packed = sparse_.packed();
    return SaturatingProduct(
        {call.Input("x").value().elements() / packed.inputs, 2 * packed.bands.back().work});
  }
  std::optional<int> RowAxes(const Call& call) const override {
    return sparse_.options().transposed ? std::nullopt : AllButLastAxis(call);
  }

 private:
  Sparse sparse_;
};

absl::StatusOr<SparseOptions> ReadOptions(const v1::SparseConfig& config, Isa isa) {
  SparseOptions options = {.isa = isa};
  LANEWISE_ASSIGN_OR_RETURN(options.transposed,
                            IsSecondChoice("sparse.x_layout", config.x_layout(), "NK", "KN"));
  LANEWISE_ASSIGN_OR_RETURN(
      options.relu, IsSecondChoice("sparse.activation", config.activation(), "none", "relu"));
  LANEWISE_ASSIGN_OR_RETURN(const bool dense,
                            IsSecondChoice("sparse.kernel", config.kernel(), "sparse", "dense"));
  if (!config.kernel().empty())
    options.kernel = dense ? SparseKernel::kDense : SparseKernel::kSparse;
  if (config.has_x_scale()) options.quantization.x_scale = config.x_scale();
  if (config.has_x_zero_point()) options.quantization.x_zero_point = config.x_zero_point();
  if (config.has_y_scale()) options.quantization.y_scale = config.y_scale();
  if (config.has_y_zero_point()) options.quantization.y_zero_point = config.y_zero_point();
  return options;
}

absl::Status CheckSciPyFormat(TensorFinder& finder) {
  LANEWISE_ASSIGN_OR_RETURN(const auto found, finder.Find("sparse.format", "format"));
  // The format is an npy file of three letters. CSC would pass every other check if it is square.
  const StoredTensor& stored = found[0];
  std::string format(3, '?');
  if (!stored.dtype && stored.elements() >= 3)
    LANEWISE_RETURN_IF_ERROR(stored.read(stored.elements() - 3, 3, format.data()));
  if (format != "bsr" && format != "csr") {
    return Invalid(finder.Context("sparse", ""), ": got SciPy format ", Quote(format),
                   ", expected bsr or csr; save matrix.tocsr()");
  }
  return absl::OkStatus();
}

absl::Status AdoptSciPyFile(TensorFinder& finder, v1::SparseConfig& config) {
  LANEWISE_ASSIGN_OR_RETURN(const Tensor shape, finder.ReadWeight("sparse.shape", "shape"));
  LANEWISE_RETURN_IF_ERROR(InContext("sparse: shape", CheckIntegers(shape.view())));
  for (int64_t i = 0; i < std::min<int64_t>(shape.view().elements(), kMaxRank); ++i) {
    config.add_shape(
        static_cast<int32_t>(std::clamp<int64_t>(IntegerAt(shape.view(), i), -1, INT32_MAX)));
  }
  config.set_weight("data");
  config.set_indices("indices");
  config.set_indptr("indptr");
  return absl::OkStatus();
}

absl::StatusOr<Sparse> Pack(const v1::SparseConfig& config, TensorFinder& finder,
                            const SparseOptions& options) {
  // The tensors are read in the order of their keys, as the fingerprint hashes them.
  LANEWISE_ASSIGN_OR_RETURN(const auto bias, finder.Read("sparse.bias", config.bias()));
  LANEWISE_ASSIGN_OR_RETURN(const auto indices, finder.Read("sparse.indices", config.indices()));
  LANEWISE_ASSIGN_OR_RETURN(const auto indptr, finder.Read("sparse.indptr", config.indptr()));
  LANEWISE_ASSIGN_OR_RETURN(const Tensor weight,
                            finder.ReadWeight("sparse.weight", config.weight()));
  LANEWISE_ASSIGN_OR_RETURN(const auto scales,
                            finder.Read("sparse.weight_scales", config.weight_scales()));
  SparseWeights weights = {.weight = weight.view(), .scale = ViewOf(scales), .bias = ViewOf(bias)};
  if (indices && indptr && config.shape_size() == 2) {
    weights.index = {indices->view(), indptr->view(), config.shape(0), config.shape(1)};
  } else if (indices || indptr || !config.shape().empty()) {
    return Invalid("sparse: expected indices, indptr and a shape of [M, K] together");
  }
  LANEWISE_ASSIGN_OR_RETURN(weights.per_tensor, IsSecondChoice("sparse.quantize", config.quantize(),
                                                               "per_channel", "per_tensor"));
  if (config.has_quantize() && weight.dtype == DType::kI8)
    return Invalid("sparse.quantize: is for float weights, but these are int8");
  LANEWISE_RETURN_IF_ERROR(
      CheckScale("sparse.weight_scale", config.has_weight_scale() ? config.weight_scale() : 1));
  const auto scale = static_cast<float>(config.weight_scale());
  if (config.has_weight_scale()) weights.scale = TensorView::Of<float>({&scale, 1}, {});
  return InContext(finder.Context("sparse", config.weight()), Sparse::Pack(weights, options));
}

}  // namespace

absl::Status NameSciPyParts(TensorFinder& finder, v1::SparseConfig& config) {
  const bool unnamed = config.weight().empty() && config.shape().empty();
  if (!finder.FileHas("format") || (!unnamed && config.indptr() != "indptr"))
    return absl::OkStatus();
  LANEWISE_RETURN_IF_ERROR(CheckSciPyFormat(finder));
  return unnamed ? AdoptSciPyFile(finder, config) : absl::OkStatus();
}

absl::StatusOr<Sparse> LoadSparse(const v1::SparseConfig& config, TensorFinder& finder,
                                  const Engine& engine) {
  LANEWISE_ASSIGN_OR_RETURN(const SparseOptions options, ReadOptions(config, engine.isa));
  v1::SparseConfig named = config;
  LANEWISE_RETURN_IF_ERROR(NameSciPyParts(finder, named));
  return Pack(named, finder, options);
}

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::SparseConfig& config,
                                                 TensorFinder& finder, const Engine& engine) {
  LANEWISE_ASSIGN_OR_RETURN(Sparse sparse, LoadSparse(config, finder, engine));
  return std::make_unique<SparseModel>(std::move(sparse));
}

}  // namespace lanewise
