// A call's settings for sampling codes at random, which heads and predictors share.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/base/tensor.h"

namespace lanewise {

// Setting `temperature`, `top_p` or `seed` makes the call draw at random instead of taking the
// argmax.
struct Sampling {
  std::optional<double> temperature = std::nullopt;  // 0 takes the highest score.
  std::optional<double> top_p = std::nullopt;
  // By default a fresh seed is made, and returned with the result.
  std::optional<int64_t> seed = std::nullopt;
  // int32 or int64 [B]. A row's draw follows from its counter, the seed and the head, so the caller
  // should advance it for each frame. By default it is a hash of the row of x.
  std::optional<TensorView> counter = std::nullopt;

  bool draws() const { return temperature || top_p || seed; }
};

// Fresh seeds come from a range of their own, just below 2^53 so that JSON holds them exactly. With
// a seed in that range, a row's index in its call also goes into its draw, so that equal rows draw
// different codes. With any other seed, a row draws the same wherever it stands in a batch.
inline constexpr int64_t kFreshSeedsEnd = (int64_t{1} << 53) - (int64_t{1} << 44);
inline constexpr int64_t kFirstFreshSeed = kFreshSeedsEnd - (int64_t{1} << 44);

// A random seed from that range. Thread-safe, and a forked process does not repeat its parent's
// seeds.
int64_t FreshSeed();

}  // namespace lanewise
