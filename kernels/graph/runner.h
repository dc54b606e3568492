// One chunk on its way through a region. run.h describes the order of the work.
#pragma once

#include <vector>

#include "kernels/graph/held_rows.h"
#include "kernels/graph/run.h"

namespace lanewise::graph {

// The rows of one of its reads that a stage needs, to give the rows `result` and so come to `to`.
Range RangeOfRead(const Region& region, const Stage& stage, int read, int64_t first_needed,
                  const Range& result, const Progress& to);

class Runner {
 public:
  Runner(const Chunk& chunk, Workspace& workspace);

  // How many of the batch's items can go through at once, and so share the reading of each weight.
  int64_t items_together() const { return items_together_; }
  // These two take some items from the chunk's start to its end.
  absl::Status Begin(const Range& items);
  absl::Status Finish();

  // Between the two, runners of one region may sweep a segment together if it is short in each.
  bool IsShort(int segment) const {
    return sweeps_[segment].is_short && sweeps_[segment].done == 0;
  }
  static absl::Status Sweep(absl::Span<Runner* const> runners, int segment);

 private:
  struct Sweeps {
    int64_t count = 1;
    int64_t done = 0;
    bool is_short = false;
  };

  void PlanSweeps(const Segment& segment, Sweeps& sweeps);
  template <typename Visit>
  absl::Status ForEachPartOfState(const Progress& progress, float* state, const Visit& visit) const;
  absl::Status LoadState();
  void SaveState() const;
  absl::Status Publish(int signal, const Rows& fresh) const;
  absl::Status Provide(int signal, int64_t end);
  absl::Status ProvideSources(int segment);

  // A stage is opened, which finds its rows and memory, then computed, and then closed.
  absl::Status Open(const Stage& stage);
  static absl::Status ComputeRows(absl::Span<Runner* const> runners, const Stage& stage);
  static absl::Status ComputeWindows(absl::Span<Runner* const> runners, const Stage& stage);
  absl::Status Close(const Stage& stage);
  absl::Status DropUnneeded(int signal);

  absl::Span<const WiredNode> NodesOf(const Stage& stage) const {
    return absl::MakeSpan(region_.nodes()).subspan(stage.begin, stage.end - stage.begin);
  }
  bool IsHeld(int signal) const { return region_.signals()[signal].local_slot < 0; }
  bool InLastSweep(const Stage& stage) const {
    return sweeps_[stage.segment].done == sweeps_[stage.segment].count;
  }
  Rows Fresh(int signal) const { return {range_, progress_[signal].width, places_[signal]}; }

  const Chunk& chunk_;
  const Region& region_;
  Workspace& workspace_;
  int64_t items_together_;
  Range items_;
  // By signal.
  Progress progress_;  // How much of each the segment at work may see.
  std::vector<HeldRows> held_;
  std::vector<float*> places_;  // Where the stage at work finds the rows that it reads and writes.
  std::vector<int64_t> first_needed_;  // By read.
  std::vector<int64_t> made_;          // By a stage's first node: the rows that it has given.
  std::vector<Sweeps> sweeps_;         // By segment.

  // Of the stage at work.
  Range range_;  // The rows that it gives.
  absl::InlinedVector<Rows, 4> inputs_;
  absl::InlinedVector<Workspace::Buffer, 4>
      copies_;  // Of those inputs that cannot be read in place.
};

}  // namespace lanewise::graph
