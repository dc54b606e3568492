// Start reading here. A graph runs on two levels:
//
//  - A Node, declared here, works on signals: f32 rows of channels, along time. Nodes are wired
//    into a Region (region.h), which takes a block of rows through many nodes while it is in the
//    cache.
//  - An Operator (operator.h) works on whole tensors, as ONNX defines it. A Graph (graph.h) runs
//    its operators in order, and those that can, put off their work by adding nodes to a region.
//
// A node says all that the planner needs to know of it. Nothing outside nodes/ asks for its type.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/base/limits.h"
#include "kernels/isa/isa.h"
#include "kernels/ops/shared/geometry.h"
#include "kernels/ops/values/kernel_table.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise::graph {

// Which rows of its first input a row of a node's result depends on.
enum class Reach : uint8_t {
  kRow,     // The same row, of every input. Such nodes run together, on small blocks.
  kWindow,  // Nearby rows. Any further inputs are read at the result's own rows.
  kWhole,   // All rows, of every input. The region then cannot be cut into blocks or streamed.
};

// Of a signal, for each item of the batch.
struct Size {
  int64_t length = 0;
  int64_t width = 0;
};

// f32 [batch][range.size()][width]. Rows are counted from the start of the signal.
struct Rows {
  Range range;
  int64_t width = 0;
  float* data = nullptr;
};

// One piece of a node's work. Unless the node allows it, the result overlaps no input.
struct NodeCall {
  // For a node that takes each row by itself.
  int64_t rows() const { return batch * result.range.size(); }

  int64_t batch;
  absl::Span<const Rows> inputs;
  Rows result;
  Isa isa;
  ThreadPool& pool;
  const Limits& limits;
  absl::Span<float> cache = {};  // See Node::CacheFloats.
};

// A simple step, described so that a neighbour can do it while the values are at hand.
struct Pointwise {
  enum class Kind : uint8_t {
    kOther,
    kActivation,  // `activation`
    kLeakyRelu,   // With the slope `scalar`.
    kAdd,         // Of its two inputs, which have one width.
    kMultiply,
    kAddScalar,  // `scalar`
    kMultiplyByScalar,
    kDivideByScalar,
    kAddChannels,  // `channels`
    kMultiplyByChannels,
    kFirstHalf,  // Of the channels.
    kSecondHalf,
    kGate,         // activation(first half) * second_activation(second half)
    kSnake,        // With the frequencies `channels`, and `gains`.
    kStandardize,  // `channels` is a norm along time, as StandardizeArgs has it.
  };

  Kind kind = Kind::kOther;
  Activation activation = Activation::kNone;
  Activation second_activation = Activation::kNone;
  float scalar = 0;
  absl::Span<const float> channels = {};
  absl::Span<const float> gains = {};
};

// Immutable once its region is planned, so thread-safe.
class Node {
 public:
  virtual ~Node() = default;

  virtual Reach reach() const { return Reach::kRow; }

  // The rows that these inputs give. Unless they have `ended`, only the rows that no later input
  // can change. By default, the size of the first input, whose width the others must have.
  virtual absl::StatusOr<Size> SizeOf(absl::Span<const Size> inputs, bool ended) const;

  // For a window: the first row of its first input that it still needs, when it has been offered
  // `consumed` rows and has given `produced`. The rows from there on are the state that a stream
  // carries for it. Any before row 0 are stored as zeros. It may have given fewer rows than it
  // could.
  virtual int64_t FirstNeeded(int64_t /*consumed*/, int64_t produced) const { return produced; }
  // Names whatever else decides the meaning of that state.
  virtual uint64_t fingerprint() const { return 0; }
  // For a window that keeps something of its own from one call to the next, such as attention's
  // keys and values: how much, for a signal of up to `rows` rows and a batch of one. Calls change
  // it in place, yet they can be repeated from an earlier row, up to kRepeatableRows back.
  virtual int64_t CacheFloats(int64_t /*rows*/) const { return 0; }
  static constexpr int64_t kRepeatableRows = 16;
  // Whether it gives several rows for each one that it takes.
  virtual bool lengthens() const { return false; }

  // Whether its result may lie in the very memory of any input but the first, if that has its size.
  virtual bool may_overwrite_later_inputs() const { return false; }

  // Multiply-adds with weights, for each row of the result.
  virtual int64_t weight_work() const { return 0; }
  // Its multiply-adds, and the scratch memory of one thread. It reads only the call's sizes.
  virtual Cost CostOf(const NodeCall& call) const;
  // Memory held for its weights.
  virtual int64_t bytes() const { return 0; }

  virtual absl::Status Run(const NodeCall& call) const = 0;
  // For a window: the calls of several streams, each at its own position. A node with weights
  // overrides this to read them once.
  virtual absl::Status RunTogether(absl::Span<const NodeCall> calls) const;

  // What it is, if it is simple enough for a neighbour to take over.
  virtual Pointwise pointwise() const { return {}; }
  // These take over the step before or after this one, or return false and change nothing. That
  // never changes a bit. The second input of a step after becomes this node's last input.
  virtual bool AbsorbBefore(const Pointwise& /*step*/) { return false; }
  virtual bool AbsorbAfter(const Pointwise& /*step*/) { return false; }
};

using NodePtr = std::unique_ptr<Node>;

// Touching a float takes about as long as this many multiply-adds.
inline constexpr int64_t kWorkPerFloat = 16;

// A product that is beyond every limit if it is large, but of which thousands can still be added.
int64_t Bounded(std::initializer_list<int64_t> factors);

// The error for two signals that should be equally long.
absl::Status UnequalLengths(int64_t one, int64_t other);

}  // namespace lanewise::graph
