#include "kernels/base/sampling.h"

#include <random>

namespace lanewise {

int64_t FreshSeed() {
  thread_local std::random_device source;
  return std::uniform_int_distribution<int64_t>(kFirstFreshSeed, kFreshSeedsEnd - 1)(source);
}

}  // namespace lanewise
