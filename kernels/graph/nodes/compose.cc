#include "kernels/graph/nodes/compose.h"

#include <algorithm>

namespace lanewise::graph {
namespace {

// If `value` is a signal that has been given a fourth axis of length 1, returns that axis. It is
// counted from the end, where the last axis is 1.
std::optional<int> AddedAxis(const Value* value) {
  if (value == nullptr || value->reshapes == nullptr || value->rank() != 4) return std::nullopt;
  for (int back = 1; back <= value->rank(); ++back) {
    Shape shape = value->shape;
    shape.erase(shape.end() - back);
    if (value->shape.end()[-back] == 1 && shape == value->reshapes->shape) return back;
  }
  return std::nullopt;
}

}  // namespace

Operator ThroughUnitAxis(Operator op) {
  Operator outer = op;
  outer.defer = [op = std::move(op)](const OperatorCall& call) -> absl::StatusOr<bool> {
    const std::optional<int> back =
        AddedAxis(call.inputs[0]) ? AddedAxis(call.inputs[0]) : AddedAxis(call.inputs.back());
    const auto lacks_it = [&](const Value* x) {
      return x->rank() < *back || (x->rank() <= 4 && x->shape.end()[-*back] == 1);
    };
    if (!back || !std::all_of(call.inputs.begin(), call.inputs.end(), lacks_it))
      return op.defer(call);
    Value flat[2];
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      Shape shape = call.in(i).shape;
      if (std::ssize(shape) >= *back) shape.erase(shape.end() - *back);
      LANEWISE_ASSIGN_OR_RETURN(flat[i], Reshaped(call, call.in(i), shape));
    }
    LANEWISE_ASSIGN_OR_RETURN(Value y, call.inputs.size() == 1
                                           ? Applied(call, op, {&flat[0]})
                                           : Applied(call, op, {&flat[0], &flat[1]}));
    Shape shape = y.shape;
    shape.insert(shape.end() - (*back - 1), 1);
    return SetOutput(call, Reshaped(call, y, shape));
  };
  return outer;
}

absl::StatusOr<Value> Applied(const OperatorCall& call, const Operator& op,
                              std::initializer_list<Value*> inputs) {
  Value result = {(*inputs.begin())->dtype};
  Value* const outputs[] = {&result};
  OperatorCall inner = call;
  inner.inputs = absl::MakeConstSpan(inputs.begin(), inputs.size());
  inner.outputs = outputs;
  LANEWISE_RETURN_IF_ERROR(op.Perform(inner));
  return result;
}

Value NumberValue(float number) {
  const auto kept = std::make_shared<float>(number);
  return {DType::kF32, {}, {kept, reinterpret_cast<char*>(kept.get())}};
}

absl::StatusOr<int64_t> SingleInteger(const OperatorCall& call, size_t input, const char* what) {
  LANEWISE_RETURN_IF_ERROR(CheckSingle(call.in(input), what));
  return IntegerAt(call.in(input).view(), 0);
}

absl::StatusOr<Value> RowsOf(const OperatorCall& call, const Value& signal) {
  Value rows = {.shape = {signal.shape[0], signal.shape[2], signal.shape[1]},
                .signal = signal.signal,
                .channel_axis = 2};
  LANEWISE_RETURN_IF_ERROR(call.deferred.MakePlain(rows));
  return rows;
}

Value SignalOf(const Value& rows) {
  const Signal made = {rows.shape[0], {rows.shape[1], rows.shape[2]}, /*id=*/-1, rows.data};
  return {.shape = {rows.shape[0], rows.shape[2], rows.shape[1]},
          .signal = std::make_shared<Signal>(made),
          .channel_axis = 1};
}

absl::StatusOr<bool> SetOutput(const OperatorCall& call, absl::StatusOr<Value> result) {
  LANEWISE_ASSIGN_OR_RETURN(*call.outputs[0], std::move(result));
  return true;
}

}  // namespace lanewise::graph
