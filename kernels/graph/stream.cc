#include "kernels/graph/stream.h"

#include <algorithm>
#include <cstring>

#include "kernels/base/status_macros.h"

namespace lanewise::graph {
namespace {

absl::StatusOr<std::unique_ptr<float[]>> PlannedFloats(int64_t count, Workspace& workspace) {
  LANEWISE_RETURN_IF_ERROR(workspace.Hold(Bounded({count, sizeof(float)})));
  return std::make_unique_for_overwrite<float[]>(count);
}

}  // namespace

Stream::Stream(const Region& region, int64_t batch, const Progress& most)
    : region_(&region),
      batch_(batch),
      cache_starts_(region.CacheStarts(most)),
      progress_(most.size()) {}

// Whether the chunk could be run again after it has changed the caches.
bool Stream::CanRepeat(const Progress& after) const {
  for (size_t i = 0; i < region_->nodes().size(); ++i) {
    const int signal = region_->nodes()[i].result;
    if (cache_starts_[i + 1] > cache_starts_[i] &&
        after[signal].length - progress_[signal].length > Node::kRepeatableRows)
      return false;
  }
  return true;
}

absl::StatusOr<Chunk> Stream::Next(Progress after, bool last, Workspace& workspace,
                                   Draft& draft) const {
  Chunk chunk = {.region = *region_,
                 .batch = batch_,
                 .before = progress_,
                 .after = after,
                 .old_state = state_.get(),
                 .cache = cache_.get(),
                 .cache_starts = cache_starts_};
  LANEWISE_RETURN_IF_ERROR(workspace.Plan(CostOf(chunk, workspace)));
  if (!last) {
    LANEWISE_ASSIGN_OR_RETURN(draft.state_,
                              PlannedFloats(region_->StateFloats(after, batch_), workspace));
    chunk.new_state = draft.state_.get();
  }
  if (cache_bytes() > 0 && (cache_ == nullptr || !CanRepeat(after))) {
    LANEWISE_ASSIGN_OR_RETURN(draft.cache_, PlannedFloats(cache_starts_.back(), workspace));
    if (cache_ != nullptr) std::memcpy(draft.cache_.get(), cache_.get(), cache_bytes());
    chunk.cache = draft.cache_.get();
  }
  draft.after_ = std::move(after);
  return chunk;
}

void Stream::Keep(Draft draft) {
  progress_ = std::move(draft.after_);
  state_ = std::move(draft.state_);
  if (draft.cache_ != nullptr) cache_ = std::move(draft.cache_);
}

int64_t Stream::bytes() const {
  const int64_t floats = state_ == nullptr ? 0 : region_->StateFloats(progress_, batch_);
  return floats * sizeof(float) + (cache_ == nullptr ? 0 : cache_bytes()) +
         std::ssize(progress_) * sizeof(Size) + std::ssize(cache_starts_) * sizeof(int64_t);
}

}  // namespace lanewise::graph
