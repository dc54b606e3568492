#include "kernels/graph/runner.h"

#include <algorithm>
#include <limits>

#include "kernels/base/status_macros.h"
#include "kernels/graph/profile.h"
#include "kernels/graph/row_stage.h"
#include "kernels/runtime/slices.h"

namespace lanewise::graph {
namespace {

// The rows in a sweep, for each thread. With fewer, weights would be read too often. With more, the
// signals between the stages would leave the L2 cache. Narrow signals take more rows, to make up
// kSweepFloats.
constexpr int64_t kSweepRows = 1536;
constexpr int64_t kSweepFloats = 32 << 10;
// No signal grows by more floats than this in one sweep.
constexpr int64_t kMostSweepFloats = int64_t{4} << 20;
// A stream with more rows than this gains nothing from sharing a sweep, since it uses each weight
// often enough by itself.
constexpr int64_t kShortRows = 256;
constexpr int64_t kNoRowNeeded = std::numeric_limits<int64_t>::max();

// The time that it takes to read the nodes' weights, in multiply-adds. A stage with few rows takes
// at least that long.
int64_t WorkOfReading(absl::Span<const WiredNode> nodes) {
  int64_t work = 0;
  for (const WiredNode& wired : nodes) work += kMultiplyAddsPerByte * wired.node->bytes();
  return work;
}

}  // namespace

Range RangeOfRead(const Region& region, const Stage& stage, int read, int64_t first_needed,
                  const Range& result, const Progress& to) {
  const Reach reach = region.nodes()[stage.begin].node->reach();
  const int64_t offered = to[stage.reads[read].signal].length;
  if (reach == Reach::kWhole) return {0, offered};
  return reach == Reach::kWindow && read == 0 ? Range{std::max<int64_t>(first_needed, 0), offered}
                                              : result;
}

Runner::Runner(const Chunk& chunk, Workspace& workspace)
    : chunk_(chunk),
      region_(chunk.region),
      workspace_(workspace),
      items_together_(chunk.batch),
      held_(region_.signals().size()),
      places_(region_.signals().size()),
      first_needed_(region_.reads()),
      made_(region_.nodes().size()),
      sweeps_(region_.segments().size()) {
  for (size_t i = 0; i < sweeps_.size(); ++i) PlanSweeps(region_.segments()[i], sweeps_[i]);
}

void Runner::PlanSweeps(const Segment& segment, Sweeps& sweeps) {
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
    sweeps.count =
        std::min(std::max(CeilDiv(rows, block), CeilDiv(floats, kMostSweepFloats)), rows);
  sweeps.is_short = sweeps.count == 1 && rows <= kShortRows;
  items_together_ = std::clamp<int64_t>(std::min(block / rows, kMostSweepFloats / floats), 1,
                                        std::max<int64_t>(items_together_, 1));
}

// Walks over a stream's state. For each read of each stage, calls visit(the read's index, its
// signal, the rows that the state holds for the current items).
template <typename Visit>
absl::Status Runner::ForEachPartOfState(const Progress& progress, float* state,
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

absl::Status Runner::Begin(const Range& items) {
  items_ = items;
  progress_ = chunk_.before;
  for (Sweeps& sweeps : sweeps_) sweeps.done = 0;
  for (size_t i = 0; i < held_.size(); ++i)
    held_[i].Reset(items_.size(), progress_[i].length, chunk_.after[i].width);
  for (size_t i = 0; i < made_.size(); ++i) made_[i] = progress_[region_.nodes()[i].result].length;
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

absl::Status Runner::Finish() {
  for (int segment = static_cast<int>(sweeps_.size()) - 1; segment >= 0; --segment) {
    while (sweeps_[segment].done < sweeps_[segment].count)
      LANEWISE_RETURN_IF_ERROR(Sweep({this}, segment));
  }
  for (const int input : region_.inputs())
    LANEWISE_RETURN_IF_ERROR(Provide(input, chunk_.after[input].length));
  if (chunk_.new_state != nullptr) SaveState();
  return absl::OkStatus();
}

// Refills the held rows from the stream's state. Each reader of a signal stored the latest rows
// that it needs, so the reader that stored the most has them all.
absl::Status Runner::LoadState() {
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

void Runner::SaveState() const {
  ForEachPartOfState(chunk_.after, chunk_.new_state, [&](int /*read*/, int signal, const Rows& to) {
    if (to.range.begin < 0) std::fill_n(to.data, items_.size() * to.range.size() * to.width, 0.0F);
    CopyRows(items_.size(), held_[signal].rows(), to);
    return absl::OkStatus();
  }).IgnoreError();
}

// Copies new rows of a signal to the chunk's outputs that want them, unless they were computed in
// place there.
absl::Status Runner::Publish(int signal, const Rows& fresh) const {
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

// Makes sure that a signal has reached row `end`, by sweeping the segment that computes it or by
// copying in more of an input.
absl::Status Runner::Provide(int signal, int64_t end) {
  HeldRows& held = held_[signal];
  if (const int segment = region_.signals()[signal].segment; segment != SignalPlan::kInput) {
    while (held.rows().range.end < end) LANEWISE_RETURN_IF_ERROR(Sweep({this}, segment));
  }
  if (held.rows().range.end >= end) return absl::OkStatus();
  const std::vector<int>& inputs = region_.inputs();
  const Port& port =
      chunk_.inputs[std::lower_bound(inputs.begin(), inputs.end(), signal) - inputs.begin()];
  LANEWISE_ASSIGN_OR_RETURN(const Rows fresh, held.Append(end - held.rows().range.end, workspace_));
  LANEWISE_RETURN_IF_ERROR(port.CopyIn(items_, chunk_.before[signal].length, fresh, workspace_));
  LANEWISE_RETURN_IF_ERROR(Publish(signal, fresh));
  return held.Commit(fresh, workspace_);
}

absl::Status Runner::ProvideSources(int segment) {
  const std::vector<int>& sources = region_.segments()[segment].sources;
  const Sweeps sweeps = {sweeps_[segment].count, ++sweeps_[segment].done};
  // Every source advances by the same share of its length, so none runs far ahead of another.
  const auto share_of = [&](int signal) {
    const int64_t added = chunk_.added(signal).length;
    return chunk_.before[signal].length + added / sweeps.count * sweeps.done +
           added % sweeps.count * sweeps.done / sweeps.count;
  };
  for (const int signal : sources) LANEWISE_RETURN_IF_ERROR(Provide(signal, share_of(signal)));
  for (const int signal : sources)
    progress_[signal] = {share_of(signal), chunk_.after[signal].width};
  return absl::OkStatus();
}

absl::Status Runner::Sweep(absl::Span<Runner* const> runners, int segment) {
  const Region& region = runners[0]->region_;
  for (Runner* runner : runners) LANEWISE_RETURN_IF_ERROR(runner->ProvideSources(segment));
  for (int i = region.segments()[segment].begin; i < region.segments()[segment].end; ++i) {
    const Stage& stage = region.stages()[i];
    absl::InlinedVector<Runner*, 4> busy;
    for (Runner* runner : runners) {
      LANEWISE_RETURN_IF_ERROR(runner->Open(stage));
      if (runner->range_.size() > 0) busy.push_back(runner);
    }
    if (!busy.empty())
      LANEWISE_RETURN_IF_ERROR(region.row_wise(stage) ? ComputeRows(busy, stage)
                                                      : ComputeWindows(busy, stage));
    for (Runner* runner : runners) LANEWISE_RETURN_IF_ERROR(runner->Close(stage));
  }
  return absl::OkStatus();
}

absl::Status Runner::Open(const Stage& stage) {
  const int first_result = NodesOf(stage)[0].result;
  int64_t end = chunk_.after[first_result].length;
  int64_t& made = made_[stage.begin];
  if (!InLastSweep(stage)) {
    LANEWISE_RETURN_IF_ERROR(region_.Advance(stage, /*ended=*/false, progress_));
    end = std::clamp(progress_[first_result].length, made, end);
  }
  for (const WiredNode& wired : NodesOf(stage))
    progress_[wired.result] = {end, chunk_.after[wired.result].width};
  range_ = {std::exchange(made, end), end};
  if (range_.size() <= 0) return absl::OkStatus();

  inputs_.clear();
  copies_.resize(stage.reads.size());
  for (int read = 0; read < std::ssize(stage.reads); ++read) {
    const int signal = stage.reads[read].signal;
    const Range wanted = RangeOfRead(region_, stage, read, first_needed_[stage.first_read + read],
                                     range_, progress_);
    LANEWISE_ASSIGN_OR_RETURN(inputs_.emplace_back(),
                              held_[signal].Read(wanted, workspace_, copies_[read]));
    places_[signal] = inputs_.back().data;
  }
  for (const WiredNode& wired : NodesOf(stage)) {
    if (!IsHeld(wired.result)) continue;
    LANEWISE_ASSIGN_OR_RETURN(const Rows fresh,
                              held_[wired.result].Append(range_.size(), workspace_));
    places_[wired.result] = fresh.data;
  }
  return absl::OkStatus();
}

absl::Status Runner::ComputeRows(absl::Span<Runner* const> runners, const Stage& stage) {
  const Runner& first = *runners[0];
  Workspace& workspace = first.workspace_;
  int64_t count = 0;
  for (const Runner* runner : runners) count += runner->items_.size() * runner->range_.size();
  const RowStage rows(first.region_, stage, first.progress_, count, workspace);
  const int64_t work = rows.cost().multiply_adds;
  LANEWISE_RETURN_IF_ERROR(workspace.Spend(std::max(work, WorkOfReading(first.NodesOf(stage)))));
  if (runners.size() == 1) return rows.Run(first.places_, work);

  // With several runners, their rows are stacked and run as one batch, and the results are copied
  // back.
  std::vector<float*> places(first.places_.size());
  absl::InlinedVector<Workspace::Buffer, 4> buffers;
  const auto take = [&](int signal) {
    LANEWISE_ASSIGN_OR_RETURN(
        buffers.emplace_back(),
        workspace.Take(Bounded({count, first.progress_[signal].width, sizeof(float)})));
    places[signal] = buffers.back().floats();
    return absl::OkStatus();
  };
  const auto copy = [&](int signal, bool inward) {
    float* joined = places[signal];
    for (const Runner* runner : runners) {
      float* const own = runner->places_[signal];
      const int64_t floats =
          runner->items_.size() * runner->range_.size() * runner->progress_[signal].width;
      std::copy_n(inward ? own : joined, floats, inward ? joined : own);
      joined += floats;
    }
  };
  for (const Stage::Read& read : stage.reads) {
    LANEWISE_RETURN_IF_ERROR(take(read.signal));
    copy(read.signal, /*inward=*/true);
  }
  for (const WiredNode& wired : first.NodesOf(stage)) {
    if (first.IsHeld(wired.result)) LANEWISE_RETURN_IF_ERROR(take(wired.result));
  }
  LANEWISE_RETURN_IF_ERROR(rows.Run(places, work));
  for (const WiredNode& wired : first.NodesOf(stage)) {
    if (first.IsHeld(wired.result)) copy(wired.result, /*inward=*/false);
  }
  return absl::OkStatus();
}

absl::Status Runner::ComputeWindows(absl::Span<Runner* const> runners, const Stage& stage) {
  Workspace& workspace = runners[0]->workspace_;
  const WiredNode& wired = runners[0]->NodesOf(stage)[0];
  const Profile::Timer timer(wired.owner);
  absl::InlinedVector<NodeCall, 1> calls;
  int64_t work = 0;
  for (const Runner* runner : runners) {
    NodeCall& call = calls.emplace_back(NodeCall{runner->items_.size(), runner->inputs_,
                                                 runner->Fresh(wired.result), workspace.isa(),
                                                 workspace.pool(), workspace.limits()});
    if (const Chunk& chunk = runner->chunk_; chunk.cache != nullptr) {
      const int64_t* const start = &chunk.cache_starts[stage.begin];
      call.cache = absl::MakeSpan(chunk.cache + start[0], chunk.cache + start[1]);
    }
    work += wired.node->CostOf(call).multiply_adds;
  }
  LANEWISE_RETURN_IF_ERROR(workspace.Spend(std::max(work, WorkOfReading({&wired, 1}))));
  return InContext(wired.label, wired.node->RunTogether(calls));
}

absl::Status Runner::Close(const Stage& stage) {
  for (const WiredNode& wired : NodesOf(stage)) {
    if (range_.size() <= 0 || !IsHeld(wired.result)) continue;
    LANEWISE_RETURN_IF_ERROR(Publish(wired.result, Fresh(wired.result)));
    LANEWISE_RETURN_IF_ERROR(held_[wired.result].Commit(Fresh(wired.result), workspace_));
  }
  copies_.resize(0);
  const bool finished = InLastSweep(stage) && chunk_.new_state == nullptr;
  for (int read = 0; read < std::ssize(stage.reads); ++read) {
    first_needed_[stage.first_read + read] =
        finished ? kNoRowNeeded : region_.FirstNeeded(stage, read, progress_);
  }
  for (const Stage::Read& read : stage.reads) LANEWISE_RETURN_IF_ERROR(DropUnneeded(read.signal));
  for (const WiredNode& wired : NodesOf(stage))
    LANEWISE_RETURN_IF_ERROR(DropUnneeded(wired.result));
  return absl::OkStatus();
}

absl::Status Runner::DropUnneeded(int signal) {
  const SignalPlan& plan = region_.signals()[signal];
  int64_t first = kNoRowNeeded;
  for (const int reader : plan.readers) first = std::min(first, first_needed_[reader]);
  return held_[signal].DropBefore(first, /*shrink=*/!plan.crosses, workspace_);
}

}  // namespace lanewise::graph
