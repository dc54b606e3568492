// Limits on what one call may cost, so that an absurd request is refused instead of exhausting the
// machine. Every op works out its Cost, and checks it before it allocates.
#pragma once

#include <cstdint>

#include "absl/status/status.h"

namespace lanewise {

struct Cost {
  int64_t output_bytes = 0;
  int64_t scratch_bytes = 0;  // For each thread that works on the call.
  int64_t multiply_adds = 0;
};

// Lets the host program, such as the server's scheduler, watch over one call. An error from either
// method ends the call.
class Supervisor {
 public:
  virtual ~Supervisor() = default;

  // Called before the call allocates memory. It may be called again as the cost becomes better
  // known.
  virtual absl::Status Admit(const Cost& cost) = 0;
  // Called between slices of long work (runtime/slices.h), so that the host can cancel the call or
  // run other work. It runs on the calling thread, while no other thread works on the call.
  // `multiply_adds` is the size of the whole call.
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
