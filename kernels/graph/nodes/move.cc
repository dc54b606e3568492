// Transpose, Expand and Pad.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "kernels/graph/nodes/strided.h"
#include "kernels/graph/operator.h"

namespace lanewise::graph {
namespace {

absl::Status RunExpand(const OperatorCall& call) {
  const Value& x = call.in(0);
  LANEWISE_ASSIGN_OR_RETURN(const Integers given, ListOf(call.in(1), "shape"));
  LANEWISE_ASSIGN_OR_RETURN(const Shape shape, Broadcast(x.shape, {given.begin(), given.end()}));
  if (ElementsOf(shape) == x.elements()) {
    *call.outputs[0] = {x.dtype, shape, x.data};
    return absl::OkStatus();
  }
  LANEWISE_RETURN_IF_ERROR(call.NewOutput(0, shape).status());
  CopyStrided(x.dtype, shape, Strided::Of(x, shape), Strided::Of(*call.outputs[0]), call.workspace);
  return absl::OkStatus();
}

enum class PadMode : uint8_t { kConstant, kReflect, kEdge, kWrap };

// The place in an axis of `length` that stands for a place outside it.
int64_t Inside(PadMode mode, int64_t place, int64_t length) {
  if (mode == PadMode::kEdge || length == 1) return std::clamp<int64_t>(place, 0, length - 1);
  const int64_t period = mode == PadMode::kWrap ? length : 2 * (length - 1);
  place = (place % period + period) % period;
  return place < length ? place : period - place;
}

// Gives the amounts for every axis: all the starts, and then all the ends.
absl::StatusOr<Integers> PadsOf(const OperatorCall& call) {
  const int rank = call.in(0).rank();
  Integers axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (call.has(3)) {
    LANEWISE_ASSIGN_OR_RETURN(axes, ListOf(call.in(3), "axes"));
    LANEWISE_RETURN_IF_ERROR(Marked(axes, rank).status());
  }
  LANEWISE_ASSIGN_OR_RETURN(const Integers given, ListOf(call.in(1), "pads"));
  if (given.size() != 2 * axes.size())
    return Invalid("pads: got ", given.size(), " values, expected ", 2 * axes.size());
  Integers pads(2 * rank, 0);
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i] < -Axis::kMaxSteps || given[i] > Axis::kMaxSteps)
      return Invalid("pads: got ", given[i], ", expected at most 2^40");
    pads[(axes[i % axes.size()] + rank) % rank + i / axes.size() * rank] = given[i];
  }
  return pads;
}

// Negative amounts remove elements first. What is left is copied in, and the margins are then
// filled from the last axis to the first, each from what is already in place.
absl::Status RunPad(const OperatorCall& call, PadMode mode) {
  const Value& x = call.in(0);
  const int64_t size = DTypeSize(x.dtype);
  alignas(int64_t) char filler[sizeof(int64_t)] = {};
  if (call.has(2) && call.in(2).elements() > 0) {
    LANEWISE_RETURN_IF_ERROR(CheckSingle(call.in(2), "constant_value"));
    std::memcpy(filler, call.in(2).data.get(), size);
  }
  LANEWISE_ASSIGN_OR_RETURN(const Integers pads, PadsOf(call));
  Shape shape = x.shape;
  Shape kept = x.shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    for (const int64_t amount : {pads[axis], pads[x.rank() + axis]}) {
      shape[axis] += amount;
      kept[axis] = std::max<int64_t>(kept[axis] + std::min<int64_t>(amount, 0), 0);
    }
  }
  LANEWISE_RETURN_IF_ERROR(call.NewOutput(0, shape).status());
  Strided to = Strided::Of(*call.outputs[0]);
  const Strided constant = {filler, Shape(x.rank(), 0)};
  if (ElementsOf(kept) == 0) {
    if (mode != PadMode::kConstant && ElementsOf(shape) > 0)
      return Invalid("has no elements to pad with");
    CopyStrided(x.dtype, shape, constant, to, call.workspace);
    return absl::OkStatus();
  }
  Strided from = Strided::Of(x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    from.data += std::max<int64_t>(-pads[axis], 0) * from.strides[axis] * size;
    to.data += std::max<int64_t>(pads[axis], 0) * to.strides[axis] * size;
  }
  CopyStrided(x.dtype, kept, from, to, call.workspace);
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const int64_t length = kept[axis];
    const int64_t before = std::max<int64_t>(pads[axis], 0);
    const auto at = [&](int64_t place) {
      return Strided{to.data + place * to.strides[axis] * size, to.strides};
    };
    for (const Range& margin : {Range{-before, 0}, Range{length, shape[axis] - before}}) {
      kept[axis] = mode == PadMode::kConstant ? margin.size() : 1;
      for (int64_t place = margin.begin; place < margin.end; place += kept[axis]) {
        CopyStrided(x.dtype, kept,
                    mode == PadMode::kConstant ? constant : at(Inside(mode, place, length)),
                    at(place), call.workspace);
      }
    }
    kept[axis] = shape[axis];
    to = at(-before);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Operator> MakeTranspose(Setup& setup) {
  const auto given = setup.Get<std::vector<int64_t>>("perm");
  const auto run = [=](const OperatorCall& call) {
    const Value& x = call.in(0);
    Integers order(x.rank());
    std::iota(order.rbegin(), order.rend(), 0);
    if (given && !std::is_permutation(given->begin(), given->end(), order.begin(), order.end()))
      return Invalid("perm: got ", ShapeString(*given), " for a value of shape ",
                     ShapeString(x.shape));
    LANEWISE_ASSIGN_OR_RETURN(
        *call.outputs[0], Permuted(x, given ? absl::MakeConstSpan(*given) : order, call.workspace));
    return absl::OkStatus();
  };
  // A signal is the same rows whichever of its last two axes is called the channels.
  const auto defer = [](const OperatorCall& call) {
    const Value& x = call.in(0);
    if (x.signal == nullptr || x.rank() != 3) return false;
    *call.outputs[0] = {.shape = {x.shape[0], x.shape[2], x.shape[1]},
                        .signal = x.signal,
                        .channel_axis = 3 - x.channel_axis};
    return true;
  };
  return given == std::vector<int64_t>{0, 2, 1} ? Operator{run, defer} : Operator{run};
}

absl::StatusOr<Operator> MakeExpand(Setup& /*setup*/) { return Operator{RunExpand}; }

absl::StatusOr<Operator> MakePad(Setup& setup) {
  const auto mode =
      static_cast<PadMode>(setup.Choice("mode", {"constant", "reflect", "edge", "wrap"}));
  return Operator{[=](const OperatorCall& call) { return RunPad(call, mode); }};
}

}  // namespace lanewise::graph
