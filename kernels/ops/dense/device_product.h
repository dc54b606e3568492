// A dense layer's product on a device, which holds the weights.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/device/device.h"
#include "kernels/ops/gemm/product.h"

namespace lanewise {

int64_t DeviceScratchBytes(const GemmProduct& product);
absl::Status RunDeviceProduct(const GemmProduct& product, const DeviceWeights& kept);

}  // namespace lanewise
