// A device's command queue, and the buffers that its calls reuse.
#pragma once

#include <CL/opencl.hpp>
#include <array>
#include <cstdint>

#include "kernels/device/device.h"

namespace lanewise {

// Serves one call at a time. Commands are asynchronous, so the memory that they name must stay
// valid until the next Fetch. Failures are thrown as cl::Error.
class Queue {
 public:
  enum Slot { kA, kB, kY, kWork, kMoreWork, kSlots };

  explicit Queue(const cl::Device& device);

  const cl::Context& context() const { return context_; }

  // The slot's buffer, with room for `bytes`. It grows to the largest size that has been asked for.
  const cl::Buffer& Room(Slot slot, int64_t bytes);
  const cl::Buffer& Send(Slot slot, const void* from, int64_t bytes);
  void Fetch(const cl::Buffer& from, int64_t bytes, void* to);

  // Starts at least `items` work items. The count is rounded up to whole groups, so the kernel must
  // ignore the extra ones.
  template <typename... Arguments>
  void Launch(cl::Kernel& kernel, int64_t items, const Arguments&... arguments) {
    cl_uint index = 0;
    (kernel.setArg(index++, arguments), ...);
    Launch(kernel, items);
  }
  void Launch(cl::Kernel& kernel, int64_t items);
  // Multiplies one of the product's matrices with CLBlast. Returns false, with nothing done, if the
  // matrix is so thin that CLBlast's padded copies would be many times its size.
  bool Gemm(const Device::Product& product, int64_t matrix, const cl::Buffer& a,
            const cl::Buffer& b, const cl::Buffer& y, bool adds_to_y);

  // After a failure: waits for whatever had started, and frees the buffers.
  void Recover();

 private:
  cl::Context context_;
  cl::CommandQueue queue_;
  int64_t group_size_;
  std::array<cl::Buffer, kSlots> buffers_;
  std::array<int64_t, kSlots> sizes_ = {};
};

}  // namespace lanewise
