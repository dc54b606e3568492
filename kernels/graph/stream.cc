#include "kernels/graph/stream.h"

#include <algorithm>
#include <cstring>

#include "kernels/base/status_macros.h"

namespace lanewise::graph {

Stream::Stream(const Region& region, int64_t batch, const Progress& most)
    : region_(&region),
      batch_(batch),
      cache_starts_(region.CacheStarts(most)),
      progress_(most.size()) {}

// Whether the chunk may update the caches in place. It may if it is short enough that it could
// still be run again after a failure.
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
  const int64_t state_floats = last ? 0 : region_->StateFloats(after, batch_);
  const bool new_cache = cache_bytes() > 0 && (cache_ == nullptr || !CanRepeat(after));
  draft.bytes_ = Bounded({state_floats, sizeof(float)}) + (new_cache ? cache_bytes() : 0);
  LANEWISE_RETURN_IF_ERROR(workspace.Hold(draft.bytes_));
  if (!last) {
    draft.state_ = std::make_unique_for_overwrite<float[]>(state_floats);
    chunk.new_state = draft.state_.get();
  }
  if (new_cache) {
    draft.cache_ = std::make_unique_for_overwrite<float[]>(cache_starts_.back());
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

int64_t Stream::BytesAt(const Progress& progress) const {
  return region_->StateFloats(progress, batch_) * sizeof(float) + cache_bytes() +
         std::ssize(progress) * sizeof(Size) + std::ssize(cache_starts_) * sizeof(int64_t);
}

}  // namespace lanewise::graph
