#include "kernels/runtime/slices.h"

#include <algorithm>

#include "kernels/base/sizes.h"
#include "kernels/base/status_macros.h"

namespace lanewise {

absl::Status RunInSlices(const SlicedLoop& loop, ThreadPool& pool, Supervisor* supervisor,
                         absl::FunctionRef<absl::Status(int64_t, int64_t)> body) {
  if (supervisor == nullptr) return pool.TryForRanges(loop.count, loop.grain, body);
  const int64_t each = std::max<int64_t>(loop.multiply_adds, 1);
  const int64_t slice = pool.threads() * std::max<int64_t>(kSliceMultiplyAdds / each, 1);
  for (int64_t first = 0; first < loop.count; first += slice) {
    if (first > 0)
      LANEWISE_RETURN_IF_ERROR(supervisor->BetweenSlices(SaturatingProduct({loop.count, each})));
    LANEWISE_RETURN_IF_ERROR(pool.TryForRanges(
        std::min(slice, loop.count - first), loop.grain,
        [&](int64_t begin, int64_t end) { return body(first + begin, first + end); }));
  }
  return absl::OkStatus();
}

}  // namespace lanewise
