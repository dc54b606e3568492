#include "kernels/ops/gemm/packing.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/base/floats.h"
#include "kernels/base/status_macros.h"
#include "kernels/isa/dispatch.h"
#include "kernels/ops/values/values.h"

namespace lanewise {

LANEWISE_DEFINE_BYTE_DOT_DISPATCH(GemmKernels)

namespace {

absl::Status ReadShape(const MatrixWeights& weights, PackedMatrix& packed) {
  LANEWISE_RETURN_IF_ERROR(CheckFloats(weights.weight));
  const Shape& shape = weights.weight.shape;
  if (!IsMatrix(shape))
    return Invalid("got shape ", ShapeString(shape), ", expected [N, K] or [N, K, 1]");
  packed.outputs = shape[weights.transposed ? 1 : 0];
  packed.inputs = shape[weights.transposed ? 0 : 1];
  const int64_t most =
      packed.dtype == DType::kI8 ? PackedMatrix::kMaxInt8Inputs : PackedMatrix::kMaxAxis;
  if (weights.weight.elements() == 0 || packed.outputs > PackedMatrix::kMaxAxis ||
      packed.inputs > most) {
    return Invalid("got shape ", ShapeString(shape), ", expected N from 1 to ",
                   PackedMatrix::kMaxAxis, " and K from 1 to ", most);
  }
  return CheckFinite(weights.weight);
}

// The weights of outputs `first` to `first + count`, as f32 [count][K].
void ReadOutputs(const MatrixWeights& weights, const PackedMatrix& packed, int64_t first,
                 int64_t count, float* out) {
  const ValuesIn all = {weights.weight.dtype, weights.weight.bytes.data(), 0};
  if (weights.transposed) {
    float line[kStrip];
    for (int64_t k = 0; k < packed.inputs; ++k) {
      WidenToF32(all.dtype, Skip(all, k * packed.outputs + first).data, count, line);
      for (int64_t n = 0; n < count; ++n) out[n * packed.inputs + k] = line[n];
    }
  } else {
    WidenToF32(all.dtype, Skip(all, first * packed.inputs).data, count * packed.inputs, out);
  }
  ZeroSubnormals(DType::kF32, out, count * packed.inputs);
}

// Where weight k of a strip's output n lies, if kTogether values of k share a lane.
template <int kTogether>
int64_t PlaceOf(int64_t n, int64_t k) {
  return (k / kTogether * kStrip + n) * kTogether + k % kTogether;
}

template <typename Weight, int kTogether>
absl::Status StoreFloats(const float* row, int64_t output, PackedMatrix& packed) {
  auto* strip =
      reinterpret_cast<Weight*>(packed.values.as<char>() + output / kStrip * packed.strip_bytes);
  for (int64_t k = 0; k < packed.inputs; ++k) {
    Weight& stored = strip[PlaceOf<kTogether>(output % kStrip, k)];
    Narrow(row[k], stored);
    if (std::isinf(Widen(stored))) {
      return Invalid("the value ", row[k], " of output ", output, ", input ", k, " overflows ",
                     DTypeName(packed.dtype));
    }
  }
  return absl::OkStatus();
}

absl::Status StoreInt8(const float* row, int64_t output, int offset, PackedMatrix& packed) {
  float max_abs = 0;
  for (int64_t k = 0; k < packed.inputs; ++k) max_abs = std::max(max_abs, std::abs(row[k]));
  const float quantum = packed.quanta[output] =
      std::max(max_abs / 127, std::numeric_limits<float>::min());
  uint8_t* strip = packed.values.as<uint8_t>() + output / kStrip * packed.strip_bytes;
  for (int64_t k = 0; k < packed.inputs; ++k) {
    strip[PlaceOf<4>(output % kStrip, k)] = static_cast<int>(std::rint(row[k] / quantum)) + offset;
  }
  return absl::OkStatus();
}

absl::Status StoreAll(const MatrixWeights& weights, int offset, PackedMatrix& packed) {
  LANEWISE_RETURN_IF_ERROR(ReadShape(weights, packed));
  const DType dtype = packed.dtype;
  // The extra line puts a tile's float strips in different cache sets.
  packed.strip_bytes =
      packed.depth() * kStrip * DTypeSize(dtype) + (dtype == DType::kI8 ? 0 : kCacheLine);
  LANEWISE_ASSIGN_OR_RETURN(packed.values,
                            AlignedBuffer::Allocate(packed.strips() * packed.strip_bytes));
  if (dtype == DType::kI8) packed.quanta.resize(packed.strips() * kStrip);
  std::vector<float> rows(std::min(kStrip, packed.outputs) * packed.inputs);
  for (int64_t n = 0; n < packed.outputs; ++n) {
    if (n % kStrip == 0)
      ReadOutputs(weights, packed, n, std::min(kStrip, packed.outputs - n), rows.data());
    const float* row = &rows[n % kStrip * packed.inputs];
    LANEWISE_RETURN_IF_ERROR((dtype == DType::kF32    ? StoreFloats<float, 1>(row, n, packed)
                              : dtype == DType::kF16  ? StoreFloats<F16, 1>(row, n, packed)
                              : dtype == DType::kBF16 ? StoreFloats<BF16, 2>(row, n, packed)
                                                      : StoreInt8(row, n, offset, packed)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PackedMatrix> PackedMatrix::From(const MatrixWeights& weights, DType dtype,
                                                const GemmKernels& kernels) {
  PackedMatrix packed = {{.dtype = dtype}};
  LANEWISE_RETURN_IF_ERROR(InContext("weight", StoreAll(weights, kernels.weight_offset, packed)));
  const int64_t padded = packed.strips() * kStrip;
  LANEWISE_ASSIGN_OR_RETURN(packed.bias,
                            InContext("bias", PerOutput(weights.bias, packed.outputs, padded)));
  if (weights.scale) {
    LANEWISE_ASSIGN_OR_RETURN(packed.scale,
                              InContext("scale", PerOutput(weights.scale, packed.outputs, padded)));
  }
  return packed;
}

absl::StatusOr<AlignedBuffer> PackedMatrix::Unpack() const {
  LANEWISE_ASSIGN_OR_RETURN(AlignedBuffer plain,
                            AlignedBuffer::Allocate(outputs * inputs * sizeof(float)));
  std::vector<float> strip(depth() * kStrip);
  for (int64_t n = 0; n < outputs; ++n) {
    if (n % kStrip == 0)
      WidenToF32(dtype, values.as<char>() + n / kStrip * strip_bytes, std::ssize(strip),
                 strip.data());
    for (int64_t k = 0; k < inputs; ++k) {
      plain.as<float>()[n * inputs + k] =
          strip[dtype == DType::kBF16 ? PlaceOf<2>(n % kStrip, k) : PlaceOf<1>(n % kStrip, k)];
    }
  }
  return plain;
}

}  // namespace lanewise
