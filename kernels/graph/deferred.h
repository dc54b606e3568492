// Collects the work that a call's operators put off. Each such operator adds a node to a region
// (region.h), and the region runs when another operator needs the elements of one of its results.
//
// A file's shapes depend on its data, so the region is planned in each call, when they are all
// known. That takes microseconds, and needs no guess about what will broadcast.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/graph/parts.h"
#include "kernels/graph/value.h"
#include "kernels/graph/workspace.h"

namespace lanewise::graph {

class Deferred {
 public:
  explicit Deferred(Workspace& workspace) : workspace_(workspace) {}

  // Adds `node` to the region, and returns its result, which has no elements yet. The operands must
  // be f32, and are read as signals whose channels lie along `channel_axis`. Along their other axes
  // they must broadcast to the shape `like`.
  absl::StatusOr<Value> Add(NodePtr node, absl::Span<Value* const> operands, int channel_axis,
                            const Shape& like, absl::string_view label);

  // Makes a value plain (value.h), which runs the region if the value is still in it.
  absl::Status MakePlain(Value& value);
  // Moves the region into a Parts, which will compute `value` piece by piece along its last axis.
  // Returns null, with nothing changed, if the value cannot be computed so.
  absl::StatusOr<std::unique_ptr<Parts>> InParts(const Value& value);

 private:
  // Runs the region, and starts an empty one.
  absl::Status Flush();
  // The id of the region's input for this tensor. It adds one unless the tensor was imported
  // lately.
  int ImportOf(const std::shared_ptr<char>& data, int64_t bytes, const Port& port,
               const Size& size);

  Workspace& workspace_;
  Region region_;
  int64_t batch_ = 0;
  std::vector<Import> imports_;
  // The results of the region's nodes. When the region runs, it stores only those that some value
  // still refers to.
  std::vector<std::weak_ptr<Signal>> results_;
};

}  // namespace lanewise::graph
