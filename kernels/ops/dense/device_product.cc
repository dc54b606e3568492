// A block of rows at a time goes to the device as f32. Its sums come back for the usual epilogue.
#include "kernels/ops/dense/device_product.h"

#include <algorithm>

#include "kernels/base/status_macros.h"
#include "kernels/runtime/scratch.h"
#include "kernels/runtime/slices.h"

namespace lanewise {
namespace {

int64_t RowBytes(const GemmProduct& product) {
  return (product.packed.inputs + product.packed.outputs) * sizeof(float);
}

int64_t RowsInBlock(const GemmProduct& product) {
  constexpr int64_t kBlockBytes = 32 << 20;
  return std::max<int64_t>(std::min(product.rows, kBlockBytes / RowBytes(product)), 1);
}

}  // namespace

int64_t DeviceScratchBytes(const GemmProduct& product) {
  return RowsInBlock(product) * RowBytes(product);
}

absl::Status RunDeviceProduct(const GemmProduct& product, const DeviceWeights& kept) {
  const int64_t inputs = product.packed.inputs;
  const int64_t outputs = product.packed.outputs;
  const int64_t block = RowsInBlock(product);
  LANEWISE_ASSIGN_OR_RETURN(const Scratch scratch, Scratch::Borrow(DeviceScratchBytes(product)));
  auto* const x = reinterpret_cast<float*>(scratch.data());
  float* const sums = x + block * inputs;
  const auto run = [&](int64_t begin, int64_t end) {
    for (int64_t row = begin * block; row < std::min(end * block, product.rows); row += block) {
      const int64_t rows = std::min(block, product.rows - row);
      product.values.copy(Skip(product.x, row * inputs), rows, inputs, {DType::kF32, x, inputs});
      LANEWISE_RETURN_IF_ERROR(
          kept.device->Dense({*kept.weights, *kept.bias, rows, inputs, outputs, x, sums}));
      product.values.finish({.sums = sums,
                             .sums_stride = outputs,
                             .rows = rows,
                             .columns = outputs,
                             .activation = product.activation,
                             .scale = product.packed.scale,
                             .residual = Skip(product.residual, row * outputs),
                             .out = Skip(product.y, row * outputs)});
    }
    return absl::OkStatus();
  };
  ThreadPool alone(1);
  return RunInSlices({CeilDiv(product.rows, block), 1, product.WorkFor(block)}, alone,
                     product.supervisor, run);
}

}  // namespace lanewise
