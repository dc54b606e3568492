// A region is a set of nodes (node.h) that are wired together, with the plan for running them.
// Planning fuses nodes, groups them into stages, and groups the stages into segments. run.h runs
// the plan.
//
// In a stream, each signal lags behind the input, because a window computes only the rows that no
// later input can change. A stage goes as far as the slowest signal that it reads, and holds back
// the extra rows of the others. A whole signal is simply a stream of one chunk.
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

// The size that each signal has reached so far, indexed by its id.
using Progress = std::vector<Size>;

struct WiredNode {
  NodePtr node;
  SignalIds inputs;
  int result;
  absl::string_view label;  // For errors.
  // For profiles: the label that the node had before it absorbed any other.
  absl::string_view owner = label;
};

// A run of consecutive row-wise nodes (Reach::kRow), or a single node of any other reach.
struct Stage {
  struct Read {
    int signal;
    int node;  // The first of the stage's nodes to read it.
  };

  int begin;  // The stage's nodes are those from `begin` up to `end`.
  int end;
  // The signals that it reads from outside itself. A row-wise stage lists each signal once. Any
  // other stage lists its node's inputs in order, repeats included.
  std::vector<Read> reads = {};
  int first_read = 0;  // How many reads the stages before it have.
  int segment = 0;
};

// A run of consecutive stages, through all of which a block of rows goes before the next block
// starts. A segment ends with any node that lengthens the signal, so that the next segment can cut
// the longer signal into blocks of its own.
struct Segment {
  int begin;  // The segment's stages are those from `begin` up to `end`.
  int end;
  // The signals that it reads from the region's inputs and from earlier segments.
  std::vector<int> sources = {};
};

struct SignalPlan {
  static constexpr int kInput = -1;

  int segment = kInput;           // The segment that computes the signal.
  std::vector<int> readers = {};  // Its reads, numbered across all the stages.
  bool crosses = false;           // Whether it is a source of some segment.
  // A signal that only its own stage reads lives in one of that stage's small buffers, and this is
  // the buffer's index. Otherwise it is -1.
  int local_slot = -1;
};

// Immutable once it is planned, so thread-safe.
class Region {
 public:
  int AddInput();
  // Adds a node, and returns the id of its result. `label` must outlive the region.
  int Add(NodePtr node, SignalIds inputs, absl::string_view label);
  // Fuses the nodes, which changes no bits, and groups them into stages and segments. Nothing may
  // be added afterwards.
  void Plan(std::vector<int> outputs);

  // The size of every signal once the inputs have these sizes. `ended` says that the inputs have no
  // more rows, and then signals that meet must be equally long.
  absl::StatusOr<Progress> ProgressAfter(absl::Span<const Size> inputs, bool ended) const;
  // The least that each signal must be computed for `signal` to have `length` rows, when the inputs
  // are all known. `whole` is the progress at the end of the inputs. A window stops only at rows
  // where it could stop in a stream.
  Progress ProgressFor(int signal, int64_t length, const Progress& whole) const;
  // Updates the sizes of one stage's results in `progress`, from the sizes of its reads.
  absl::Status Advance(const Stage& stage, bool ended, Progress& progress) const;
  // The first row of one of its reads that a stage still needs. It may be before row 0.
  int64_t FirstNeeded(const Stage& stage, int read, const Progress& progress) const;
  // The floats in a stream's state. For each stage and each of its reads, the state holds the rows
  // from FirstNeeded on, as f32 [batch][rows][width]. Those counts follow from the inputs' lengths,
  // so the state needs no table of contents.
  int64_t StateFloats(const Progress& progress, int64_t batch) const;

  // Lays out the nodes' caches for signals that are no longer than in `most`. Returns the offset of
  // each node's cache in floats, and then the total size.
  std::vector<int64_t> CacheStarts(const Progress& most) const;

  bool row_wise(const Stage& stage) const {
    return nodes_[stage.begin].node->reach() == Reach::kRow;
  }
  // Memory held for its nodes' weights.
  int64_t bytes() const;
  // Whether the region can run in chunks, which it can unless some node needs a whole signal.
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

// The part of Region::Plan that lets nodes absorb their neighbours; it is defined in fuse.cc.
// Signals keep their ids, though some are then never computed. Those in `outputs` always are.
void Fuse(int64_t signals, const std::vector<int>& outputs, std::vector<WiredNode>& nodes);

}  // namespace lanewise::graph
