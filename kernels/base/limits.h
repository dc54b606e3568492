// What one call may cost. Every op works out its cost and checks it before it allocates.
#pragma once

#include <cstdint>

#include "absl/status/status.h"

namespace lanewise {

struct Cost {
  int64_t output_bytes = 0;
  int64_t scratch_bytes = 0;  // For each thread that works on the call.
  int64_t multiply_adds = 0;
};

// A host's say in one call. Its errors end the call.
class Supervisor {
 public:
  virtual ~Supervisor() = default;

  // Before the call allocates. It may be asked again, as the cost becomes better known.
  virtual absl::Status Admit(const Cost& cost) = 0;
  // On the calling thread, while no other works on the call. `multiply_adds` is its whole size.
  virtual absl::Status BetweenSlices(int64_t multiply_adds) = 0;
};

struct Limits {
  int64_t output_bytes = int64_t{255} << 20;  // With its framing, a reply fits in 256 MiB.
  int64_t scratch_bytes = int64_t{256} << 20;
  int64_t multiply_adds = int64_t{1} << 39;
  Supervisor* supervisor = nullptr;

  // RESOURCE_EXHAUSTED, naming the limit, if `cost` is beyond any of them.
  absl::Status Check(const Cost& cost) const;
};

}  // namespace lanewise
