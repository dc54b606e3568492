// The interface to another processor, such as a GPU, that ops can hand their arithmetic to.
// kernels/opencl implements it. An op checks its call first and does the rest of its work itself,
// so a device sees only sizes that are legal and not zero.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/base/dtype.h"

namespace lanewise {

struct ElementwiseArgs;
struct ReduceArgs;

// Thread-safe. A failure ends only the call that met it. A device must outlive the ops that use it.
class Device {
 public:
  // Weights that stay on the device.
  class Memory {
   public:
    virtual ~Memory() = default;
  };

  // sums [rows][outputs] = x [rows][inputs] times the transposed weights, plus the bias.
  struct DenseArgs {
    const Memory& weights;  // f32 [outputs][inputs]
    const Memory& bias;     // f32 [outputs]
    int64_t rows;
    int64_t inputs;
    int64_t outputs;
    const float* x;
    float* sums;
  };

  // One head's full scan, as kernels/ops/heads/kernel_table.h defines it.
  struct ScanArgs {
    const Memory& weights;  // [rows][width]
    const Memory& bias;     // f32 [rows]
    DType dtype;            // Of the weights: f32, f16 or bf16.
    int64_t rows;
    int64_t width;  // A multiple of 16.
    int64_t queries;
    const float* x;  // [queries][width]
    float* scores;   // [queries][scores_stride]
    int64_t scores_stride;
  };

  // y [matrices][rows][columns] = a times b. Each of the three holds `matrices` row-major matrices,
  // one after another.
  struct Product {
    int64_t matrices;
    int64_t rows;
    int64_t depth;
    int64_t columns;
    bool transpose_a;
    bool transpose_b;
  };
  struct MultiplyArgs {
    Product product;
    const float* a;
    const float* b;
    float* y;
  };

  virtual ~Device() = default;

  virtual std::string name() const = 0;
  // Every device computes in f32, and some in f64 too.
  virtual bool Computes(DType dtype) const = 0;

  // Copies weights to the device, where they stay until the result is destroyed.
  virtual absl::StatusOr<std::shared_ptr<const Memory>> Keep(absl::string_view bytes) = 0;

  virtual absl::Status Dense(const DenseArgs& args) = 0;
  virtual absl::Status Scan(const ScanArgs& args) = 0;
  virtual absl::Status Elementwise(const ElementwiseArgs& args) = 0;
  virtual absl::Status Reduce(const ReduceArgs& args) = 0;  // `args.y` gets the op's final output.
  virtual absl::Status Multiply(const MultiplyArgs& args) = 0;
};

// The weights and the bias of a dense layer or a head, after they have been copied to a device.
struct DeviceWeights {
  static absl::StatusOr<DeviceWeights> Keep(Device& device, absl::string_view weights,
                                            const float* bias, int64_t outputs) {
    const absl::string_view bias_bytes(reinterpret_cast<const char*>(bias),
                                       outputs * sizeof(float));
    auto kept = device.Keep(weights);
    auto kept_bias = kept.ok() ? device.Keep(bias_bytes) : kept;
    if (!kept_bias.ok()) return kept_bias.status();
    return DeviceWeights{&device, *std::move(kept), *std::move(kept_bias),
                         std::ssize(weights) + std::ssize(bias_bytes)};
  }

  Device* device;
  std::shared_ptr<const Device::Memory> weights;
  std::shared_ptr<const Device::Memory> bias;
  int64_t bytes;
};

}  // namespace lanewise
