// Start reading here. A graph runs on two levels:
//
//  - A Node, declared here, works on signals: f32 rows of channels, along time. Nodes are wired
//    into a Region (region.h), which takes a block of rows through many nodes while it is in the
//    cache.
//  - An Operator (operator.h) works on whole tensors, as ONNX defines it. A Graph (graph.h) runs
//    its operators in order. An operator that has a node may defer its work, by adding that node to
//    a region (deferred.h).
//
// A node's methods tell the planner all that it needs, so nothing outside nodes/ asks for a node's
// type.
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

// A node's receptive field: which rows of its first input a row of its result depends on. A node
// with kWindow is called a window.
enum class Reach : uint8_t {
  kRow,     // The same row, of every input. Such nodes run together, on small blocks.
  kWindow,  // Nearby rows. Any further inputs are read at the result's own rows.
  kWhole,   // All rows, of every input. The region then cannot be cut into blocks or streamed.
};

// The size of a signal, for one item of the batch: its rows, and its channels.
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

// The arguments for computing some rows of a node's result. The result overlaps no input, unless
// Node::may_overwrite_later_inputs allows it.
struct NodeCall {
  // The result's rows in all the items of the batch together.
  int64_t rows() const { return batch * result.range.size(); }

  int64_t batch;
  absl::Span<const Rows> inputs;
  Rows result;
  Isa isa;
  ThreadPool& pool;
  const Limits& limits;
  absl::Span<float> cache = {};  // See Node::CacheFloats.
};

// Describes an elementwise node, so that a neighbour can do its work while the values are in the
// cache. The comments say which fields a kind uses.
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

  // The size of the result, given inputs of these sizes. If the inputs have not `ended`, it counts
  // only the rows that no later input can change. By default it is the size of the first input, and
  // the other inputs must have the same width.
  virtual absl::StatusOr<Size> SizeOf(absl::Span<const Size> inputs, bool ended) const;

  // For a window: the first row of its first input that it still needs, after it has been offered
  // `consumed` rows and has computed `produced`. A stream keeps the rows from there on as this
  // node's state, and stores any before row 0 as zeros. `produced` may be less than SizeOf allows.
  virtual int64_t FirstNeeded(int64_t /*consumed*/, int64_t produced) const { return produced; }
  // A hash of the settings that give that state its meaning, so that a state from a different node
  // can be refused.
  virtual uint64_t fingerprint() const { return 0; }
  // For a window that keeps data of its own between calls, such as attention's KV cache: the floats
  // that it needs for one signal of up to `rows` rows. Calls change the cache in place, but it must
  // still be possible to go back up to kRepeatableRows rows and run them again.
  virtual int64_t CacheFloats(int64_t /*rows*/) const { return 0; }
  static constexpr int64_t kRepeatableRows = 16;
  // Whether it upsamples: that is, computes several rows for each row of its input.
  virtual bool lengthens() const { return false; }

  // Whether its result may be written over an input other than the first, if that input has the
  // result's size.
  virtual bool may_overwrite_later_inputs() const { return false; }

  // The multiply-adds that it does with its weights, for each row of the result.
  virtual int64_t weight_work() const { return 0; }
  // A call's multiply-adds, and the scratch memory of one thread. This reads only the call's sizes,
  // and its pointers may be null.
  virtual Cost CostOf(const NodeCall& call) const;
  // Memory held for its weights.
  virtual int64_t bytes() const { return 0; }

  virtual absl::Status Run(const NodeCall& call) const = 0;
  // For a window: runs the calls of several streams, each at its own position. A node with weights
  // overrides this, so as to read them once for all the calls.
  virtual absl::Status RunTogether(absl::Span<const NodeCall> calls) const;

  // Describes this node if it is simple enough for a neighbour to absorb. Otherwise the kind is
  // kOther.
  virtual Pointwise pointwise() const { return {}; }
  // These take over the work of the node before or after this one, or return false and change
  // nothing. Absorbing must never change a result's bits. If the node after has a second input,
  // that becomes this node's last input.
  virtual bool AbsorbBefore(const Pointwise& /*other*/) { return false; }
  virtual bool AbsorbAfter(const Pointwise& /*other*/) { return false; }
};

using NodePtr = std::unique_ptr<Node>;

// Touching a float takes about as long as this many multiply-adds.
inline constexpr int64_t kWorkPerFloat = 16;

// The product of `factors`, capped at 2^46, for sizes and costs that are yet to be checked. The cap
// is above every limit, yet low enough that thousands of such products can be added without
// overflow.
int64_t Bounded(std::initializer_list<int64_t> factors);

// The error for two signals that should be equally long.
absl::Status UnequalLengths(int64_t one, int64_t other);

}  // namespace lanewise::graph
