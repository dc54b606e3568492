#include "kernels/ops/elementwise/elementwise.h"

#include <algorithm>

#include "kernels/base/sizes.h"
#include "kernels/base/status_macros.h"
#include "kernels/device/device.h"
#include "kernels/isa/dispatch.h"
#include "kernels/ops/shared/operands.h"
#include "kernels/runtime/slices.h"

namespace lanewise {

LANEWISE_DEFINE_DISPATCH(ElementwiseKernels)

namespace {

// In the order of the enum.
constexpr const char* kOps[] = {"square", "multiply", "add", "subtract", "min", "max"};
static_assert(std::size(kOps) == static_cast<int>(ElementwiseOp::kMax) + 1);

// Checks a call, and returns the operand that has the output's shape.
absl::StatusOr<const TensorView*> Check(const ElementwiseInput& input, const RunOptions& options) {
  LANEWISE_RETURN_IF_ERROR(CheckSupported(options.isa));
  const auto& [op, a, b, scalar] = input;
  LANEWISE_RETURN_IF_ERROR(InContext("a", CheckF32OrF64(a)));
  if (op == ElementwiseOp::kSquare && (b || scalar))
    return Invalid(b ? "b" : "scalar", ": is given, but square takes only a");
  if (op != ElementwiseOp::kSquare && b.has_value() == scalar.has_value()) {
    return Invalid("b: ", kOps[static_cast<int>(op)], " got ", b ? "both b and" : "neither b nor",
                   " scalar, expected one of them");
  }
  if (b) {
    LANEWISE_RETURN_IF_ERROR(CheckSecondOperand(a, *b));
    if (b->shape != a.shape && !a.shape.empty() && !b->shape.empty()) {
      return Invalid("b: got shape ", ShapeString(b->shape), ", expected ", ShapeString(a.shape),
                     " as a has, or []");
    }
  }
  const TensorView* full = input.a_gives_the_shape() ? &a : &b.value();
  LANEWISE_RETURN_IF_ERROR(options.limits.Check(
      {.output_bytes = std::ssize(full->bytes), .multiply_adds = full->elements()}));
  return full;
}

// NOLINTNEXTLINE(readability-non-const-parameter): written through the args.
absl::Status Run(const ElementwiseInput& input, const TensorView& full, char* y, ThreadPool& pool,
                 const RunOptions& options) {
  const DType dtype = full.dtype;
  LANEWISE_ASSIGN_OR_RETURN(const double wide,
                            InContext("scalar", RoundToType(input.scalar.value_or(0), dtype)));
  const auto narrow = static_cast<float>(dtype == DType::kF32 ? wide : 0);
  const char* scalar = dtype == DType::kF32 ? reinterpret_cast<const char*>(&narrow)
                                            : reinterpret_cast<const char*>(&wide);
  const TensorView& b = input.b ? *input.b : input.a;
  const ElementwiseArgs args = {.op = input.op,
                                .dtype = dtype,
                                .count = full.elements(),
                                .a = input.a.bytes.data(),
                                .b = input.scalar ? scalar : b.bytes.data(),
                                .a_repeats = input.a.shape != full.shape,
                                .b_repeats = input.scalar || b.shape != full.shape,
                                .y = y};
  if (args.count == 0) return absl::OkStatus();
  if (options.device != nullptr && options.device->Computes(dtype))
    return options.device->Elementwise(args);

  constexpr int64_t kUnitBytes = 256 << 10;  // The least work that is worth waking a thread for.
  constexpr int64_t kCachedBytes = 512 << 10;
  const int64_t bytes = std::ssize(full.bytes);
  // The server writes y over an input that has just arrived. Receiving it took several copies, so
  // even a smaller one has partly left the cache.
  const bool from_memory = bytes > (y == args.a ? kCachedBytes / 4 : kCachedBytes * pool.threads());
  return RunInSlices({CeilDiv(bytes, kUnitBytes), 1, kUnitBytes * kMultiplyAddsPerByte}, pool,
                     options.limits.supervisor, [&](int64_t begin, int64_t end) {
                       const int64_t first = begin * kUnitBytes;
                       ElementwiseArgs part = args;
                       part.count = (std::min(end * kUnitBytes, bytes) - first) / DTypeSize(dtype);
                       if (!args.a_repeats) part.a += first;
                       if (!args.b_repeats) part.b += first;
                       part.y += first;
                       ElementwiseKernelsFor(options.isa).apply(part, from_memory);
                       return absl::OkStatus();
                     });
}

}  // namespace

absl::StatusOr<ElementwiseOp> ElementwiseOpNamed(absl::string_view name) {
  LANEWISE_ASSIGN_OR_RETURN(const int op, ChoiceNamed(name, kOps));
  return static_cast<ElementwiseOp>(op);
}

absl::StatusOr<Tensor> Elementwise(const ElementwiseInput& input, ThreadPool& pool,
                                   const RunOptions& options) {
  LANEWISE_ASSIGN_OR_RETURN(const TensorView* full, Check(input, options));
  Tensor y = Tensor::Unfilled(full->dtype, full->shape);
  LANEWISE_RETURN_IF_ERROR(Run(input, *full, y.bytes.data(), pool, options));
  return y;
}

absl::Status ElementwiseInto(const ElementwiseInput& input, absl::Span<char> y, ThreadPool& pool,
                             const RunOptions& options) {
  LANEWISE_ASSIGN_OR_RETURN(const TensorView* full, Check(input, options));
  LANEWISE_RETURN_IF_ERROR(CheckRoom(y, full->dtype, std::ssize(full->bytes)));
  return Run(input, *full, y.data(), pool, options);
}

}  // namespace lanewise
