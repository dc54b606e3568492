// Takes one chunk through a region, sweep by sweep, and holds the rows that wait between the
// stages. run.h describes the order of the work.
#pragma once

#include <vector>

#include "kernels/graph/held_rows.h"
#include "kernels/graph/run.h"

namespace lanewise::graph {

// The rows of one of its reads that a stage needs in order to compute the rows `result`. `to` is
// the progress after that.
Range RangeOfRead(const Region& region, const Stage& stage, int read, int64_t first_needed,
                  const Range& result, const Progress& to);

class Runner {
 public:
  Runner(const Chunk& chunk, Workspace& workspace);

  // How many of the batch's items can go through at once, and so share the reading of each weight.
  int64_t items_together() const { return items_together_; }
  // Begin and then Finish run the whole chunk for some items of the batch.
  absl::Status Begin(const Range& items);
  absl::Status Finish();

  // Between Begin and Finish, several runners of one region may sweep a segment together, if it
  // IsShort in each of them.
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

  // In each sweep, Open finds a stage's rows and their memory, a Compute function fills them, and
  // Close publishes them and drops the rows that are no longer needed.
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
  // These three are indexed by signal.
  Progress progress_;  // How much of each signal the current segment may see.
  std::vector<HeldRows> held_;
  std::vector<float*> places_;  // Where the current stage finds the rows that it reads and writes.
  std::vector<int64_t> first_needed_;  // Indexed by read.
  std::vector<int64_t> made_;          // The rows that each stage has computed, at its first node.
  std::vector<Sweeps> sweeps_;         // Indexed by segment.

  // These describe the current stage.
  Range range_;  // The rows that it computes.
  absl::InlinedVector<Rows, 4> inputs_;
  absl::InlinedVector<Workspace::Buffer, 4> copies_;  // For inputs that cannot be read in place.
};

}  // namespace lanewise::graph
