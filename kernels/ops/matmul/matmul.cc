#include "kernels/ops/matmul/matmul.h"

#include <algorithm>

#include "kernels/base/sizes.h"
#include "kernels/base/status_macros.h"
#include "kernels/ops/matmul/kernel_table.h"
#include "kernels/ops/matmul/product.h"
#include "kernels/ops/shared/operands.h"

namespace lanewise {
namespace {

absl::Status CheckMatrices(const TensorView& tensor) {
  if (tensor.dtype != DType::kF32)
    return Invalid("got ", DTypeName(tensor.dtype), ", expected f32");
  LANEWISE_RETURN_IF_ERROR(CheckF32OrF64(tensor));
  if (tensor.shape.size() >= 2) return absl::OkStatus();
  return Invalid("got shape ", ShapeString(tensor.shape),
                 ", expected at least two axes; a vector is [1, K] or [K, 1]");
}

MatmulCall::Operand OperandOf(const TensorView& tensor, bool transposed, size_t rank) {
  Shape batch(rank - tensor.shape.size(), 1);
  batch.insert(batch.end(), tensor.shape.begin(), tensor.shape.end() - 2);
  return {reinterpret_cast<const float*>(tensor.bytes.data()), transposed, batch};
}

// The length of a matrix's axis 0 or 1, after any transposing.
int64_t Length(const TensorView& tensor, bool transposed, int axis) {
  return tensor.shape[tensor.shape.size() - 2 + (transposed ? 1 - axis : axis)];
}

// Rewrites the call as y^T = b^T a^T, which has the same products in the same order.
void Mirror(MatmulCall& call) {
  std::swap(call.a, call.b);
  std::swap(call.rows, call.columns);
}

// Describes the same bytes anew, in whichever way is the quickest to multiply.
void Simplify(MatmulCall& call, bool on_device) {
  if (call.rows == 1 || call.depth == 1) call.a.transposed = false;
  if (call.b.matrices() == 1 && !call.a.transposed) {
    call.rows *= std::exchange(call.matrices, 1);
    call.batch = call.a.batch = call.b.batch = {};
  }
  // So few columns would leave most lanes idle. Mirrored, the long side lies across the lanes.
  if (call.columns < call.rows && call.columns <= (on_device ? 1 : kMostRowsByTransposedB)) {
    Mirror(call);
    call.a.transposed = !call.a.transposed && call.rows > 1;
    call.b.transposed = !call.b.transposed;
    call.y_transposed = call.rows > 1;
  }
  if (call.depth == 1) call.b.transposed = false;
}

// The result's lengths may still be 0, and its count of matrices is not yet set.
absl::StatusOr<MatmulCall> CheckShapes(const MatmulInput& input) {
  const auto& [a, b, transpose_a, transpose_b, column_major] = input;
  LANEWISE_RETURN_IF_ERROR(InContext("a", CheckMatrices(a)));
  LANEWISE_RETURN_IF_ERROR(InContext("b", CheckMatrices(b)));
  const size_t rank = std::max(a.shape.size(), b.shape.size());
  MatmulCall call = {.rows = Length(a, transpose_a, 0),
                     .depth = Length(a, transpose_a, 1),
                     .columns = Length(b, transpose_b, 1),
                     .a = OperandOf(a, transpose_a, rank),
                     .b = OperandOf(b, transpose_b, rank)};
  if (Length(b, transpose_b, 0) != call.depth) {
    return Invalid("b: got shape ", ShapeString(b.shape), ", expected [..., ",
                   transpose_b ? absl::StrCat("N, ", call.depth) : absl::StrCat(call.depth, ", N"),
                   "] for a of shape ", ShapeString(a.shape), transpose_a ? ", transposed" : "");
  }
  for (size_t axis = 0; axis < rank - 2; ++axis) {
    const int64_t of_a = call.a.batch[axis];
    const int64_t of_b = call.b.batch[axis];
    if (of_a != of_b && of_a != 1 && of_b != 1) {
      return Invalid("b: got shape ", ShapeString(b.shape),
                     ", expected leading axes that broadcast with those of a, ",
                     ShapeString(a.shape));
    }
    call.batch.push_back(of_a == 1 ? of_b : of_a);
  }
  return call;
}

Shape ShapeOf(const MatmulCall& call) {
  Shape shape = call.batch;
  shape.insert(shape.end(), {call.rows, call.columns});
  return shape;
}

// `make_y` is called once the cost has passed the limits.
absl::Status Multiply(const MatmulInput& input, ThreadPool& pool, const RunOptions& options,
                      bool counts_y, absl::FunctionRef<float*(const Shape&)> make_y) {
  LANEWISE_RETURN_IF_ERROR(CheckSupported(options.isa));
  LANEWISE_ASSIGN_OR_RETURN(MatmulCall call, CheckShapes(input));
  const Shape shape = ShapeOf(call);
  LANEWISE_ASSIGN_OR_RETURN(const int64_t bytes, InContext("y", ByteSize(DType::kF32, shape)));
  const int64_t floats = bytes / static_cast<int64_t>(sizeof(float));
  Cost cost = {.output_bytes = counts_y ? bytes : 0};
  if (floats == 0 || call.depth == 0) {
    LANEWISE_RETURN_IF_ERROR(options.limits.Check(cost));
    std::fill_n(make_y(shape), floats, 0.0F);
    return absl::OkStatus();
  }
  call.matrices = floats / call.rows / call.columns;
  if (input.column_major) Mirror(call);
  Simplify(call, options.device != nullptr);
  cost.scratch_bytes = options.device != nullptr ? DeviceMatmulScratchBytes(call)
                                                 : MatmulScratchBytes(call, options.isa);
  // Columns are rounded up, since an empty lane costs as much as a full one.
  cost.multiply_adds =
      SaturatingProduct({call.matrices, call.rows, call.depth, RoundUp(call.columns, 16)});
  LANEWISE_RETURN_IF_ERROR(options.limits.Check(cost));
  call.y = make_y(shape);
  return options.device != nullptr ? RunDeviceMatmul(call, options)
                                   : RunMatmul(call, pool, options);
}

}  // namespace

int64_t MatmulWork(const MatmulInput& input) {
  const absl::StatusOr<MatmulCall> call = CheckShapes(input);
  if (!call.ok()) return 0;
  int64_t count = WorkOf(call->rows, call->depth, call->columns);
  for (const int64_t length : call->batch) count = SaturatingProduct({count, length});
  return count;
}

absl::StatusOr<Shape> MatmulShape(const MatmulInput& input) {
  LANEWISE_ASSIGN_OR_RETURN(const MatmulCall call, CheckShapes(input));
  return ShapeOf(call);
}

absl::Status MatmulInto(const MatmulInput& input, float* y, ThreadPool& pool,
                        const RunOptions& options) {
  return Multiply(input, pool, options, /*counts_y=*/false,
                  [&](const Shape& /*shape*/) { return y; });
}

absl::StatusOr<Tensor> Matmul(const MatmulInput& input, ThreadPool& pool,
                              const RunOptions& options) {
  Tensor y;
  LANEWISE_RETURN_IF_ERROR(
      Multiply(input, pool, options, /*counts_y=*/true, [&](const Shape& shape) {
        y = Tensor::Unfilled(DType::kF32, shape);
        return y.mutable_values<float>().data();
      }));
  return y;
}

}  // namespace lanewise
