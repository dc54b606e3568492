#include "kernels/graph/row_stage.h"

#include <algorithm>
#include <numeric>

#include "kernels/base/status_macros.h"
#include "kernels/graph/profile.h"
#include "kernels/runtime/scratch.h"
#include "kernels/runtime/slices.h"

namespace lanewise::graph {
namespace {

// A block is sized so that its widest signal stays in the L2 cache. A stage with weights takes more
// rows than that if need be, so that it does not read the weights too often.
constexpr int64_t kBlockFloats = int64_t{32} << 10;
constexpr int64_t kRowsForWeights = 192;
constexpr int64_t kRowsForAThread = 24;
constexpr int64_t kMostBlockFloats = int64_t{2} << 20;
constexpr int64_t kTileRows = 8;

}  // namespace

RowStage::RowStage(const Region& region, const Stage& stage, const Progress& sizes, int64_t rows,
                   const Workspace& workspace)
    : region_(region),
      stage_(stage),
      sizes_(sizes),
      workspace_(workspace),
      rows_(rows),
      starts_(region.local_slots() + 1) {
  const int threads = workspace.pool().threads();
  int64_t widest = 1;
  bool has_weights = false;
  for (int i = stage.begin; i < stage.end; ++i) {
    const WiredNode& wired = region.nodes()[i];
    widest = std::max({widest, sizes[wired.inputs[0]].width, sizes[wired.result].width});
    has_weights |= wired.node->weight_work() > 0;
  }
  const int64_t least = has_weights ? std::min(kRowsForWeights, kMostBlockFloats / widest) : 0;
  const int64_t most = std::max({kBlockFloats / widest, least, int64_t{1}});
  // With few rows there is one block, and threads share each node by its outputs, so that each
  // weight is read once. But the values then cross between the threads' caches at every node. With
  // enough rows that costs more, and each thread gets blocks of its own.
  const bool lone = rows <= most && (!has_weights || rows < threads * kRowsForAThread);
  blocks_ = lone ? 1 : RoundUp(CeilDiv(rows, most), threads);
  block_rows_ = std::clamp<int64_t>(RoundUp(CeilDiv(rows, blocks_), kTileRows), 1, most);
  block_rows_ = std::min(block_rows_, std::max<int64_t>(rows, 1));
  blocks_ = CeilDiv(rows, block_rows_);
  for (int i = stage.begin; i < stage.end; ++i) {
    const int result = region.nodes()[i].result;
    const int slot = region.signals()[result].local_slot;
    if (slot < 0) continue;
    const int64_t floats = Bounded({block_rows_, sizes[result].width});
    starts_[slot + 1] = std::max(starts_[slot + 1], RoundUp(floats, kCacheLine / sizeof(float)));
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
}

// Calls use(the NodeCall for one node and one block). If `places` is null, the call has sizes but
// no data.
template <typename Use>
absl::Status RowStage::WithCall(const WiredNode& wired, const Range& block,
                                const std::vector<float*>* places, float* locals,
                                const Use& use) const {
  const auto rows_of = [&](int signal) {
    const int slot = region_.signals()[signal].local_slot;
    const int64_t width = sizes_[signal].width;
    return Rows{block, width,
                places == nullptr ? nullptr
                : slot >= 0       ? locals + starts_[slot]
                                  : (*places)[signal] + block.begin * width};
  };
  absl::InlinedVector<Rows, 4> inputs;
  for (const int signal : wired.inputs) inputs.push_back(rows_of(signal));
  // A block is short, and may run on any thread, so it has no supervisor.
  const Limits unsupervised;
  return use(NodeCall{1, inputs, rows_of(wired.result), workspace_.isa(), workspace_.pool(),
                      unsupervised});
}

Cost RowStage::cost() const {
  Cost total;
  for (int i = stage_.begin; i < stage_.end; ++i) {
    const WiredNode& wired = region_.nodes()[i];
    WithCall(wired, {0, block_rows_}, nullptr, nullptr, [&](const NodeCall& call) {
      const Cost block = wired.node->CostOf(call);
      total.scratch_bytes = std::max(total.scratch_bytes, Bounded({block.scratch_bytes}));
      total.multiply_adds += Bounded({block.multiply_adds / block_rows_, rows_});
      return absl::OkStatus();
    }).IgnoreError();
  }
  total.scratch_bytes += Bounded({starts_.back(), sizeof(float)});
  return total;
}

absl::Status RowStage::Run(const std::vector<float*>& places, int64_t work) const {
  const auto run_blocks = [&](int64_t begin, int64_t end) {
    LANEWISE_ASSIGN_OR_RETURN(const Scratch locals,
                              Scratch::Borrow(starts_.back() * sizeof(float)));
    for (int64_t first = begin * block_rows_; first < end * block_rows_; first += block_rows_) {
      for (int i = stage_.begin; i < stage_.end; ++i) {
        const WiredNode& wired = region_.nodes()[i];
        const Profile::Timer timer(wired.owner);
        LANEWISE_RETURN_IF_ERROR(InContext(
            wired.label, WithCall(wired, {first, std::min(first + block_rows_, rows_)}, &places,
                                  reinterpret_cast<float*>(locals.data()),
                                  [&](const NodeCall& call) { return wired.node->Run(call); })));
      }
    }
    return absl::OkStatus();
  };
  return RunInSlices({blocks_, 1, work / blocks_}, workspace_.pool(),
                     workspace_.limits().supervisor, run_blocks);
}

}  // namespace lanewise::graph
