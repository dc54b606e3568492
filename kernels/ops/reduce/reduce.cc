#include "kernels/ops/reduce/reduce.h"

#include <algorithm>
#include <cmath>

#include "kernels/base/status_macros.h"
#include "kernels/device/device.h"
#include "kernels/ops/shared/operands.h"

namespace lanewise {
namespace {

// In the order of the enum.
constexpr const char* kOps[] = {"sum",         "max",         "min",        "argmax",
                                "sum_squares", "error_count", "error_marks"};
static_assert(std::size(kOps) == static_cast<int>(ReduceOp::kErrorMarks) + 1);

absl::Status AddLabels(const ReduceInput& input, ReduceArgs& args) {
  const char* name = kOps[static_cast<int>(input.op)];
  if (input.op != ReduceOp::kErrorCount && input.op != ReduceOp::kErrorMarks) {
    if (!input.b && !input.threshold) return absl::OkStatus();
    return Invalid(input.b ? "b" : "threshold", ": is given, but ", name, " takes only a");
  }
  if (!input.b) return Invalid("b: missing, expected the labels for ", name);
  LANEWISE_RETURN_IF_ERROR(CheckSecondOperand(input.a, *input.b));
  if (input.b->shape != input.a.shape) {
    return Invalid("b: got shape ", ShapeString(input.b->shape), ", expected ",
                   ShapeString(input.a.shape), " as a has");
  }
  args.b = input.b->bytes.data();
  LANEWISE_ASSIGN_OR_RETURN(
      args.threshold,
      InContext("threshold", RoundToType(input.threshold.value_or(0.5), args.dtype)));
  return std::isnan(args.threshold) ? Invalid("threshold: got NaN, expected a number")
                                    : absl::OkStatus();
}

}  // namespace

absl::StatusOr<ReduceOp> ReduceOpNamed(absl::string_view name) {
  LANEWISE_ASSIGN_OR_RETURN(const int op, ChoiceNamed(name, kOps));
  return static_cast<ReduceOp>(op);
}

absl::StatusOr<Tensor> Reduce(const ReduceInput& input, ThreadPool& pool,
                              const RunOptions& options) {
  LANEWISE_RETURN_IF_ERROR(CheckSupported(options.isa));
  const TensorView& a = input.a;
  const ReduceOp op = input.op;
  LANEWISE_RETURN_IF_ERROR(InContext("a", CheckF32OrF64(a)));
  ReduceArgs args = {.op = op, .dtype = a.dtype, .a = a.bytes.data()};
  LANEWISE_RETURN_IF_ERROR(AddLabels(input, args));

  const bool marks = op == ReduceOp::kErrorMarks;
  const bool whole = input.whole || marks || a.shape.empty();
  args.length = whole ? a.elements() : a.shape.back();
  if (args.length == 0 &&
      (op == ReduceOp::kMax || op == ReduceOp::kMin || op == ReduceOp::kArgmax)) {
    return Invalid("a: got shape ", ShapeString(a.shape), ", but the ", kOps[static_cast<int>(op)],
                   " of an empty ", whole ? "tensor" : "row", " has no value");
  }
  const Shape shape =
      marks ? a.shape : Shape(a.shape.begin(), whole ? a.shape.begin() : a.shape.end() - 1);
  const DType dtype = ReduceOutputType(op, a.dtype);
  LANEWISE_ASSIGN_OR_RETURN(const int64_t output_bytes, InContext("y", ByteSize(dtype, shape)));
  args.rows = a.elements() / std::max<int64_t>(args.length, 1);
  LANEWISE_RETURN_IF_ERROR(options.limits.Check({.output_bytes = output_bytes,
                                                 .scratch_bytes = ReduceScratchBytes(args),
                                                 .multiply_adds = a.elements()}));
  if (args.rows == 0) return Tensor::Zeros(dtype, shape);

  Tensor y = Tensor::Unfilled(dtype, shape);
  args.y = y.bytes.data();
  const bool on_device = options.device != nullptr && options.device->Computes(a.dtype);
  LANEWISE_RETURN_IF_ERROR(on_device ? options.device->Reduce(args)
                                     : RunReduce(args, pool, options));
  return y;
}

}  // namespace lanewise
