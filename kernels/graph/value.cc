#include "kernels/graph/value.h"

#include <functional>
#include <numeric>

#include "kernels/base/status_macros.h"

namespace lanewise::graph {

int64_t ElementsOf(absl::Span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

int64_t Value::elements() const { return ElementsOf(shape); }

std::optional<float> Value::scalar() const {
  if (dtype != DType::kF32 || data == nullptr || (!uniform && elements() != 1)) return std::nullopt;
  return *as<float>();
}

absl::StatusOr<Value> NewValue(DType dtype, const Shape& shape, Workspace& workspace) {
  // Most values are just a few sizes or indices. They go on the heap, so that they do not fragment
  // the workspace.
  constexpr int64_t kMostHeapBytes = 128;
  struct Small {
    alignas(int64_t) char bytes[kMostHeapBytes];
  };
  LANEWISE_ASSIGN_OR_RETURN(const int64_t bytes, ByteSize(dtype, shape));
  // Operators multiply the axes of even an empty tensor, and by any element size, so no such
  // product may overflow.
  LANEWISE_RETURN_IF_ERROR(ByteSize(DType::kI64, shape).status());
  if (bytes <= kMostHeapBytes) {
    const auto small = std::make_shared<Small>();
    return Value{dtype, shape, {small, small->bytes}};
  }
  LANEWISE_ASSIGN_OR_RETURN(Workspace::Buffer memory, workspace.Take(bytes));
  const int64_t work = ElementsOf(shape) * kWorkPerFloat;
  LANEWISE_RETURN_IF_ERROR(workspace.Plan({.multiply_adds = work}));
  LANEWISE_RETURN_IF_ERROR(workspace.Spend(work));
  const auto buffer = std::make_shared<Workspace::Buffer>(std::move(memory));
  return Value{dtype, shape, {buffer, buffer->data()}};
}

}  // namespace lanewise::graph
