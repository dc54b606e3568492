// The C interface that native.py loads. A failure ends the benchmark, with its message.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <utility>

#include "absl/status/statusor.h"
#include "kernels/base/tensor.h"
#include "kernels/isa/isa.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

struct Bench {
  Isa isa;
  ThreadPool pool;
};

// A contiguous NumPy array.
struct Array {
  char* data;
  int64_t size;
  int64_t dtype;
  int64_t rank;
  int64_t shape[kMaxRank];

  TensorView view() const {
    return {
        static_cast<DType>(dtype), Shape(shape, shape + rank), {data, static_cast<size_t>(size)}};
  }
  void Fill(const Tensor& tensor) const { tensor.bytes.copy(data, size); }
};

template <typename T>
T OrDie(absl::StatusOr<T> result) {
  if (result.ok()) return *std::move(result);
  std::cerr << result.status() << "\n";
  std::abort();
}

}  // namespace lanewise
