// An array that faults on any access beyond one of its ends.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "kernels/base/sizes.h"
#include "kernels/base/tensor.h"

namespace lanewise {

enum class Guard { kBefore, kAfter };

template <typename T>
class GuardedArray {
 public:
  // The array starts filled with 0xFF bytes, which are NaN in every float format.
  GuardedArray(int64_t count, Guard guard) : count_(count) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    const int64_t bytes = count * sizeof(T);
    const int64_t usable = RoundUp(bytes, page);
    length_ = usable + 2 * page;
    mapping_ =
        static_cast<char*>(mmap(nullptr, length_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(mapping_ + page, usable, PROT_READ | PROT_WRITE);
    std::memset(mapping_ + page, 0xFF, usable);
    data_ = reinterpret_cast<T*>(mapping_ + page + (guard == Guard::kAfter ? usable - bytes : 0));
  }
  GuardedArray(const T* values, int64_t count, Guard guard) : GuardedArray(count, guard) {
    std::copy_n(values, count, data_);
  }
  GuardedArray(const std::vector<T>& values, Guard guard)
      : GuardedArray(values.data(), values.size(), guard) {}
  ~GuardedArray() { munmap(mapping_, length_); }
  GuardedArray(const GuardedArray&) = delete;
  GuardedArray& operator=(const GuardedArray&) = delete;

  T* data() const { return data_; }
  T& operator[](int64_t i) const { return data_[i]; }
  std::vector<T> ToVector() const { return {data_, data_ + count_}; }

 private:
  int64_t count_;
  int64_t length_;
  char* mapping_;
  T* data_;
};

class GuardedTensor {
 public:
  GuardedTensor(const Tensor& tensor, Guard guard)
      : bytes_(tensor.bytes.data(), std::ssize(tensor.bytes), guard),
        view_{tensor.dtype, tensor.shape, {bytes_.data(), tensor.bytes.size()}} {}

  const TensorView& view() const { return view_; }

 private:
  GuardedArray<char> bytes_;
  TensorView view_;
};

}  // namespace lanewise
