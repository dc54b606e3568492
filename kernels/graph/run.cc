#include "kernels/graph/run.h"

#include <algorithm>
#include <deque>

#include "kernels/base/status_macros.h"
#include "kernels/graph/row_stage.h"
#include "kernels/graph/runner.h"

namespace lanewise::graph {
namespace {

bool HasWork(const Chunk& chunk) {
  const auto grows = [&](int signal) { return chunk.added(signal).length > 0; };
  const Region& region = chunk.region;
  return std::ranges::any_of(region.inputs(), grows) ||
         std::ranges::any_of(region.outputs(), grows) ||
         (chunk.new_state != nullptr && region.StateFloats(chunk.after, 1) > 0);
}

}  // namespace

Cost CostOf(const Chunk& chunk, const Workspace& workspace) {
  const Region& region = chunk.region;
  Cost total;
  for (const Stage& stage : region.stages()) {
    const WiredNode& first = region.nodes()[stage.begin];
    const Range range = {chunk.before[first.result].length, chunk.after[first.result].length};
    const int64_t rows = Bounded({chunk.batch, range.size()});
    Cost cost = {.multiply_adds = Bounded({rows, chunk.after[first.result].width})};
    // A node is asked for its cost only if the call could be within the limit, so that its
    // arithmetic cannot overflow.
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
  if (!HasWork(chunk)) return absl::OkStatus();
  Runner runner(chunk, workspace);
  for (int64_t item = 0; item < chunk.batch; item += runner.items_together()) {
    LANEWISE_RETURN_IF_ERROR(
        runner.Begin({item, std::min(item + runner.items_together(), chunk.batch)}));
    LANEWISE_RETURN_IF_ERROR(runner.Finish());
  }
  return absl::OkStatus();
}

absl::Status RunTogether(absl::Span<const Chunk> chunks, Workspace& workspace) {
  std::deque<Runner> runners;
  for (const Chunk& chunk : chunks) {
    if (HasWork(chunk))
      LANEWISE_RETURN_IF_ERROR(runners.emplace_back(chunk, workspace).Begin({0, 1}));
  }
  for (int segment = 0; runners.size() > 1 && segment < std::ssize(chunks[0].region.segments());
       ++segment) {
    std::vector<Runner*> sharing;
    for (Runner& runner : runners) {
      if (runner.IsShort(segment)) sharing.push_back(&runner);
    }
    if (sharing.size() > 1) LANEWISE_RETURN_IF_ERROR(Runner::Sweep(sharing, segment));
  }
  for (; !runners.empty(); runners.pop_back()) LANEWISE_RETURN_IF_ERROR(runners.back().Finish());
  return absl::OkStatus();
}

}  // namespace lanewise::graph
