// How a call wants its codes drawn.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/base/tensor.h"

namespace lanewise {

// Any of the first three makes a pick a draw.
struct Sampling {
  std::optional<double> temperature = std::nullopt;  // 0 takes the best row.
  std::optional<double> top_p = std::nullopt;
  std::optional<int64_t> seed = std::nullopt;  // By default a fresh one, which the result carries.
  // int32 or int64 [B]. With the seed and the head, it decides a row's draw, so advance it for each
  // frame. By default, a hash of the row of x.
  std::optional<TensorView> counter = std::nullopt;

  bool draws() const { return temperature || top_p || seed; }
};

// Fresh seeds have a range of their own, just below 2^53 so that they survive JSON. With one of
// them, a row's number in its call takes part in its draw, so that equal rows draw apart. With any
// other seed, a row draws the same wherever it stands.
inline constexpr int64_t kFreshSeedsEnd = (int64_t{1} << 53) - (int64_t{1} << 44);
inline constexpr int64_t kFirstFreshSeed = kFreshSeedsEnd - (int64_t{1} << 44);

// Thread-safe, and a forked process does not repeat its parent's.
int64_t FreshSeed();

}  // namespace lanewise
