// Nodes wired together, and the plan for running them.
//
// Each signal has a delay: in a stream, a window gives only the rows that no later input can
// change. A stage goes as far as the slowest signal that it reads, and holds back the rest of the
// others. A whole signal is a stream of one chunk, and a long chunk runs as many short ones
// (run.h).
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/graph/node.h"

namespace lanewise::graph {

// Signals are numbered in the order in which they are added.
using SignalIds = absl::InlinedVector<int, 3>;

// How far each signal has come, by its number.
using Progress = std::vector<Size>;

struct WiredNode {
  NodePtr node;
  SignalIds inputs;
  int result;
  absl::string_view label;          // For errors.
  absl::string_view owner = label;  // For a profile: the label that it had before any fusing.
};

// Neighbouring nodes that take each row by itself, or one node of another reach.
struct Stage {
  struct Read {
    int signal;
    int node;  // The first to read it.
  };

  int begin;  // Its nodes.
  int end;
  // What it takes from before it. A row-wise stage lists a signal once, and any other each time.
  std::vector<Read> reads = {};
  int first_read = 0;  // How many reads the stages before it have.
  int segment = 0;
};

// Neighbouring stages that take a block of rows through together. A segment ends with any node that
// lengthens the signal, so that the next one can cut the longer signal into blocks of its own.
struct Segment {
  int begin;  // Its stages.
  int end;
  std::vector<int> sources = {};  // What it reads of the inputs and of earlier segments.
};

struct SignalPlan {
  static constexpr int kInput = -1;

  int segment = kInput;           // The one that makes it.
  std::vector<int> readers = {};  // Their places among all the stages' reads.
  bool crosses = false;           // It is a source of some segment.
  // If only its own stage reads it, it lives in one of that stage's small buffers.
  int local_slot = -1;
};

// Immutable once it is planned, so thread-safe.
class Region {
 public:
  int AddInput();
  // Gives the result's number. `label` must outlive the region.
  int Add(NodePtr node, SignalIds inputs, absl::string_view label);
  // Fuses nodes, which changes no bits, and groups them. Nothing may be added afterwards.
  void Plan(std::vector<int> outputs);

  // `inputs` are the sizes of the inputs so far. `ended` says that they have no more rows, so that
  // signals which meet must be equally long.
  absl::StatusOr<Progress> ProgressAfter(absl::Span<const Size> inputs, bool ended) const;
  // The least progress at which `signal` has `length` rows, for inputs that are all at hand.
  // `whole` is the progress at their end. Windows stop only where they would in a stream.
  Progress ProgressFor(int signal, int64_t length, const Progress& whole) const;
  // One stage's part of ProgressAfter.
  absl::Status Advance(const Stage& stage, bool ended, Progress& progress) const;
  // The first row of one of its reads that a stage still needs. It may be before row 0.
  int64_t FirstNeeded(const Stage& stage, int read, const Progress& progress) const;
  // The size of a stream's state. It holds, for each stage and each of its reads, the rows from
  // FirstNeeded on, as f32 [batch][rows][width]. They follow from the inputs' lengths, so the state
  // needs no table of contents.
  int64_t StateFloats(const Progress& progress, int64_t batch) const;

  // Where each node's cache starts, and then their end, for signals no longer than in `most`.
  std::vector<int64_t> CacheStarts(const Progress& most) const;

  bool row_wise(const Stage& stage) const {
    return nodes_[stage.begin].node->reach() == Reach::kRow;
  }
  // Memory held for its nodes' weights.
  int64_t bytes() const;
  bool streams() const { return streams_; }
  const std::vector<int>& inputs() const { return inputs_; }
  const std::vector<int>& outputs() const { return outputs_; }
  const std::vector<WiredNode>& nodes() const { return nodes_; }
  const std::vector<Stage>& stages() const { return stages_; }
  const std::vector<Segment>& segments() const { return segments_; }
  const std::vector<SignalPlan>& signals() const { return signals_; }
  int reads() const { return reads_; }
  int local_slots() const { return local_slots_; }

 private:
  void FindStages();
  void FindSegments();
  void AssignLocalSlots();

  std::vector<int> inputs_;
  std::vector<int> outputs_;
  std::vector<WiredNode> nodes_;
  std::vector<Stage> stages_;
  std::vector<Segment> segments_;
  std::vector<SignalPlan> signals_;
  int reads_ = 0;
  int local_slots_ = 0;
  bool streams_ = true;
};

}  // namespace lanewise::graph
