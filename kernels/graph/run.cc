#include "kernels/graph/run.h"

#include <algorithm>
#include <limits>

#include "kernels/base/status_macros.h"
#include "kernels/graph/held_rows.h"
#include "kernels/graph/row_stage.h"

namespace lanewise::graph {
namespace {

// Each thread's part of a sweep. With fewer rows, weights would be read too often, and with more,
// the signals between the stages would leave the L2 cache. Narrow signals take more rows.
constexpr int64_t kSweepRows = 1536;
constexpr int64_t kSweepFloats = 32 << 10;
// No signal gains more than this in a sweep.
constexpr int64_t kMostSweepFloats = int64_t{4} << 20;
constexpr int64_t kNoRowNeeded = std::numeric_limits<int64_t>::max();

// The rows of one of its reads that a stage needs, to give the rows `result` and so come to `to`.
Range RangeOfRead(const Region& region, const Stage& stage, int read, int64_t first_needed,
                  const Range& result, const Progress& to) {
  const Reach reach = region.nodes()[stage.begin].node->reach();
  const int64_t offered = to[stage.reads[read].signal].length;
  if (reach == Reach::kWhole) return {0, offered};
  return reach == Reach::kWindow && read == 0 ? Range{std::max<int64_t>(first_needed, 0), offered}
                                              : result;
}

class Runner {
 public:
  Runner(const Chunk& chunk, Workspace& workspace)
      : chunk_(chunk),
        region_(chunk.region),
        workspace_(workspace),
        held_(region_.signals().size()),
        places_(region_.signals().size()),
        first_needed_(region_.reads()),
        made_(region_.nodes().size()),
        sweeps_(region_.segments().size()) {}

  absl::Status Run() {
    // Short items go through together, and so share the reading of each weight.
    int64_t together = chunk_.batch;
    for (size_t i = 0; i < sweeps_.size(); ++i)
      together = std::min(together, PlanSweeps(region_.segments()[i], sweeps_[i].count));
    for (int64_t item = 0; item < chunk_.batch; item += together) {
      items_ = {item, std::min(item + together, chunk_.batch)};
      LANEWISE_RETURN_IF_ERROR(Begin());
      for (int segment = static_cast<int>(sweeps_.size()) - 1; segment >= 0; --segment) {
        while (sweeps_[segment].done < sweeps_[segment].count)
          LANEWISE_RETURN_IF_ERROR(Sweep(segment));
      }
      for (const int input : region_.inputs())
        LANEWISE_RETURN_IF_ERROR(Provide(input, chunk_.after[input].length));
      if (chunk_.new_state != nullptr) SaveState();
    }
    return absl::OkStatus();
  }

 private:
  struct Sweeps {
    int64_t count = 1;
    int64_t done = 0;
  };

  // Sets how many sweeps a segment takes for one item, and gives how many items fit in one.
  int64_t PlanSweeps(const Segment& segment, int64_t& count) const {
    int64_t rows = 1;
    int64_t widest = 1;
    int64_t floats = 1;
    for (const int signal : segment.sources) rows = std::max(rows, chunk_.added(signal).length);
    for (int i = segment.begin; i < segment.end; ++i) {
      const Stage& stage = region_.stages()[i];
      for (const int signal : {stage.reads[0].signal, region_.nodes()[stage.end - 1].result}) {
        const Size added = chunk_.added(signal);
        widest = std::max(widest, added.width);
        floats = std::max(floats, Bounded({added.length, added.width}));
      }
    }
    const int64_t block = std::max(kSweepRows, kSweepFloats / widest) * workspace_.pool().threads();
    if (region_.streams())
      count = std::min(std::max(CeilDiv(rows, block), CeilDiv(floats, kMostSweepFloats)), rows);
    return std::max<int64_t>(std::min(block / rows, kMostSweepFloats / floats), 1);
  }

  // Calls visit(the read's place, its signal, its rows in the state), for the present items.
  template <typename Visit>
  absl::Status ForEachPartOfState(const Progress& progress, float* state,
                                  const Visit& visit) const {
    for (const Stage& stage : region_.stages()) {
      for (int read = 0; read < std::ssize(stage.reads); ++read) {
        const int signal = stage.reads[read].signal;
        const Size& size = progress[signal];
        const Range range = {region_.FirstNeeded(stage, read, progress), size.length};
        const int64_t floats = range.size() * size.width;
        LANEWISE_RETURN_IF_ERROR(visit(stage.first_read + read, signal,
                                       Rows{range, size.width, state + items_.begin * floats}));
        state += chunk_.batch * floats;
      }
    }
    return absl::OkStatus();
  }

  absl::Status Begin() {
    progress_ = chunk_.before;
    for (Sweeps& sweeps : sweeps_) sweeps.done = 0;
    for (size_t i = 0; i < held_.size(); ++i)
      held_[i].Reset(items_.size(), progress_[i].length, chunk_.after[i].width);
    for (size_t i = 0; i < made_.size(); ++i)
      made_[i] = progress_[region_.nodes()[i].result].length;
    std::fill(first_needed_.begin(), first_needed_.end(), 0);
    if (chunk_.old_state != nullptr) LANEWISE_RETURN_IF_ERROR(LoadState());

    const auto borrow = [&](int signal, const Port& port, bool filled) {
      const Size added = chunk_.added(signal);
      HeldRows& held = held_[signal];
      if (held.rows().data != nullptr || !port.Holds(items_.size(), added)) return false;
      held.Borrow(static_cast<float*>(port.data) + items_.begin * port.item_stride,
                  filled ? added.length : 0);
      return true;
    };
    for (size_t i = 0; i < chunk_.inputs.size(); ++i) {
      const int signal = region_.inputs()[i];
      if (borrow(signal, chunk_.inputs[i], /*filled=*/true))
        LANEWISE_RETURN_IF_ERROR(Publish(signal, held_[signal].rows()));
    }
    for (const auto& [signal, port] : chunk_.outputs) borrow(signal, port, /*filled=*/false);
    return absl::OkStatus();
  }

  // The readers of a signal each stored its latest rows, so the one with the most has them all.
  absl::Status LoadState() {
    return ForEachPartOfState(chunk_.before, const_cast<float*>(chunk_.old_state),
                              [&](int read, int signal, const Rows& stored) {
                                const int64_t first = std::max<int64_t>(stored.range.begin, 0);
                                first_needed_[read] = first;
                                HeldRows& held = held_[signal];
                                if (first >= held.rows().range.begin) return absl::OkStatus();
                                held.Reset(items_.size(), first, stored.width);
                                LANEWISE_ASSIGN_OR_RETURN(
                                    const Rows rows,
                                    held.Append(stored.range.end - first, workspace_));
                                CopyRows(items_.size(), stored, rows);
                                return held.Commit(rows, workspace_);
                              });
  }

  void SaveState() const {
    ForEachPartOfState(chunk_.after, chunk_.new_state,
                       [&](int /*read*/, int signal, const Rows& to) {
                         if (to.range.begin < 0)
                           std::fill_n(to.data, items_.size() * to.range.size() * to.width, 0.0F);
                         CopyRows(items_.size(), held_[signal].rows(), to);
                         return absl::OkStatus();
                       })
        .IgnoreError();
  }

  // Gives new rows of a signal to the outputs that want them.
  absl::Status Publish(int signal, const Rows& fresh) const {
    const int64_t origin = chunk_.before[signal].length;
    for (const auto& [wanted, port] : chunk_.outputs) {
      if (wanted != signal || fresh.range.size() == 0) continue;
      const bool there = port.Holds(items_.size(), chunk_.added(signal)) &&
                         held_[signal].rows().data ==
                             static_cast<float*>(port.data) + items_.begin * port.item_stride;
      if (!there) LANEWISE_RETURN_IF_ERROR(port.CopyOut(items_, origin, fresh, workspace_));
    }
    return absl::OkStatus();
  }

  // Makes sure that a source has come as far as row `end`.
  absl::Status Provide(int signal, int64_t end) {
    HeldRows& held = held_[signal];
    if (const int segment = region_.signals()[signal].segment; segment != SignalPlan::kInput) {
      while (held.rows().range.end < end) LANEWISE_RETURN_IF_ERROR(Sweep(segment));
    }
    if (held.rows().range.end >= end) return absl::OkStatus();
    const std::vector<int>& inputs = region_.inputs();
    const Port& port =
        chunk_.inputs[std::lower_bound(inputs.begin(), inputs.end(), signal) - inputs.begin()];
    LANEWISE_ASSIGN_OR_RETURN(const Rows fresh,
                              held.Append(end - held.rows().range.end, workspace_));
    LANEWISE_RETURN_IF_ERROR(port.CopyIn(items_, chunk_.before[signal].length, fresh, workspace_));
    LANEWISE_RETURN_IF_ERROR(Publish(signal, fresh));
    return held.Commit(fresh, workspace_);
  }

  absl::Status Sweep(int index) {
    const Segment& segment = region_.segments()[index];
    const Sweeps sweeps = {sweeps_[index].count, ++sweeps_[index].done};
    // Every source advances by the same share of its length, so none runs far ahead of another.
    const auto share_of = [&](int signal) {
      const int64_t added = chunk_.added(signal).length;
      return chunk_.before[signal].length + added / sweeps.count * sweeps.done +
             added % sweeps.count * sweeps.done / sweeps.count;
    };
    for (const int signal : segment.sources)
      LANEWISE_RETURN_IF_ERROR(Provide(signal, share_of(signal)));
    for (const int signal : segment.sources)
      progress_[signal] = {share_of(signal), chunk_.after[signal].width};
    for (int i = segment.begin; i < segment.end; ++i)
      LANEWISE_RETURN_IF_ERROR(RunStage(region_.stages()[i], sweeps.done == sweeps.count));
    return absl::OkStatus();
  }

  absl::Status RunStage(const Stage& stage, bool last_sweep) {
    const absl::Span<const WiredNode> nodes(&region_.nodes()[stage.begin], stage.end - stage.begin);
    int64_t& made = made_[stage.begin];
    if (last_sweep) {
      for (const WiredNode& wired : nodes) progress_[wired.result] = chunk_.after[wired.result];
    } else {
      LANEWISE_RETURN_IF_ERROR(region_.Advance(stage, /*ended=*/false, progress_));
    }
    const Range range = {made, progress_[nodes[0].result].length};
    made = range.end;
    if (range.size() > 0) LANEWISE_RETURN_IF_ERROR(Compute(stage, nodes, range));

    const bool finished = last_sweep && chunk_.new_state == nullptr;
    for (int read = 0; read < std::ssize(stage.reads); ++read) {
      first_needed_[stage.first_read + read] =
          finished ? kNoRowNeeded : region_.FirstNeeded(stage, read, progress_);
    }
    for (const Stage::Read& read : stage.reads) LANEWISE_RETURN_IF_ERROR(DropUnneeded(read.signal));
    for (const WiredNode& wired : nodes) LANEWISE_RETURN_IF_ERROR(DropUnneeded(wired.result));
    return absl::OkStatus();
  }

  absl::Status DropUnneeded(int signal) {
    const SignalPlan& plan = region_.signals()[signal];
    int64_t first = kNoRowNeeded;
    for (const int reader : plan.readers) first = std::min(first, first_needed_[reader]);
    return held_[signal].DropBefore(first, /*shrink=*/!plan.crosses, workspace_);
  }

  absl::Status Compute(const Stage& stage, absl::Span<const WiredNode> nodes, const Range& range) {
    absl::InlinedVector<Workspace::Buffer, 4> copies(stage.reads.size());
    absl::InlinedVector<Rows, 4> inputs;
    for (int read = 0; read < std::ssize(stage.reads); ++read) {
      const int signal = stage.reads[read].signal;
      const Range wanted = RangeOfRead(region_, stage, read, first_needed_[stage.first_read + read],
                                       range, progress_);
      LANEWISE_ASSIGN_OR_RETURN(inputs.emplace_back(),
                                held_[signal].Read(wanted, workspace_, copies[read]));
      places_[signal] = inputs.back().data;
    }
    const auto is_held = [&](int signal) { return region_.signals()[signal].local_slot < 0; };
    for (const WiredNode& wired : nodes) {
      if (!is_held(wired.result)) continue;
      LANEWISE_ASSIGN_OR_RETURN(const Rows fresh,
                                held_[wired.result].Append(range.size(), workspace_));
      places_[wired.result] = fresh.data;
    }
    const auto fresh = [&](int signal) {
      return Rows{range, progress_[signal].width, places_[signal]};
    };

    if (region_.row_wise(stage)) {
      const RowStage rows(region_, stage, progress_, items_.size() * range.size(), workspace_);
      const int64_t work = rows.cost().multiply_adds;
      LANEWISE_RETURN_IF_ERROR(workspace_.Spend(work));
      LANEWISE_RETURN_IF_ERROR(rows.Run(places_, work));
    } else {
      const NodeCall call = {items_.size(),          inputs,
                             fresh(nodes[0].result), workspace_.isa(),
                             workspace_.pool(),      workspace_.limits()};
      LANEWISE_RETURN_IF_ERROR(workspace_.Spend(nodes[0].node->CostOf(call).multiply_adds));
      LANEWISE_RETURN_IF_ERROR(InContext(nodes[0].label, nodes[0].node->Run(call)));
    }

    for (const WiredNode& wired : nodes) {
      if (!is_held(wired.result)) continue;
      LANEWISE_RETURN_IF_ERROR(Publish(wired.result, fresh(wired.result)));
      LANEWISE_RETURN_IF_ERROR(held_[wired.result].Commit(fresh(wired.result), workspace_));
    }
    return absl::OkStatus();
  }

  const Chunk& chunk_;
  const Region& region_;
  Workspace& workspace_;
  Range items_;
  // By signal.
  Progress progress_;  // How much of each the segment at work may see.
  std::vector<HeldRows> held_;
  std::vector<float*> places_;  // Where the stage at work finds the rows that it reads and writes.
  std::vector<int64_t> first_needed_;  // By read.
  std::vector<int64_t> made_;          // By a stage's first node: the rows that it has given.
  std::vector<Sweeps> sweeps_;         // By segment.
};

}  // namespace

Cost CostOf(const Chunk& chunk, const Workspace& workspace) {
  const Region& region = chunk.region;
  Cost total;
  for (const Stage& stage : region.stages()) {
    const WiredNode& first = region.nodes()[stage.begin];
    const Range range = {chunk.before[first.result].length, chunk.after[first.result].length};
    const int64_t rows = Bounded({chunk.batch, range.size()});
    Cost cost = {.multiply_adds = Bounded({rows, chunk.after[first.result].width})};
    // Nodes work out their scratch only for calls of a sane size.
    if (rows > 0 && cost.multiply_adds <= workspace.limits().multiply_adds) {
      absl::InlinedVector<Rows, 4> inputs;
      for (int read = 0; !region.row_wise(stage) && read < std::ssize(stage.reads); ++read) {
        const int64_t needed = region.FirstNeeded(stage, read, chunk.before);
        inputs.push_back({RangeOfRead(region, stage, read, needed, range, chunk.after),
                          chunk.after[stage.reads[read].signal].width});
      }
      cost = region.row_wise(stage) ? RowStage(region, stage, chunk.after, rows, workspace).cost()
                                    : first.node->CostOf({chunk.batch,
                                                          inputs,
                                                          {range, chunk.after[first.result].width},
                                                          workspace.isa(),
                                                          workspace.pool(),
                                                          workspace.limits()});
    }
    total.scratch_bytes = std::max(total.scratch_bytes, cost.scratch_bytes);
    total.multiply_adds += Bounded({cost.multiply_adds});
  }
  return total;
}

absl::Status Run(const Chunk& chunk, Workspace& workspace) {
  const auto grows = [&](int signal) { return chunk.added(signal).length > 0; };
  const Region& region = chunk.region;
  const bool has_work = std::any_of(region.inputs().begin(), region.inputs().end(), grows) ||
                        std::any_of(region.outputs().begin(), region.outputs().end(), grows) ||
                        (chunk.new_state != nullptr && region.StateFloats(chunk.after, 1) > 0);
  return has_work ? Runner(chunk, workspace).Run() : absl::OkStatus();
}

}  // namespace lanewise::graph
