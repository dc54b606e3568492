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

MatmulJob::Operand OperandOf(const TensorView& tensor, bool transposed, size_t rank) {
  Shape batch(rank - tensor.shape.size(), 1);
  batch.insert(batch.end(), tensor.shape.begin(), tensor.shape.end() - 2);
  return {reinterpret_cast<const float*>(tensor.bytes.data()), transposed, batch};
}

// The length of a matrix's axis 0 or 1, after any transposing.
int64_t Length(const TensorView& tensor, bool transposed, int axis) {
  return tensor.shape[tensor.shape.size() - 2 + (transposed ? 1 - axis : axis)];
}

// y^T = b^T a^T, which has the same products in the same order.
void Mirror(MatmulJob& job) {
  std::swap(job.a, job.b);
  std::swap(job.rows, job.columns);
}

// The same bytes, described in whichever way is the quickest to multiply.
void Simplify(MatmulJob& job, bool on_device) {
  if (job.rows == 1 || job.depth == 1) job.a.transposed = false;
  if (job.b.matrices() == 1 && !job.a.transposed) {
    job.rows *= std::exchange(job.matrices, 1);
    job.batch = job.a.batch = job.b.batch = {};
  }
  // So few columns would leave most lanes idle. As rows they fill them.
  if (job.columns < job.rows && job.columns <= (on_device ? 1 : kMostRowsByTransposedB)) {
    Mirror(job);
    job.a.transposed = !job.a.transposed && job.rows > 1;
    job.b.transposed = !job.b.transposed;
    job.y_transposed = job.rows > 1;
  }
  if (job.depth == 1) job.b.transposed = false;
}

// Its lengths may still be 0, and its count of matrices is not set.
absl::StatusOr<MatmulJob> CheckShapes(const MatmulInput& input) {
  const auto& [a, b, transpose_a, transpose_b, column_major] = input;
  LANEWISE_RETURN_IF_ERROR(InContext("a", CheckMatrices(a)));
  LANEWISE_RETURN_IF_ERROR(InContext("b", CheckMatrices(b)));
  const size_t rank = std::max(a.shape.size(), b.shape.size());
  MatmulJob job = {.rows = Length(a, transpose_a, 0),
                   .depth = Length(a, transpose_a, 1),
                   .columns = Length(b, transpose_b, 1),
                   .a = OperandOf(a, transpose_a, rank),
                   .b = OperandOf(b, transpose_b, rank)};
  if (Length(b, transpose_b, 0) != job.depth) {
    return Invalid("b: got shape ", ShapeString(b.shape), ", expected [..., ",
                   transpose_b ? absl::StrCat("N, ", job.depth) : absl::StrCat(job.depth, ", N"),
                   "] for a of shape ", ShapeString(a.shape), transpose_a ? ", transposed" : "");
  }
  for (size_t axis = 0; axis < rank - 2; ++axis) {
    const int64_t of_a = job.a.batch[axis];
    const int64_t of_b = job.b.batch[axis];
    if (of_a != of_b && of_a != 1 && of_b != 1) {
      return Invalid("b: got shape ", ShapeString(b.shape),
                     ", expected leading axes that broadcast with those of a, ",
                     ShapeString(a.shape));
    }
    job.batch.push_back(of_a == 1 ? of_b : of_a);
  }
  return job;
}

Shape ShapeOf(const MatmulJob& job) {
  Shape shape = job.batch;
  shape.insert(shape.end(), {job.rows, job.columns});
  return shape;
}

// `make_y` is called once the cost has passed the limits.
absl::Status Multiply(const MatmulInput& input, ThreadPool& pool, const RunOptions& options,
                      bool counts_y, absl::FunctionRef<float*(const Shape&)> make_y) {
  LANEWISE_RETURN_IF_ERROR(CheckSupported(options.isa));
  LANEWISE_ASSIGN_OR_RETURN(MatmulJob job, CheckShapes(input));
  const Shape shape = ShapeOf(job);
  LANEWISE_ASSIGN_OR_RETURN(const int64_t bytes, InContext("y", ByteSize(DType::kF32, shape)));
  const int64_t floats = bytes / static_cast<int64_t>(sizeof(float));
  Cost cost = {.output_bytes = counts_y ? bytes : 0};
  if (floats == 0 || job.depth == 0) {
    LANEWISE_RETURN_IF_ERROR(options.limits.Check(cost));
    std::fill_n(make_y(shape), floats, 0.0F);
    return absl::OkStatus();
  }
  job.matrices = floats / job.rows / job.columns;
  if (input.column_major) Mirror(job);
  Simplify(job, options.device != nullptr);
  cost.scratch_bytes = options.device != nullptr ? DeviceMatmulScratchBytes(job)
                                                 : MatmulScratchBytes(job, options.isa);
  // The lanes are worked whether or not there are columns for them.
  cost.multiply_adds =
      SaturatingProduct({job.matrices, job.rows, job.depth, RoundUp(job.columns, 16)});
  LANEWISE_RETURN_IF_ERROR(options.limits.Check(cost));
  job.y = make_y(shape);
  return options.device != nullptr ? RunDeviceMatmul(job, options) : RunMatmul(job, pool, options);
}

}  // namespace

int64_t MatmulWork(const MatmulInput& input) {
  const absl::StatusOr<MatmulJob> job = CheckShapes(input);
  if (!job.ok()) return 0;
  int64_t count = WorkOf(job->rows, job->depth, job->columns);
  for (const int64_t length : job->batch) count = SaturatingProduct({count, length});
  return count;
}

absl::StatusOr<Shape> MatmulShape(const MatmulInput& input) {
  LANEWISE_ASSIGN_OR_RETURN(const MatmulJob job, CheckShapes(input));
  return ShapeOf(job);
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
