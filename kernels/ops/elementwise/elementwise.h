// Arithmetic on f32 or f64 tensors, element by element. Each result is rounded once. As in NumPy,
// min and max give NaN if either operand is one. They take -0 to be below +0.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "kernels/base/tensor.h"
#include "kernels/ops/elementwise/kernel_table.h"
#include "kernels/ops/shared/run_options.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

// "square", "multiply", "add", "subtract", "min" or "max".
absl::StatusOr<ElementwiseOp> ElementwiseOpNamed(absl::string_view name);

// Every op but a square needs one of `b` and `scalar`. `b` has the dtype and the shape of `a`,
// except that either may have the shape [], and then stands for every element.
struct ElementwiseInput {
  // Whether the result has the shape of `a`. If not, it has that of `b`.
  bool a_gives_the_shape() const { return !b || !a.shape.empty(); }

  ElementwiseOp op;
  TensorView a;
  std::optional<TensorView> b = std::nullopt;
  std::optional<double> scalar = std::nullopt;  // Rounded to the dtype of `a` before it is used.
};

// INVALID_ARGUMENT names the input at fault; RESOURCE_EXHAUSTED, the limit.
absl::StatusOr<Tensor> Elementwise(const ElementwiseInput& input, ThreadPool& pool,
                                   const RunOptions& options = {});

// Like Elementwise, but writes into the caller's memory, which may be that of `a` or `b`.
absl::Status ElementwiseInto(const ElementwiseInput& input, absl::Span<char> y, ThreadPool& pool,
                             const RunOptions& options = {});

}  // namespace lanewise
