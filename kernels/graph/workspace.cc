#include "kernels/graph/workspace.h"

#include <algorithm>
#include <functional>
#include <tuple>

#include "kernels/base/memory_meter.h"
#include "kernels/base/status_macros.h"
#include "kernels/graph/node.h"
#include "kernels/runtime/slices.h"

namespace lanewise::graph {
namespace {

constexpr int64_t kSlabBytes = 2 * Scratch::kLargeBytes;

}  // namespace

Workspace::Buffer& Workspace::Buffer::operator=(Buffer&& other) noexcept {
  if (owner_ != nullptr) owner_->Free(*this);
  owner_ = std::exchange(other.owner_, nullptr);
  data_ = std::exchange(other.data_, nullptr);
  size_ = std::exchange(other.size_, 0);
  slab_ = other.slab_;
  return *this;
}

Workspace::Buffer::~Buffer() {
  if (owner_ != nullptr) owner_->Free(*this);
}

Workspace::Workspace(Isa isa, ThreadPool& pool, const Limits& limits, int64_t expected_work)
    : isa_(isa), pool_(pool), host_(limits), inner_(limits), expected_work_(expected_work) {
  inner_.supervisor = this;
}

absl::Status Workspace::Check(int64_t more_bytes) const {
  Limits limits = host_;
  limits.scratch_bytes = SaturatingProduct({limits.scratch_bytes, allowance_});
  limits.multiply_adds = SaturatingProduct({limits.multiply_adds, allowance_});
  return limits.Check({planned_.output_bytes, planned_.scratch_bytes + touched_ + more_bytes,
                       planned_.multiply_adds});
}

absl::StatusOr<Workspace::Buffer> Workspace::Take(int64_t bytes) {
  Buffer buffer;
  if (bytes == 0) return buffer;
  const int64_t size = RoundUp(Bounded({bytes}), kCacheLine);
  auto* hole = std::find_if(holes_.begin(), holes_.end(),
                            [&](const Hole& each) { return each.size >= size; });
  if (hole == holes_.end()) {
    GiveBackEmptySlabs();
    hole = holes_.end();
  }
  const int64_t growth =
      hole == holes_.end() ? size : hole->offset + size - slabs_[hole->slab].touched;
  if (growth > 0) LANEWISE_RETURN_IF_ERROR(Check(growth));
  if (hole == holes_.end()) {
    // Leave some room to spare, because large values often come in a series of slightly growing
    // sizes.
    const int64_t slab_bytes = RoundUp(size + size / 16, kSlabBytes);
    // The slab is hidden from any memory meter, which would count all of it as a model's weights
    // while constants are folded. Check has counted the part that is used.
    const ScopedMemoryMeter unmetered([](int64_t /*bytes*/) { return absl::OkStatus(); });
    LANEWISE_ASSIGN_OR_RETURN(Scratch memory, Scratch::Borrow(slab_bytes));
    hole = &holes_.emplace_back(Hole{std::ssize(slabs_), 0, slab_bytes});
    slabs_.push_back({std::move(memory), slab_bytes});
  }
  Slab& slab = slabs_[hole->slab];
  slab.touched += std::max<int64_t>(growth, 0);
  touched_ += std::max<int64_t>(growth, 0);
  buffer.owner_ = this;
  buffer.data_ = slab.memory.value().data() + hole->offset;
  buffer.size_ = size;
  buffer.slab_ = hole->slab;
  hole->offset += size;
  hole->size -= size;
  if (hole->size == 0) holes_.erase(hole);
  return buffer;
}

void Workspace::GiveBackEmptySlabs() {
  const auto is_whole_slab = [&](const Hole& hole) { return hole.size == slabs_[hole.slab].size; };
  auto* const first =
      std::stable_partition(holes_.begin(), holes_.end(), std::not_fn(is_whole_slab));
  for (const Hole* hole = first; hole != holes_.end(); ++hole) {
    touched_ -= slabs_[hole->slab].touched;
    slabs_[hole->slab].memory.reset();
  }
  holes_.erase(first, holes_.end());
}

void Workspace::Free(const Buffer& buffer) {
  const Hole freed = {buffer.slab_, buffer.data_ - slabs_[buffer.slab_].memory.value().data(),
                      buffer.size_};
  const auto touches = [](const Hole& first, const Hole& second) {
    return first.slab == second.slab && first.offset + first.size == second.offset;
  };
  auto* hole = std::partition_point(holes_.begin(), holes_.end(), [&](const Hole& each) {
    return std::tie(each.slab, each.offset) < std::tie(freed.slab, freed.offset);
  });
  if (hole != holes_.begin() && touches(hole[-1], freed)) {
    (--hole)->size += freed.size;
  } else {
    hole = holes_.insert(hole, freed);
  }
  if (hole + 1 != holes_.end() && touches(*hole, hole[1])) {
    hole->size += hole[1].size;
    holes_.erase(hole + 1);
  }
}

absl::Status Workspace::Hold(int64_t bytes) {
  if (bytes > 0) LANEWISE_RETURN_IF_ERROR(Check(bytes));
  touched_ += bytes;
  return absl::OkStatus();
}

int64_t Workspace::Retire() {
  GiveBackEmptySlabs();
  return touched_;
}

absl::Status Workspace::Plan(const Cost& more) {
  planned_.output_bytes += Bounded({more.output_bytes});
  planned_.multiply_adds += Bounded({more.multiply_adds});
  planned_.scratch_bytes = std::max(planned_.scratch_bytes, Bounded({more.scratch_bytes}));
  return Check(0);
}

absl::Status Workspace::Spend(int64_t multiply_adds) {
  if (unsupervised_ > 0 && unsupervised_ + multiply_adds > kSliceMultiplyAdds * pool_.threads())
    LANEWISE_RETURN_IF_ERROR(BetweenSlices(0));
  unsupervised_ += multiply_adds;
  spent_ += multiply_adds;
  return absl::OkStatus();
}

absl::Status Workspace::Admit(const Cost& cost) {
  return Check(cost.output_bytes + cost.scratch_bytes);
}

absl::Status Workspace::BetweenSlices(int64_t /*multiply_adds*/) {
  unsupervised_ = 0;
  if (host_.supervisor == nullptr) return absl::OkStatus();
  // The host compares this size with its estimates for the calls that wait. So it gets its own
  // estimate back, unless this call has turned out to be far longer than that.
  constexpr int64_t kUsualError = 8;
  return host_.supervisor->BetweenSlices(
      expected_work_ == 0 ? planned_.multiply_adds
                          : std::max(expected_work_, planned_.multiply_adds / kUsualError));
}

}  // namespace lanewise::graph
