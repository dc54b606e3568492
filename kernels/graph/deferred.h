// The work that a call's operators have put off: a region that is gathered node by node, and is run
// when an operator needs the elements of something in it.
//
// A file's shapes depend on its data, so a region is planned for each call, when they are all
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

// With arbitrary elements. Its size, and the work of touching it once, are checked first.
absl::StatusOr<Value> NewValue(DType dtype, const Shape& shape, Workspace& workspace);

class Deferred {
 public:
  explicit Deferred(Workspace& workspace) : workspace_(workspace) {}

  // Gives the result of `node`. The operands are f32, and are read as signals whose channels are
  // their `channel_axis`. Along the other axes they must broadcast to the shape `like`.
  absl::StatusOr<Value> Add(NodePtr node, absl::Span<Value* const> operands, int channel_axis,
                            const Shape& like, absl::string_view label);

  // Gives the value its row-major `data`, running the region if need be.
  absl::Status MakePlain(Value& value);
  // Hands over the region, to make `value` in parts along its last axis. Null, with nothing
  // changed, if that cannot be done.
  absl::StatusOr<std::unique_ptr<Parts>> InParts(const Value& value);

 private:
  absl::Status Flush();
  int ImportOf(const std::shared_ptr<char>& data, int64_t bytes, const Port& port,
               const Size& size);

  Workspace& workspace_;
  Region region_;
  int64_t batch_ = 0;
  std::vector<Import> imports_;
  // Those that no value refers to any more when the region runs are not kept.
  std::vector<std::weak_ptr<Signal>> results_;
};

}  // namespace lanewise::graph
