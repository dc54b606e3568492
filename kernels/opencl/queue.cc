#include "kernels/opencl/queue.h"

#include <clblast.h>

#include <algorithm>

#include "kernels/base/sizes.h"

namespace lanewise {
namespace {

// CLBlast's codes include OpenCL's.
void Check(clblast::StatusCode code) {
  if (code != clblast::StatusCode::kSuccess)
    throw cl::Error(static_cast<cl_int>(code), "CLBlast's GEMM");
}

clblast::Transpose Flip(bool transposed) {
  return transposed ? clblast::Transpose::kYes : clblast::Transpose::kNo;
}

}  // namespace

// Every launch uses the same group size, since a driver may compile a kernel again for each size.
Queue::Queue(const cl::Device& device)
    : context_(device),
      queue_(context_, device),
      group_size_(std::min<int64_t>(64, device.getInfo<CL_DEVICE_MAX_WORK_GROUP_SIZE>())) {}

const cl::Buffer& Queue::Room(Slot slot, int64_t bytes) {
  constexpr int64_t kGranularity = 1 << 20;
  if (sizes_[slot] < std::max<int64_t>(bytes, 1)) {
    buffers_[slot] = cl::Buffer();
    sizes_[slot] = 0;
    const int64_t size = RoundUp(std::max<int64_t>(bytes, 1), kGranularity);
    buffers_[slot] = cl::Buffer(context_, CL_MEM_READ_WRITE, size);
    sizes_[slot] = size;
  }
  return buffers_[slot];
}

const cl::Buffer& Queue::Send(Slot slot, const void* from, int64_t bytes) {
  const cl::Buffer& buffer = Room(slot, bytes);
  queue_.enqueueWriteBuffer(buffer, CL_FALSE, 0, bytes, from);
  return buffer;
}

// A read that blocks is the one way to learn that an earlier command has failed.
void Queue::Fetch(const cl::Buffer& from, int64_t bytes, void* to) {
  queue_.enqueueReadBuffer(from, CL_TRUE, 0, bytes, to);
}

void Queue::Launch(cl::Kernel& kernel, int64_t items) {
  queue_.enqueueNDRangeKernel(kernel, cl::NullRange, RoundUp(items, group_size_), group_size_);
}

// CLBlast's batched routine is not used: for large matrices, version 1.5 ignores offsets and
// strides.
bool Queue::Gemm(const Device::Product& product, int64_t matrix, const cl::Buffer& a,
                 const cl::Buffer& b, const cl::Buffer& y, bool adds_to_y) {
  constexpr auto kLayout = clblast::Layout::kRowMajor;
  constexpr size_t kAlwaysAllowed = 64 << 20;
  const auto [matrices, rows, depth, columns, transpose_a, transpose_b] = product;
  const int64_t a_size = rows * depth;
  const int64_t b_size = depth * columns;
  const int64_t y_size = rows * columns;
  const int64_t a_pitch = transpose_a ? rows : depth;
  const int64_t b_pitch = transpose_b ? depth : columns;
  size_t work_bytes = 0;
  Check(clblast::GemmTempBufferSize<float>(
      kLayout, Flip(transpose_a), Flip(transpose_b), rows, columns, depth, matrix * a_size, a_pitch,
      matrix * b_size, b_pitch, matrix * y_size, columns, &queue_(), work_bytes));
  if (work_bytes > kAlwaysAllowed + 2 * sizeof(float) * (a_size + b_size + y_size)) return false;
  Check(clblast::Gemm<float>(kLayout, Flip(transpose_a), Flip(transpose_b), rows, columns, depth, 1,
                             a(), matrix * a_size, a_pitch, b(), matrix * b_size, b_pitch,
                             adds_to_y ? 1 : 0, y(), matrix * y_size, columns, &queue_(), nullptr,
                             Room(kWork, work_bytes)()));
  return true;
}

void Queue::Recover() {
  clFinish(queue_());
  buffers_ = {};
  sizes_ = {};
}

}  // namespace lanewise
