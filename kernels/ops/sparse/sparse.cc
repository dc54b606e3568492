#include "kernels/ops/sparse/sparse.h"

#include "kernels/base/floats.h"
#include "kernels/base/status_macros.h"
#include "kernels/isa/dispatch.h"
#include "kernels/ops/sparse/product.h"
#include "kernels/ops/values/values.h"
#include "kernels/runtime/float_mode.h"
#include "kernels/runtime/scratch.h"

namespace lanewise {

LANEWISE_DEFINE_BYTE_DOT_DISPATCH(SparseKernels)

namespace {

absl::StatusOr<Shape> OutputShape(const TensorView& x, bool transposed,
                                  const PackedSparse& packed) {
  if (x.dtype != DType::kU8 && !WidensToF32(x.dtype)) {
    return Invalid("got ", DTypeName(x.dtype), ", expected uint8, f32, f16 or bf16");
  }
  LANEWISE_RETURN_IF_ERROR(x.dtype == DType::kU8 ? x.Validate() : CheckFloats(x));
  Shape shape = x.shape;
  if (shape.empty() || (transposed ? shape.front() : shape.back()) != packed.inputs) {
    return Invalid("got shape ", ShapeString(shape), ", expected ", transposed ? "[" : "[..., ",
                   packed.inputs, transposed ? ", ...]" : "]");
  }
  (transposed ? shape.front() : shape.back()) = packed.outputs;
  return shape;
}

absl::Status CheckSums(const TensorView& sums, const Shape& shape) {
  LANEWISE_RETURN_IF_ERROR(sums.Validate());
  if (sums.dtype == DType::kI32 && sums.shape == shape) return absl::OkStatus();
  return Invalid("got ", DTypeName(sums.dtype), " ", ShapeString(sums.shape), ", expected int32 ",
                 ShapeString(shape));
}

absl::StatusOr<Scratch> Quantized(const TensorView& x, const Quantization& quantization,
                                  const SparseKernels& kernels, ThreadPool& pool) {
  LANEWISE_ASSIGN_OR_RETURN(Scratch bytes, Scratch::Borrow(x.elements()));
  pool.ParallelForRanges(x.elements(), 1 << 15, [&](int64_t begin, int64_t end) {
    kernels.quantize(Skip(ValuesIn{x.dtype, x.bytes.data()}, begin), end - begin,
                     static_cast<float>(*quantization.x_scale),
                     static_cast<int32_t>(quantization.x_zero_point.value_or(0)),
                     reinterpret_cast<uint8_t*>(bytes.data()) + begin);
  });
  return bytes;
}

SparseProduct ProductOf(const Sparse& sparse, const OutputRule& rule, int64_t rows) {
  return {.kernels = SparseKernelsFor(sparse.options().isa),
          .gemm_kernels = GemmKernelsFor(sparse.options().isa),
          .packed = sparse.packed(),
          .rule = rule,
          .transposed = sparse.options().transposed,
          .rows = rows};
}

}  // namespace

absl::StatusOr<Sparse> Sparse::Pack(const SparseWeights& weights, const SparseOptions& options) {
  const ScopedIeeeMode mode;
  LANEWISE_RETURN_IF_ERROR(CheckSupported(options.isa));
  LANEWISE_RETURN_IF_ERROR(options.quantization.Check());
  LANEWISE_ASSIGN_OR_RETURN(PackedSparse packed,
                            PackedSparse::From(weights, options.isa, options.kernel));
  // Scales that could never work are refused now, not at each call.
  if (options.quantization.x_scale && (options.quantization.y_scale || !packed.scales.empty())) {
    LANEWISE_RETURN_IF_ERROR(
        ChooseRule(options.quantization, options.quantization.DefaultOutput(), options.relu, packed)
            .status());
  }
  return Sparse(options, std::move(packed));
}

absl::StatusOr<Tensor> Sparse::Apply(const SparseInput& input, ThreadPool& pool,
                                     const Limits& limits) const {
  const ScopedIeeeMode mode;
  const TensorView& x = input.x;
  LANEWISE_ASSIGN_OR_RETURN(const Shape shape,
                            InContext("x", OutputShape(x, options_.transposed, packed_)));
  LANEWISE_RETURN_IF_ERROR(input.quantization.Check());
  const Quantization quantization = input.quantization.Or(options_.quantization);
  LANEWISE_ASSIGN_OR_RETURN(const OutputRule rule,
                            ChooseRule(quantization, input.output_dtype, options_.relu, packed_));
  if (input.sums) LANEWISE_RETURN_IF_ERROR(InContext("sums", CheckSums(*input.sums, shape)));
  LANEWISE_ASSIGN_OR_RETURN(const int64_t output_bytes,
                            InContext("y", ByteSize(rule.dtype, shape)));
  SparseProduct product = ProductOf(*this, rule, x.elements() / packed_.inputs);
  product.x = reinterpret_cast<const uint8_t*>(x.bytes.data());
  product.addends = input.sums ? input.sums->bytes.data() : nullptr;
  const bool floats = x.dtype != DType::kU8;
  LANEWISE_RETURN_IF_ERROR(limits.Check({
      .output_bytes = output_bytes,
      .scratch_bytes = SparseScratchBytes(product) + (floats ? x.elements() : 0),
      .multiply_adds = SaturatingProduct({product.rows, packed_.values.size()}),
  }));

  std::optional<Scratch> quantized;
  if (floats) {
    if (!quantization.x_scale)
      return Invalid("x_scale: missing, and needed to quantise ", DTypeName(x.dtype), " x");
    LANEWISE_RETURN_IF_ERROR(InContext("x", CheckFinite(x)));
    LANEWISE_ASSIGN_OR_RETURN(Scratch bytes, Quantized(x, quantization, product.kernels, pool));
    product.x = reinterpret_cast<const uint8_t*>(quantized.emplace(std::move(bytes)).data());
  }
  Tensor y = Tensor::Unfilled(rule.dtype, shape);
  product.supervisor = limits.supervisor;
  product.y = y.bytes.data();
  LANEWISE_RETURN_IF_ERROR(RunSparseProduct(product, pool));
  return y;
}

absl::Status Sparse::ApplyTo(const float* x, int64_t rows, float* y, ThreadPool& pool) const {
  const ScopedIeeeMode mode;
  LANEWISE_ASSIGN_OR_RETURN(const OutputRule rule,
                            ChooseRule(options_.quantization, DType::kF32, options_.relu, packed_));
  const int64_t count = rows * packed_.inputs;
  if (FindNonFinite(DType::kF32, x, count))
    return Invalid("got a NaN or an infinity, which a sparse layer cannot quantise");
  SparseProduct product = ProductOf(*this, rule, rows);
  LANEWISE_ASSIGN_OR_RETURN(
      const Scratch bytes,
      Quantized(TensorView::Of<float>({x, static_cast<size_t>(count)}, {count}),
                options_.quantization, product.kernels, pool));
  product.x = reinterpret_cast<const uint8_t*>(bytes.data());
  product.y = reinterpret_cast<char*>(y);
  return RunSparseProduct(product, pool);
}

Cost Sparse::CostOf(int64_t rows) const {
  return {.output_bytes = SaturatingProduct({rows, packed_.outputs, sizeof(float)}),
          .scratch_bytes = SparseScratchBytes(ProductOf(*this, {.dtype = DType::kF32}, rows)) +
                           rows * packed_.inputs,
          .multiply_adds = SaturatingProduct({rows, packed_.values.size()})};
}

}  // namespace lanewise
