#include "kernels/ops/dense/dense.h"

#include "kernels/base/floats.h"
#include "kernels/base/status_macros.h"
#include "kernels/ops/dense/device_product.h"
#include "kernels/ops/gemm/product.h"
#include "kernels/runtime/float_mode.h"

namespace lanewise {

namespace {

GemmProduct ProductOf(const DenseOptions& options, const StripsView& strips, const DenseRows& rows,
                      Supervisor* supervisor) {
  return {.kernels = GemmKernelsFor(options.isa),
          .values = ValueKernelsFor(options.isa),
          .packed = strips,
          .activation = options.activation,
          .rows = rows.count,
          .x = rows.x,
          .residual = rows.residual,
          .y = rows.y,
          .supervisor = supervisor};
}

}  // namespace

absl::StatusOr<Dense> Dense::Pack(const DenseWeights& weights, const DenseOptions& options) {
  const ScopedIeeeMode mode;
  LANEWISE_RETURN_IF_ERROR(CheckSupported(options.isa));
  const DType dtype = options.precision.value_or(weights.weight.dtype);
  if (options.precision && !WidensToF32(dtype) && dtype != DType::kI8) {
    return Invalid("precision: got ", DTypeName(dtype), ", expected f32, f16, bf16 or int8");
  }
  LANEWISE_ASSIGN_OR_RETURN(PackedMatrix packed,
                            PackedMatrix::From(weights, dtype, GemmKernelsFor(options.isa)));
  Dense dense(options, std::move(packed));
  if (options.device == nullptr || dtype == DType::kI8) return dense;
  LANEWISE_ASSIGN_OR_RETURN(const AlignedBuffer plain, dense.packed_.Unpack());
  LANEWISE_ASSIGN_OR_RETURN(
      dense.kept_,
      DeviceWeights::Keep(*options.device,
                          {plain.as<char>(), dense.outputs() * dense.inputs() * sizeof(float)},
                          dense.packed_.bias.data(), dense.outputs()));
  dense.packed_.values = {};
  return dense;
}

absl::StatusOr<Tensor> Dense::Apply(const DenseInput& input, ThreadPool& pool,
                                    const Limits& limits) const {
  const TensorView& x = input.x;
  LANEWISE_RETURN_IF_ERROR(InContext("x", CheckFloats(x)));
  if (x.shape.empty() || x.shape.back() != inputs()) {
    return Invalid("x: got shape ", ShapeString(x.shape), ", expected [..., ", inputs(), "]");
  }
  LANEWISE_ASSIGN_OR_RETURN(const DType dtype, OutputType(input.output_dtype, x.dtype));
  Shape shape = x.shape;
  shape.back() = outputs();
  LANEWISE_ASSIGN_OR_RETURN(const int64_t output_bytes, InContext("y", ByteSize(dtype, shape)));
  DenseRows rows = {.count = x.elements() / inputs(), .x = {x.dtype, x.bytes.data(), inputs()}};
  if (const auto& residual = input.residual) {
    LANEWISE_RETURN_IF_ERROR(InContext("residual", CheckFloats(*residual)));
    if (residual->shape != shape) {
      return Invalid("residual: got shape ", ShapeString(residual->shape), ", expected ",
                     ShapeString(shape));
    }
    rows.residual = {residual->dtype, residual->bytes.data(), outputs()};
  }
  Cost cost = CostOf(rows.count);
  cost.output_bytes = output_bytes;
  LANEWISE_RETURN_IF_ERROR(limits.Check(cost));

  Tensor y = Tensor::Unfilled(dtype, shape);
  rows.y = {dtype, y.bytes.data(), outputs()};
  LANEWISE_RETURN_IF_ERROR(ApplyTo(rows, pool, limits.supervisor));
  return y;
}

absl::Status Dense::ApplyTo(const DenseRows& rows, ThreadPool& pool, Supervisor* supervisor) const {
  const StripsView strips = packed_.view();
  const GemmProduct product = ProductOf(options_, strips, rows, supervisor);
  if (kept_) return RunDeviceProduct(product, *kept_);
  return precision() == DType::kI8 ? RunInt8Product(product, pool) : RunFloatProduct(product, pool);
}

Cost Dense::CostOf(int64_t rows) const {
  const StripsView strips = packed_.view();
  const GemmProduct product = ProductOf(options_, strips, {.count = rows}, nullptr);
  return {.output_bytes = SaturatingProduct({rows, outputs(), sizeof(float)}),
          .scratch_bytes = kept_                       ? DeviceScratchBytes(product)
                           : precision() == DType::kI8 ? Int8ScratchBytes(product)
                                                       : FloatScratchBytes(product),
          .multiply_adds = SaturatingProduct({rows, packed_.strips() * kStrip, packed_.depth()})};
}

bool Dense::AbsorbActivation(Activation activation) {
  if (options_.activation != Activation::kNone || !packed_.scale.empty()) return false;
  options_.activation = activation;
  return true;
}

bool Dense::AbsorbScale(absl::Span<const float> scale) {
  if (!packed_.scale.empty()) return false;
  packed_.scale.assign(scale.begin(), scale.end());
  packed_.scale.resize(packed_.strips() * kStrip);
  return true;
}

int64_t Dense::bytes() const {
  const size_t floats = packed_.bias.size() + packed_.scale.size() + packed_.quanta.size();
  return packed_.values.size() + floats * sizeof(float) + (kept_ ? kept_->bytes : 0);
}

}  // namespace lanewise
