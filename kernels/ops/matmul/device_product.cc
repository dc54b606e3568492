// The device gets a slice at a time, so that a long call can be cancelled and lets others through:
// some whole matrices, copied side by side, or some rows of one.
#include <algorithm>

#include "kernels/base/sizes.h"
#include "kernels/base/status_macros.h"
#include "kernels/device/device.h"
#include "kernels/ops/matmul/product.h"
#include "kernels/runtime/scratch.h"
#include "kernels/runtime/slices.h"

namespace lanewise {
namespace {

constexpr int64_t kSliceFloats = 8 << 20;
constexpr int64_t kSliceWork = int64_t{1} << 32;
constexpr int64_t kLeastRows = 256;  // Each slice of rows sends b again.

struct Slicing {
  explicit Slicing(const MatmulCall& call) {
    const int64_t row_work = call.depth * call.columns;
    const int64_t floats = (call.rows + call.columns) * call.depth + call.rows * call.columns;
    matrices = std::clamp<int64_t>(
        std::min(kSliceFloats / floats, kSliceWork / row_work / call.rows), 1, call.matrices);
    rows =
        matrices > 1 ? call.rows : std::min(call.rows, std::max(kSliceWork / row_work, kLeastRows));
    a_floats =
        matrices > 1 || (call.a.transposed && rows < call.rows) ? matrices * rows * call.depth : 0;
    b_floats = matrices > 1 ? matrices * row_work : 0;
  }

  int64_t matrices;
  int64_t rows;
  // Floats to copy.
  int64_t a_floats;
  int64_t b_floats;
};

// Matrices `first` to `first + count` of an operand, as y needs them.
const float* Gather(const MatmulCall& call, const MatmulCall::Operand& operand, int64_t size,
                    int64_t first, int64_t count, float* room) {
  const auto matrix = [&](int64_t i) {
    return operand.values + call.MatrixOf(operand, first + i) * size;
  };
  if (count == 1 || operand.matrices() == call.matrices) return matrix(0);
  for (int64_t i = 0; i < count; ++i) std::copy_n(matrix(i), size, room + i * size);
  return room;
}

}  // namespace

int64_t DeviceMatmulScratchBytes(const MatmulCall& call) {
  const Slicing slicing(call);
  return (slicing.a_floats + slicing.b_floats) * sizeof(float);
}

absl::Status RunDeviceMatmul(const MatmulCall& call, const RunOptions& options) {
  const Slicing slicing(call);
  LANEWISE_ASSIGN_OR_RETURN(const Scratch scratch, Scratch::Borrow(DeviceMatmulScratchBytes(call)));
  auto* const room = reinterpret_cast<float*>(scratch.data());
  const int64_t bands = CeilDiv(call.rows, slicing.rows);
  const auto run = [&](int64_t begin, int64_t end) {
    for (int64_t slice = begin; slice < end; ++slice) {
      const int64_t first = slice / bands * slicing.matrices;
      const int64_t count = std::min(slicing.matrices, call.matrices - first);
      const int64_t row = slice % bands * slicing.rows;
      const int64_t rows = std::min(slicing.rows, call.rows - row);
      const float* a = Gather(call, call.a, call.rows * call.depth, first, count, room);
      if (call.a.transposed && bands > 1) {
        for (int64_t k = 0; k < call.depth; ++k)
          std::copy_n(a + k * call.rows + row, rows, room + k * rows);
        a = room;
      } else {
        a += row * call.depth;
      }
      const float* b =
          Gather(call, call.b, call.depth * call.columns, first, count, room + slicing.a_floats);
      LANEWISE_RETURN_IF_ERROR(options.device->Multiply(
          {{count, rows, call.depth, call.columns, call.a.transposed, call.b.transposed},
           a,
           b,
           call.y + (first * call.rows + row) * call.columns}));
    }
    return absl::OkStatus();
  };
  ThreadPool alone(1);
  return RunInSlices({CeilDiv(call.matrices, slicing.matrices) * bands, 1, kSliceWork}, alone,
                     options.limits.supervisor, run);
}

}  // namespace lanewise
