// The operators that move elements about: Transpose, Expand, Tile, Trilu and Pad.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "kernels/graph/nodes/compose.h"
#include "kernels/graph/nodes/margins.h"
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

// Tile, which repeats its input along one axis after another.
absl::Status RunTile(const OperatorCall& call) {
  LANEWISE_ASSIGN_OR_RETURN(const Integers repeats, ListOf(call.in(1), "repeats"));
  Value& y = *call.outputs[0] = call.in(0);
  if (std::ssize(repeats) != y.rank() ||
      std::any_of(repeats.begin(), repeats.end(), [](int64_t count) { return count < 0; }))
    return Invalid("repeats: got ", ShapeString(repeats), " for the shape ", ShapeString(y.shape));
  for (int axis = 0; axis < y.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    const Value x = y;
    Shape shape = x.shape;
    shape[axis] = SaturatingProduct({shape[axis], repeats[axis]});
    LANEWISE_ASSIGN_OR_RETURN(char* data, call.NewOutput(0, shape));
    if (y.elements() == 0) continue;
    const int64_t run = ElementsOf(absl::MakeConstSpan(x.shape).subspan(axis));
    CopyStrided(x.dtype, {x.elements() / run, repeats[axis], run}, {x.data.get(), {run, 0, 1}},
                {data, {repeats[axis] * run, run, 1}}, call.workspace);
  }
  return absl::OkStatus();
}

absl::Status RunTrilu(const OperatorCall& call, bool upper) {
  const Value& x = call.in(0);
  if (x.rank() < 2) return Invalid("got shape ", ShapeString(x.shape), ", expected matrices");
  LANEWISE_ASSIGN_OR_RETURN(int64_t diagonal, call.has(1) ? SingleInteger(call, 1, "k") : 0);
  LANEWISE_ASSIGN_OR_RETURN(char* y, call.NewOutput(0, x.shape));
  const int64_t rows = x.shape.end()[-2];
  const int64_t columns = x.shape.back();
  const int64_t size = DTypeSize(x.dtype);
  diagonal = std::clamp(diagonal, -rows, columns);
  for (int64_t row = 0; row * columns < x.elements(); ++row) {
    const int64_t edge = row % rows + diagonal;
    const Range kept = (upper ? Range{edge, columns} : Range{0, edge + 1}).Within(0, columns);
    const int64_t first = (row * columns + kept.begin) * size;
    std::memset(y + row * columns * size, 0, columns * size);
    std::memcpy(y + first, x.data.get() + first, kept.size() * size);
  }
  return absl::OkStatus();
}

// Reads Pad's amounts for every axis: all the starts, and then all the ends.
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
    if (given[i] < -Axis::kMaxLength || given[i] > Axis::kMaxLength)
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
      constexpr int64_t kWorkOfACopy = 2048;
      if (mode != PadMode::kConstant)
        LANEWISE_RETURN_IF_ERROR(
            call.workspace.Plan({.multiply_adds = Bounded({margin.size(), kWorkOfACopy})}));
      for (int64_t place = margin.begin; place < margin.end; place += kept[axis]) {
        LANEWISE_RETURN_IF_ERROR(call.workspace.Spend(kWorkOfACopy));
        CopyStrided(x.dtype, kept,
                    mode == PadMode::kConstant ? constant : at(PlaceInside(mode, place, length)),
                    at(place), call.workspace);
      }
    }
    kept[axis] = shape[axis];
    to = at(-before);
  }
  return absl::OkStatus();
}

// Defers a Pad that only adds a few rows at the ends of a signal, so that the signal stays in its
// region.
absl::StatusOr<bool> DeferPad(const OperatorCall& call, PadMode mode) {
  constexpr int64_t kMostRows = 4096;
  Value& x = call.in(0);
  if (!HasChannelsFirst(x) || x.elements() == 0 || mode == PadMode::kWrap) return false;
  for (Value* input : call.inputs.subspan(1)) {
    if (input != nullptr) LANEWISE_RETURN_IF_ERROR(call.deferred.MakePlain(*input));
  }
  LANEWISE_ASSIGN_OR_RETURN(const Integers pads, PadsOf(call));
  const std::optional<float> filler = call.has(2) ? call.in(2).scalar() : 0.0F;
  const auto [least, most] = std::minmax(pads[2], pads[5]);
  if (pads != Integers{0, 0, pads[2], 0, 0, pads[5]} || !filler || least < 0 || most > kMostRows ||
      (mode == PadMode::kReflect && most >= x.shape[2]))
    return false;
  if (most == 0) return SetOutput(call, x);
  return call.Defer(MarginsNode({x.shape[2], pads[2], pads[5], mode, *filler}), {&x}, 1, x.shape);
}

// Transposes a signal without moving its elements, where it can. Swapping the last two axes only
// changes which of them is called the channels, and moving axes of length 1 is a reshape.
absl::StatusOr<bool> DeferTranspose(const OperatorCall& call, const std::vector<int64_t>& order) {
  Value& x = call.in(0);
  const Value& origin = x.reshapes != nullptr ? *x.reshapes : x;
  if (origin.signal == nullptr || origin.rank() != 3) return false;
  Value swapped = {.shape = {origin.shape[0], origin.shape[2], origin.shape[1]},
                   .signal = origin.signal,
                   .channel_axis = 3 - origin.channel_axis};
  if (&origin == &x && order == std::vector<int64_t>{0, 2, 1}) return SetOutput(call, swapped);
  Integers axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::is_permutation(order.begin(), order.end(), axes.begin(), axes.end())) return false;
  Shape shape;
  Shape long_axes;
  for (const int64_t axis : order) {
    shape.push_back(x.shape[axis]);
    if (shape.back() != 1) long_axes.push_back(axis);
  }
  if (std::is_sorted(long_axes.begin(), long_axes.end()))
    return SetOutput(call, Reshaped(call, x, shape));
  if (origin.shape[1] == 1 || origin.shape[2] == 1) return false;
  std::swap(long_axes.end()[-1], long_axes.end()[-2]);
  if (!std::is_sorted(long_axes.begin(), long_axes.end())) return false;
  return SetOutput(call, Reshaped(call, swapped, shape));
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
  if (!given) return Operator{run};
  return Operator{run, [=](const OperatorCall& call) { return DeferTranspose(call, *given); }};
}

absl::StatusOr<Operator> MakeExpand(Setup& /*setup*/) { return Operator{RunExpand}; }

absl::StatusOr<Operator> MakeTile(Setup& /*setup*/) { return Operator{RunTile}; }

absl::StatusOr<Operator> MakeTrilu(Setup& setup) {
  return Operator{[upper = setup.Int("upper", 1) != 0](const OperatorCall& call) {
    return RunTrilu(call, upper);
  }};
}

absl::StatusOr<Operator> MakePad(Setup& setup) {
  const auto mode =
      static_cast<PadMode>(setup.Choice("mode", {"constant", "reflect", "edge", "wrap"}));
  return Operator{[=](const OperatorCall& call) { return RunPad(call, mode); },
                  [=](const OperatorCall& call) { return DeferPad(call, mode); }};
}

}  // namespace lanewise::graph
