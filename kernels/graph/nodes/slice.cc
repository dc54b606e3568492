// Slice, Split and Concat. Along a signal's channels they defer their work as nodes, so that the
// signal stays in its region. So does a slice along its time.
#include <algorithm>
#include <numeric>

#include "kernels/graph/nodes/compose.h"
#include "kernels/graph/nodes/margins.h"
#include "kernels/graph/nodes/strided.h"
#include "kernels/graph/operator.h"

namespace lanewise::graph {
namespace {

// The part of one axis that a slice takes.
struct Cut {
  bool whole(int64_t length) const { return count == length && (stride == 1 || length < 2); }

  int64_t first;
  int64_t count;
  int64_t stride = 1;
};
using Cuts = absl::InlinedVector<Cut, kMaxRank>;

class SomeChannels final : public Node {
 public:
  SomeChannels(const Cut& cut, int64_t width) : cut_(cut), width_(width) {}

  absl::StatusOr<Size> SizeOf(absl::Span<const Size> inputs, bool /*ended*/) const override {
    return Size{inputs[0].length, cut_.count};
  }
  Pointwise pointwise() const override {
    if (cut_.stride != 1 || 2 * cut_.count != width_ || cut_.first % cut_.count != 0) return {};
    return {cut_.first == 0 ? Pointwise::Kind::kFirstHalf : Pointwise::Kind::kSecondHalf};
  }
  absl::Status Run(const NodeCall& call) const override {
    const float* x = call.inputs[0].data + cut_.first;
    float* y = call.result.data;
    if (cut_.stride == 1) {
      ValueKernelsFor(call.isa).copy({DType::kF32, x, width_}, call.rows(), cut_.count,
                                     {DType::kF32, y, cut_.count});
      return absl::OkStatus();
    }
    for (int64_t row = 0; row < call.rows(); ++row) {
      for (int64_t i = 0; i < cut_.count; ++i) *y++ = x[row * width_ + i * cut_.stride];
    }
    return absl::OkStatus();
  }

 private:
  Cut cut_;
  int64_t width_;
};

class JoinedChannels final : public Node {
 public:
  absl::StatusOr<Size> SizeOf(absl::Span<const Size> inputs, bool /*ended*/) const override {
    Size size = {inputs[0].length, 0};
    for (const Size& input : inputs) size.width += input.width;
    return size;
  }
  absl::Status Run(const NodeCall& call) const override {
    float* y = call.result.data;
    for (const Rows& x : call.inputs) {
      ValueKernelsFor(call.isa).copy({DType::kF32, x.data, x.width}, call.rows(), x.width,
                                     {DType::kF32, y, call.result.width});
      y += x.width;
    }
    return absl::OkStatus();
  }
};

Cuts WholeOf(const Value& x) {
  Cuts cuts;
  for (const int64_t length : x.shape) cuts.push_back({0, length});
  return cuts;
}

// Sets output number `output` to the part of the first input that `cuts` select.
absl::Status TakeCuts(const OperatorCall& call, const Cuts& cuts, size_t output) {
  Value& x = call.in(0);
  Shape shape;
  Shape cut_axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape.push_back(cuts[axis].count);
    if (!cuts[axis].whole(x.shape[axis])) cut_axes.push_back(axis);
  }
  Value& y = *call.outputs[output];
  if (cut_axes.empty()) {
    y = x;
  } else if (x.signal != nullptr && cut_axes == Shape{x.channel_axis} && ElementsOf(shape) > 0) {
    auto node = std::make_unique<SomeChannels>(cuts[x.channel_axis], x.shape[x.channel_axis]);
    LANEWISE_ASSIGN_OR_RETURN(
        y, call.deferred.Add(std::move(node), {&x}, x.channel_axis, x.shape, call.label));
  } else if (HasChannelsFirst(x) && cut_axes == Shape{2} && cuts[2].stride == 1 &&
             ElementsOf(shape) > 0) {
    const Margins margins = {.length = x.shape[2],
                             .before = -cuts[2].first,
                             .after = cuts[2].first + cuts[2].count - x.shape[2]};
    LANEWISE_ASSIGN_OR_RETURN(
        y, call.deferred.Add(MarginsNode(margins), {&x}, 1, x.shape, call.label));
  } else {
    LANEWISE_RETURN_IF_ERROR(call.deferred.MakePlain(x));
    LANEWISE_RETURN_IF_ERROR(call.NewOutput(output, shape).status());
    Strided from = Strided::Of(x);
    for (int axis = 0; y.elements() > 0 && axis < x.rank(); ++axis) {
      from.data += cuts[axis].first * from.strides[axis] * DTypeSize(x.dtype);
      from.strides[axis] *= cuts[axis].stride;
    }
    CopyStrided(x.dtype, shape, from, Strided::Of(y), call.workspace);
  }
  return absl::OkStatus();
}

// Applies ONNX's rules for a slice: negative bounds count from the end, and bounds are then clamped
// to the axis.
Cut CutOf(int64_t start, int64_t end, int64_t stride, int64_t length) {
  if (length == 0) return {0, 0};
  stride = std::clamp(stride, -length, length);
  const int64_t backward = stride < 0 ? 1 : 0;
  start = std::clamp<int64_t>(start < 0 ? start + length : start, 0, length - backward);
  end = std::clamp<int64_t>(end < 0 ? end + length : end, -backward, length - backward);
  return {start,
          CeilDiv(std::max<int64_t>(stride < 0 ? start - end : end - start, 0), std::abs(stride)),
          stride};
}

absl::StatusOr<bool> DeferSlice(const OperatorCall& call) {
  constexpr const char* kNames[] = {"starts", "ends", "axes", "steps"};
  Integers lists[4];
  auto& [starts, ends, axes, steps] = lists;
  for (int i = 0; i < 4; ++i) {
    if (call.has(i + 1)) {
      LANEWISE_RETURN_IF_ERROR(call.deferred.MakePlain(call.in(i + 1)));
      LANEWISE_ASSIGN_OR_RETURN(lists[i], ListOf(call.in(i + 1), kNames[i]));
    } else {
      lists[i].assign(starts.size(), 1);
    }
    if (lists[i].size() != starts.size())
      return Invalid(kNames[i], ": got ", lists[i].size(), " values, expected ", starts.size());
  }
  if (!call.has(3)) std::iota(axes.begin(), axes.end(), 0);
  const Value& x = call.in(0);
  LANEWISE_RETURN_IF_ERROR(Marked(axes, x.rank()).status());
  Cuts cuts = WholeOf(x);
  for (size_t i = 0; i < axes.size(); ++i) {
    if (steps[i] == 0) return Invalid("steps: got 0");
    const int64_t axis = (axes[i] + x.rank()) % x.rank();
    cuts[axis] = CutOf(starts[i], ends[i], steps[i], x.shape[axis]);
  }
  LANEWISE_RETURN_IF_ERROR(TakeCuts(call, cuts, 0));
  return true;
}

// Checks that Concat's inputs can be joined. Returns the axis, counted from 0, and the result's
// shape.
absl::StatusOr<std::pair<int64_t, Shape>> JoinedShape(const OperatorCall& call,
                                                      int64_t given_axis) {
  Shape shape = call.in(0).shape;
  LANEWISE_ASSIGN_OR_RETURN(const int64_t axis, Wrapped(given_axis, std::ssize(shape), "axis"));
  int64_t length = 0;
  for (const Value* input : call.inputs) {
    if (input->shape.size() == shape.size()) shape[axis] = input->shape[axis];
    if (input->shape != shape || __builtin_add_overflow(length, shape[axis], &length)) {
      return Invalid("cannot join shapes ", ShapeString(call.in(0).shape), " and ",
                     ShapeString(input->shape), " along axis ", axis);
    }
  }
  shape[axis] = length;
  return std::pair(axis, shape);
}

}  // namespace

absl::StatusOr<Operator> MakeSlice(Setup& /*setup*/) { return Operator{.defer = DeferSlice}; }

// If no sizes are given, the parts are equal, except that with num_outputs the last may be shorter.
absl::StatusOr<Operator> MakeSplit(Setup& setup) {
  const int64_t parts = std::ssize(setup.output_types);
  const std::optional<int64_t> count = setup.Get<int64_t>("num_outputs");
  if (count.value_or(parts) != parts)
    return Invalid("num_outputs: got ", *count, ", but it has ", parts);
  return Operator{.defer = [=, given_axis = setup.Int("axis", 0),
                            list = ListArgument(setup, "split", 1, 13)](
                               const OperatorCall& call) -> absl::StatusOr<bool> {
    LANEWISE_ASSIGN_OR_RETURN(const int64_t axis, Wrapped(given_axis, call.in(0).rank(), "axis"));
    if (call.has(1)) LANEWISE_RETURN_IF_ERROR(call.deferred.MakePlain(call.in(1)));
    LANEWISE_ASSIGN_OR_RETURN(const auto given, list.Get(call));
    const int64_t length = call.in(0).shape[axis];
    Integers sizes = given.value_or(Integers(parts, CeilDiv(length, parts)));
    if (!given && count) sizes.back() = length - (parts - 1) * sizes.back();
    int64_t left = length;
    for (const int64_t size : sizes) left = size < 0 || left < size ? -1 : left - size;
    if (std::ssize(sizes) != parts || left != 0)
      return Invalid("cannot cut an axis of ", length, " into ", parts, " parts of ",
                     ShapeString(sizes));
    Cuts cuts = WholeOf(call.in(0));
    cuts[axis].count = 0;
    for (int64_t part = 0; part < parts; ++part) {
      cuts[axis] = {cuts[axis].first + cuts[axis].count, sizes[part]};
      LANEWISE_RETURN_IF_ERROR(TakeCuts(call, cuts, part));
    }
    return true;
  }};
}

absl::StatusOr<Operator> MakeConcat(Setup& setup) {
  const std::optional<int64_t> given_axis = setup.Get<int64_t>("axis");
  if (!given_axis) return Invalid("lacks the attribute axis");
  const auto run = [=](const OperatorCall& call) {
    LANEWISE_ASSIGN_OR_RETURN(const auto joined, JoinedShape(call, *given_axis));
    const auto& [axis, shape] = joined;
    LANEWISE_RETURN_IF_ERROR(call.NewOutput(0, shape).status());
    Strided to = Strided::Of(*call.outputs[0]);
    for (const Value* input : call.inputs) {
      if (input->elements() == 0) continue;
      CopyStrided(input->dtype, input->shape, Strided::Of(*input), to, call.workspace);
      to.data += input->shape[axis] * to.strides[axis] * DTypeSize(input->dtype);
    }
    return absl::OkStatus();
  };
  const auto defer = [=](const OperatorCall& call) -> absl::StatusOr<bool> {
    const auto* lead = std::find_if(call.inputs.begin(), call.inputs.end(),
                                    [](const Value* v) { return v->signal != nullptr; });
    if (lead == call.inputs.end()) return false;
    LANEWISE_ASSIGN_OR_RETURN(const auto joined, JoinedShape(call, *given_axis));
    if (joined.first != (*lead)->channel_axis ||
        std::any_of(call.inputs.begin(), call.inputs.end(),
                    [](const Value* v) { return v->elements() == 0; })) {
      return false;
    }
    return call.Defer(std::make_unique<JoinedChannels>(), call.inputs, (*lead)->channel_axis,
                      (*lead)->shape);
  };
  return Operator{run, defer};
}

}  // namespace lanewise::graph
