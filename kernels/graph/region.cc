#include "kernels/graph/region.h"

#include <algorithm>
#include <utility>

#include "kernels/base/aligned_buffer.h"
#include "kernels/base/status_macros.h"

namespace lanewise::graph {
namespace {

// The most multiply-adds for one row, and the most nodes, that a stage may have. A block of rows
// cannot be interrupted, so a stage must not be too long. Stream states that callers have stored
// are laid out by stage, so these must not change.
constexpr int64_t kMostStageWork = int64_t{10} << 20;
constexpr int kMostStageNodes = 32;

// Searches for the fewest rows of its first input from which a window computes `wanted` rows.
// Returns that count, and how many rows the window computes from it. If nothing less is enough, the
// answer is the whole input.
std::pair<int64_t, int64_t> LeastInputFor(const WiredNode& wired, int64_t wanted,
                                          const Progress& whole) {
  absl::InlinedVector<Size, 4> inputs;
  for (const int signal : wired.inputs) inputs.push_back(whole[signal]);
  std::pair<int64_t, int64_t> enough = {inputs[0].length, whole[wired.result].length};
  for (int64_t least = 0, most = enough.first; least <= most;) {
    inputs[0].length = least + (most - least) / 2;
    const int64_t given = wired.node->SizeOf(inputs, /*ended=*/false).value_or(Size()).length;
    if (given >= wanted) {
      enough = {inputs[0].length, given};
      most = inputs[0].length - 1;
    } else {
      least = inputs[0].length + 1;
    }
  }
  return enough;
}

}  // namespace

int Region::AddInput() {
  signals_.emplace_back();
  return inputs_.emplace_back(static_cast<int>(signals_.size()) - 1);
}

int Region::Add(NodePtr node, SignalIds inputs, absl::string_view label) {
  const auto result = static_cast<int>(signals_.size());
  signals_.emplace_back();
  streams_ &= node->reach() != Reach::kWhole;
  nodes_.push_back({std::move(node), std::move(inputs), result, label});
  return result;
}

void Region::Plan(std::vector<int> outputs) {
  outputs_ = std::move(outputs);
  Fuse(std::ssize(signals_), outputs_, nodes_);
  FindStages();
  FindSegments();
  AssignLocalSlots();
}

void Region::FindStages() {
  std::vector<int> known_to(signals_.size(), -1);  // The latest stage to read or write each signal.
  int64_t work = 0;
  for (int i = 0; i < std::ssize(nodes_); ++i) {
    const WiredNode& wired = nodes_[i];
    const bool by_row = wired.node->reach() == Reach::kRow;
    auto stage = static_cast<int>(stages_.size()) - 1;
    // A node joins a stage only if the stage already has its first input, which makes sure that
    // both have the same rows.
    const bool joins = i > 0 && by_row && row_wise(stages_.back()) &&
                       known_to[wired.inputs[0]] == stage &&
                       work + wired.node->weight_work() <= kMostStageWork &&
                       i - stages_.back().begin < kMostStageNodes;
    if (!joins) {
      stages_.push_back({.begin = i, .first_read = reads_});
      ++stage;
      work = 0;
    }
    work += wired.node->weight_work();
    stages_.back().end = i + 1;
    for (const int signal : wired.inputs) {
      if (std::exchange(known_to[signal], stage) == stage && by_row) continue;
      stages_.back().reads.push_back({signal, i});
      signals_[signal].readers.push_back(reads_++);
    }
    known_to[wired.result] = stage;
  }
}

void Region::FindSegments() {
  for (int i = 0; i < std::ssize(stages_); ++i) {
    Stage& stage = stages_[i];
    if (i == 0 || nodes_[stages_[i - 1].begin].node->lengthens()) segments_.push_back({.begin = i});
    Segment& segment = segments_.back();
    segment.end = i + 1;
    stage.segment = static_cast<int>(segments_.size()) - 1;
    for (int node = stage.begin; node < stage.end; ++node)
      signals_[nodes_[node].result].segment = stage.segment;
    for (const Stage::Read& read : stage.reads) {
      if (signals_[read.signal].segment == stage.segment) continue;
      signals_[read.signal].crosses = true;
      if (std::count(segment.sources.begin(), segment.sources.end(), read.signal) == 0)
        segment.sources.push_back(read.signal);
    }
  }
}

void Region::AssignLocalSlots() {
  std::vector<int> last_use(signals_.size(), 0);
  for (int i = 0; i < std::ssize(nodes_); ++i) {
    last_use[nodes_[i].result] = i;
    for (const int signal : nodes_[i].inputs) last_use[signal] = i;
  }
  for (const int signal : outputs_) last_use[signal] = static_cast<int>(nodes_.size());
  std::vector<int> busy_until;
  for (const Stage& stage : stages_) {
    for (int i = stage.begin; row_wise(stage) && i < stage.end; ++i) {
      const int result = nodes_[i].result;
      if (last_use[result] >= stage.end) continue;
      auto slot =
          std::find_if(busy_until.begin(), busy_until.end(), [&](int at) { return at < i; });
      if (slot == busy_until.end()) slot = busy_until.emplace(slot);
      *slot = last_use[result];
      signals_[result].local_slot = static_cast<int>(slot - busy_until.begin());
    }
  }
  local_slots_ = static_cast<int>(busy_until.size());
}

absl::Status Region::Advance(const Stage& stage, bool ended, Progress& progress) const {
  const bool by_row = row_wise(stage);
  int64_t length = progress[stage.reads[0].signal].length;
  for (const auto& [signal, node] : stage.reads) {
    if (by_row && ended && progress[signal].length != length)
      return InContext(nodes_[node].label, UnequalLengths(length, progress[signal].length));
    length = std::min(length, progress[signal].length);
  }
  for (int i = stage.begin; i < stage.end; ++i) {
    const WiredNode& wired = nodes_[i];
    absl::InlinedVector<Size, 4> inputs;
    for (const int signal : wired.inputs)
      inputs.push_back({by_row ? length : progress[signal].length, progress[signal].width});
    const absl::StatusOr<Size> size = wired.node->SizeOf(inputs, ended);
    if (!size.ok()) return InContext(wired.label, size.status());
    progress[wired.result] = *size;
  }
  return absl::OkStatus();
}

absl::StatusOr<Progress> Region::ProgressAfter(absl::Span<const Size> inputs, bool ended) const {
  Progress progress(signals_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) progress[inputs_[i]] = inputs[i];
  for (const Stage& stage : stages_) LANEWISE_RETURN_IF_ERROR(Advance(stage, ended, progress));
  return progress;
}

// Going backwards, each stage learns what its readers want before it asks for its own reads.
Progress Region::ProgressFor(int signal, int64_t length, const Progress& whole) const {
  Progress progress = whole;
  for (Size& size : progress) size.length = 0;
  progress[signal].length = length;
  for (int64_t place = std::ssize(stages_) - 1; place >= 0; --place) {
    const Stage& stage = stages_[place];
    int64_t rows = 0;
    for (int i = stage.begin; i < stage.end; ++i)
      rows = std::max(rows, progress[nodes_[i].result].length);
    int64_t first_rows = rows;
    if (!row_wise(stage))
      std::tie(first_rows, rows) = LeastInputFor(nodes_[stage.begin], rows, whole);
    for (int i = stage.begin; i < stage.end; ++i) progress[nodes_[i].result].length = rows;
    for (size_t read = 0; read < stage.reads.size(); ++read) {
      int64_t& wanted = progress[stage.reads[read].signal].length;
      wanted = std::max(wanted, read == 0 ? first_rows : rows);
    }
  }
  return progress;
}

std::vector<int64_t> Region::CacheStarts(const Progress& most) const {
  std::vector<int64_t> starts = {0};
  for (const WiredNode& wired : nodes_) {
    const int64_t floats = Bounded({wired.node->CacheFloats(most[wired.result].length)});
    starts.push_back(starts.back() + RoundUp(floats, kCacheLine / sizeof(float)));
  }
  return starts;
}

int64_t Region::bytes() const {
  int64_t bytes = 0;
  for (const WiredNode& wired : nodes_) bytes += wired.node->bytes();
  return bytes;
}

int64_t Region::FirstNeeded(const Stage& stage, int read, const Progress& progress) const {
  const WiredNode& first = nodes_[stage.begin];
  const int64_t produced = progress[first.result].length;
  if (read > 0 || row_wise(stage)) return produced;
  return first.node->FirstNeeded(progress[stage.reads[0].signal].length, produced);
}

int64_t Region::StateFloats(const Progress& progress, int64_t batch) const {
  int64_t floats = 0;
  for (const Stage& stage : stages_) {
    for (int read = 0; read < std::ssize(stage.reads); ++read) {
      const Size& size = progress[stage.reads[read].signal];
      floats += Bounded({batch, size.length - FirstNeeded(stage, read, progress), size.width});
    }
  }
  return floats;
}

}  // namespace lanewise::graph
