// The node for a norm over the channels, and the operators for every kind of norm.
#include <cmath>

#include "kernels/graph/nodes/compose.h"
#include "kernels/graph/nodes/layers.h"
#include "kernels/graph/nodes/strided.h"
#include "kernels/graph/operator.h"

namespace lanewise::graph {
namespace {

class Norm final : public Node {
 public:
  // `absorbs` lets the norm take over a scale and a bias that follow it. It is off for chains,
  // because fusing would change the layout of the stream states that callers have stored.
  Norm(bool centred, float epsilon, Channels weight, Channels bias, bool absorbs)
      : centred_(centred),
        absorbs_(absorbs),
        epsilon_(epsilon),
        weight_(std::move(weight)),
        bias_(std::move(bias)) {}

  int64_t bytes() const override { return weight_.bytes() + bias_.bytes(); }

  bool AbsorbAfter(const Pointwise& other) override {
    const bool scales =
        other.kind == Pointwise::Kind::kMultiplyByChannels && weight_.values.empty();
    if (!absorbs_ || !bias_.values.empty() ||
        (!scales && other.kind != Pointwise::Kind::kAddChannels))
      return false;
    (scales ? weight_ : bias_) = Channels::Of({other.channels.begin(), other.channels.end()});
    return true;
  }

  absl::Status Run(const NodeCall& call) const override {
    ValueKernelsFor(call.isa).normalize({.x = call.inputs[0].data,
                                         .x_stride = call.result.width,
                                         .rows = call.rows(),
                                         .columns = call.result.width,
                                         .centred = centred_,
                                         .epsilon = epsilon_,
                                         .weight = weight_.data_or_null(),
                                         .bias = bias_.data_or_null(),
                                         .y = call.result.data,
                                         .y_stride = call.result.width});
    return absl::OkStatus();
  }

 private:
  bool centred_;
  bool absorbs_;
  float epsilon_;
  Channels weight_;
  Channels bias_;
};

struct NormRule {
  bool centred;
  float epsilon;
  // Whether axis 2 of three is taken as time, and summed block by block (time_norm.cc). That rounds
  // differently from a norm over channels, so it must follow from the operator alone, and never
  // from a call's batch or layout.
  bool over_time = false;
};

float EpsilonOf(Setup& setup) { return setup.Get<float>("epsilon").value_or(1e-5F); }

// Normalises x over the axes from `begin` up to `end`, taken together.
absl::StatusOr<Value> Normalized(const OperatorCall& call, Value& x, int64_t begin, int64_t end,
                                 const NormRule& rule) {
  if (x.elements() == 0) return x;
  const bool one_axis = end == begin + 1;
  if (one_axis && (end == x.rank() || (begin == 1 && x.rank() == 3))) {
    auto node = std::make_unique<Norm>(rule.centred, rule.epsilon, Channels(), Channels(),
                                       /*absorbs=*/true);
    return call.deferred.Add(std::move(node), {&x}, static_cast<int>(begin), x.shape, call.label);
  }
  const auto axes = absl::MakeConstSpan(x.shape);
  Shape shape = {ElementsOf(axes.first(begin)), ElementsOf(axes.subspan(begin, end - begin))};
  if (end < x.rank()) shape.push_back(ElementsOf(axes.subspan(end)));
  LANEWISE_ASSIGN_OR_RETURN(Value joined, Reshaped(call, x, shape));
  LANEWISE_ASSIGN_OR_RETURN(joined, Normalized(call, joined, 1, 2, rule));
  return Reshaped(call, joined, x.shape);
}

// Whether `value` is absent, or does not vary along the time axis of the signal `x`.
bool IsSteady(const Value* value, const Value& x) {
  if (value == nullptr) return true;
  const Shape each = {x.shape[0], x.shape[1], 1};
  return Broadcast(value->shape, each).value_or(Shape()) == each;
}

// Normalises the call's first input over the axes from `begin` up to `end`, multiplies it by
// `scale` and adds `bias`. Either of those may be null.
absl::StatusOr<Value> ScaledNorm(const OperatorCall& call, int64_t begin, int64_t end,
                                 const NormRule& rule, Value* scale, Value* bias) {
  Value& x = call.in(0);
  absl::StatusOr<Value> y;
  if (rule.over_time && begin == 2 && x.rank() == 3 && x.elements() > 0) {
    // The defaults change no value: adding -0 even keeps the sign of a zero.
    Value steady[] = {NumberValue(1), NumberValue(-0.0F)};
    if (IsSteady(scale, x) && scale != nullptr) steady[0] = *std::exchange(scale, nullptr);
    if (IsSteady(bias, x) && bias != nullptr && scale == nullptr)
      steady[1] = *std::exchange(bias, nullptr);
    for (Value& each : steady) LANEWISE_RETURN_IF_ERROR(call.deferred.MakePlain(each));
    y = NormalizedOverTime(call, x, rule.epsilon, steady[0], steady[1]);
  } else {
    y = Normalized(call, x, begin, end, rule);
  }
  if (y.ok() && scale != nullptr) y = Calculated(call, Sign::kTimes, *std::move(y), *scale);
  if (y.ok() && bias != nullptr) y = Calculated(call, Sign::kPlus, *std::move(y), *bias);
  return y;
}

// Sets the output to ScaledNorm, with the call's second input as the scale and its third as the
// bias, where it has them.
absl::StatusOr<bool> SetNormOutput(const OperatorCall& call, int64_t begin, int64_t end,
                                   const NormRule& rule) {
  return SetOutput(call, ScaledNorm(call, begin, end, rule, call.has(1) ? call.inputs[1] : nullptr,
                                    call.has(2) ? call.inputs[2] : nullptr));
}

Operator LastAxesNorm(Setup& setup, bool centred) {
  setup.Get<int64_t>("stash_type");  // It concerns only 16-bit floats.
  return {.defer = [given_axis = setup.Int("axis", -1), rule = NormRule{centred, EpsilonOf(setup)}](
                       const OperatorCall& call) -> absl::StatusOr<bool> {
    Value& x = call.in(0);
    LANEWISE_ASSIGN_OR_RETURN(const int64_t axis, Wrapped(given_axis, x.rank(), "axis"));
    return SetNormOutput(call, axis, x.rank(), rule);
  }};
}

// Checks that an input has a value for each channel of the first input, and shapes it to broadcast
// against that.
absl::StatusOr<Value> ForEachChannel(const OperatorCall& call, size_t input) {
  const Value& x = call.in(0);
  if (x.rank() < 2 || call.in(input).shape != Shape{x.shape[1]}) {
    return Invalid("got shapes ", ShapeString(x.shape), " and ", ShapeString(call.in(input).shape),
                   ", expected [N, C, ...] and [C]");
  }
  LANEWISE_RETURN_IF_ERROR(call.deferred.MakePlain(call.in(input)));
  Value shaped = {DType::kF32, Shape(x.rank() - 1, 1), call.in(input).data};
  shaped.shape[0] = x.shape[1];
  return shaped;
}

// Normalises each group of channels, along with all the axes after them. Without `given_groups`,
// each channel is a group.
Operator NormOfGroups(std::optional<int64_t> given_groups, float epsilon) {
  return {.defer = [=](const OperatorCall& call) -> absl::StatusOr<bool> {
    Value& x = call.in(0);
    LANEWISE_ASSIGN_OR_RETURN(Value scale, ForEachChannel(call, 1));
    LANEWISE_ASSIGN_OR_RETURN(Value bias, ForEachChannel(call, 2));
    if (x.elements() == 0) return SetOutput(call, x);
    const int64_t groups = given_groups.value_or(x.shape[1]);
    const NormRule rule = {.centred = true, .epsilon = epsilon, .over_time = groups == x.shape[1]};
    if (groups == x.shape[1] && x.rank() > 2)
      return SetOutput(call, ScaledNorm(call, 2, x.rank(), rule, &scale, &bias));
    if (groups < 1 || x.shape[1] % groups != 0)
      return Invalid("cannot cut ", x.shape[1], " channels into ", groups, " groups");
    LANEWISE_ASSIGN_OR_RETURN(
        Value y, Reshaped(call, x, {x.shape[0], groups, x.elements() / x.shape[0] / groups}));
    LANEWISE_ASSIGN_OR_RETURN(y, Normalized(call, y, 2, 3, rule));
    LANEWISE_ASSIGN_OR_RETURN(y, Reshaped(call, y, x.shape));
    LANEWISE_ASSIGN_OR_RETURN(y, Calculated(call, Sign::kTimes, std::move(y), scale));
    return SetOutput(call, Calculated(call, Sign::kPlus, std::move(y), bias));
  }};
}

}  // namespace

NodePtr NormNode(bool centred, float epsilon, Channels weight, Channels bias) {
  return std::make_unique<Norm>(centred, epsilon, std::move(weight), std::move(bias),
                                /*absorbs=*/false);
}

// A norm over one axis, perhaps with a scale and a bias. patterns.cc makes it from a norm that a
// file has written out.
absl::StatusOr<Operator> MakeCentredNorm(Setup& setup) {
  return Operator{.defer = [given_axis = setup.Int("axis", -1), epsilon = EpsilonOf(setup)](
                               const OperatorCall& call) -> absl::StatusOr<bool> {
    Value& x = call.in(0);
    LANEWISE_ASSIGN_OR_RETURN(const int64_t axis, Wrapped(given_axis, x.rank(), "axes"));
    return SetNormOutput(call, axis, axis + 1,
                         {.centred = true, .epsilon = epsilon, .over_time = given_axis == 2});
  }};
}

absl::StatusOr<Operator> MakeLayerNormalization(Setup& setup) {
  setup.RefuseOutputsAfterFirst();
  return LastAxesNorm(setup, /*centred=*/true);
}
absl::StatusOr<Operator> MakeRMSNormalization(Setup& setup) {
  return LastAxesNorm(setup, /*centred=*/false);
}

absl::StatusOr<Operator> MakeInstanceNormalization(Setup& setup) {
  return NormOfGroups(std::nullopt, EpsilonOf(setup));
}
absl::StatusOr<Operator> MakeGroupNormalization(Setup& setup) {
  if (setup.opset() < 21) setup.Lack("a scale for each group, as before opset 21");
  setup.Get<int64_t>("stash_type");
  return NormOfGroups(setup.Int("num_groups", 0), EpsilonOf(setup));
}

absl::StatusOr<Operator> MakeBatchNormalization(Setup& setup) {
  setup.RefuseOutputsAfterFirst();
  setup.Get<float>("momentum");
  if (setup.Int("training_mode", 0) != 0) setup.Lack("training_mode");
  return Operator{
      .defer = [epsilon = EpsilonOf(setup)](const OperatorCall& call) -> absl::StatusOr<bool> {
        Value given[4];
        for (int i = 0; i < 4; ++i) {
          LANEWISE_ASSIGN_OR_RETURN(given[i], ForEachChannel(call, i + 1));
        }
        const auto& [scale, bias, mean, variance] = given;
        LANEWISE_ASSIGN_OR_RETURN(const Value factor,
                                  NewValue(DType::kF32, scale.shape, call.workspace));
        for (int64_t i = 0; i < factor.elements(); ++i)
          FloatsOf(factor)[i] = scale.as<float>()[i] / std::sqrt(variance.as<float>()[i] + epsilon);
        LANEWISE_ASSIGN_OR_RETURN(Value y, Calculated(call, Sign::kMinus, call.in(0), mean));
        LANEWISE_ASSIGN_OR_RETURN(y, Calculated(call, Sign::kTimes, std::move(y), factor));
        return SetOutput(call, Calculated(call, Sign::kPlus, std::move(y), bias));
      }};
}

}  // namespace lanewise::graph
