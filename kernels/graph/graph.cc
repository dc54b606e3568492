#include "kernels/graph/graph.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "absl/strings/str_join.h"
#include "kernels/base/mix.h"
#include "kernels/base/quote.h"
#include "kernels/graph/profile.h"
#include "kernels/runtime/float_mode.h"

namespace lanewise::graph {
namespace {

// Formats a declared shape, as "[batch_size, 80, ?]".
std::string DeclaredShape(const std::vector<ValueSpec::Dimension>& shape) {
  const auto add = [](std::string* out, const ValueSpec::Dimension& axis) {
    *out += axis.size >= 0      ? absl::StrCat(axis.size)
            : axis.name.empty() ? "?"
                                : QuoteIfOdd(axis.name);
  };
  return absl::StrCat("[", absl::StrJoin(shape, ", ", add), "]");
}

// Refuses a tensor at its first element for which `is_bad` is true.
template <typename T, typename Test>
absl::Status CheckEach(const TensorView& tensor, const char* expected, const Test& is_bad) {
  for (int64_t i = 0, count = tensor.elements(); i < count; ++i) {
    T value;
    std::memcpy(&value, tensor.bytes.data() + i * sizeof(T), sizeof(T));
    if (is_bad(value))
      return Invalid("got ", value, " at ", PositionString(tensor.shape, i), ", expected ",
                     expected);
  }
  return absl::OkStatus();
}

// For each named axis: its length, and the input in which it was first seen.
using NamedAxes = std::map<absl::string_view, std::pair<int64_t, absl::string_view>>;

absl::Status CheckInput(const ValueSpec& spec, const TensorView& tensor, NamedAxes& named) {
  LANEWISE_RETURN_IF_ERROR(tensor.Validate());
  if (tensor.dtype != spec.dtype)
    return Invalid("got ", DTypeName(tensor.dtype), ", expected ", DTypeName(spec.dtype.value()));
  if (spec.shape) {
    const auto mismatch = [&](const std::string& more) {
      return Invalid("got shape ", ShapeString(tensor.shape), ", expected ",
                     DeclaredShape(*spec.shape), more);
    };
    if (tensor.shape.size() != spec.shape->size()) return mismatch("");
    for (size_t i = 0; i < tensor.shape.size(); ++i) {
      const auto& [size, name] = (*spec.shape)[i];
      if (size >= 0 && size != tensor.shape[i]) return mismatch("");
      if (size >= 0 || name.empty()) continue;
      const auto& [length, from] =
          named.try_emplace(name, tensor.shape[i], spec.name).first->second;
      if (length != tensor.shape[i])
        return mismatch(
            absl::StrCat(", and ", QuoteIfOdd(name), " is ", length, " in ", QuoteIfOdd(from)));
    }
  }
  const auto is_nan = [](auto value) { return std::isnan(value); };
  if (tensor.dtype == DType::kF32) return CheckEach<float>(tensor, "a number", is_nan);
  if (tensor.dtype == DType::kF64) return CheckEach<double>(tensor, "a number", is_nan);
  if (tensor.dtype != DType::kBool) return absl::OkStatus();
  return CheckEach<uint8_t>(tensor, "0 or 1", [](uint8_t value) { return value > 1; });
}

}  // namespace

absl::Status Execute(const Instruction& instruction, std::vector<Value>& values, uint64_t seed,
                     Workspace& workspace, Deferred& deferred) {
  absl::InlinedVector<Value*, 8> inputs;
  absl::InlinedVector<Value*, 2> outputs;
  for (const int id : instruction.inputs) inputs.push_back(id == kLeftOut ? nullptr : &values[id]);
  for (const int id : instruction.outputs) outputs.push_back(&values[id]);
  const OperatorCall call = {
      inputs,   outputs,           workspace,
      deferred, instruction.label, Mix(Mix(seed) ^ instruction.random_stream)};
  const Profile::Timer timer(instruction.label);
  return instruction.op.Perform(call, instruction.label);
}

absl::Status Graph::CheckInputs(absl::Span<const TensorView> inputs) const {
  if (inputs.size() != inputs_.size())
    return Invalid("got ", inputs.size(), " inputs, expected ", inputs_.size());
  NamedAxes named;
  for (size_t i = 0; i < inputs.size(); ++i)
    LANEWISE_RETURN_IF_ERROR(
        InContext(QuoteIfOdd(inputs_[i].name), CheckInput(inputs_[i], inputs[i], named)));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Tensor>> Graph::Run(absl::Span<const TensorView> inputs, uint64_t seed,
                                               ThreadPool& pool, const Limits& limits) const {
  LANEWISE_ASSIGN_OR_RETURN(Started started, Start(inputs, seed, /*in_parts=*/false, pool, limits));
  return std::move(started.outputs);
}

absl::StatusOr<Graph::Started> Graph::Start(absl::Span<const TensorView> inputs, uint64_t seed,
                                            bool in_parts, ThreadPool& pool,
                                            const Limits& limits) const {
  LANEWISE_RETURN_IF_ERROR(CheckInputs(inputs));
  const ScopedIeeeMode mode;
  auto workspace = std::make_unique<Workspace>(isa_, pool, limits, Work(inputs));
  LANEWISE_ASSIGN_OR_RETURN(Started started, Evaluate(inputs, seed, in_parts, *workspace));
  if (started.parts != nullptr) started.parts->Outlive(std::move(workspace));
  return started;
}

absl::StatusOr<Graph::Started> Graph::Evaluate(absl::Span<const TensorView> inputs, uint64_t seed,
                                               bool in_parts, Workspace& workspace) const {
  Deferred deferred(workspace);
  std::vector<Value> values = values_;
  for (size_t i = 0; i < inputs.size(); ++i) {
    LANEWISE_ASSIGN_OR_RETURN(values[i], NewValue(inputs[i].dtype, inputs[i].shape, workspace));
    std::copy(inputs[i].bytes.begin(), inputs[i].bytes.end(), values[i].data.get());
  }
  for (const Instruction& instruction : instructions_) {
    LANEWISE_RETURN_IF_ERROR(Execute(instruction, values, seed, workspace, deferred));
    // Only the elements are freed. A later operator may still read the shape.
    for (const int id : instruction.last_uses) {
      values[id].data = nullptr;
      values[id].signal = nullptr;
      values[id].reshapes = nullptr;
    }
  }
  for (const int id : output_values_) {
    const int64_t bytes = values[id].elements() * DTypeSize(values[id].dtype);
    LANEWISE_RETURN_IF_ERROR(workspace.Plan({.output_bytes = bytes}));
  }
  Started started = {.outputs = std::vector<Tensor>(output_values_.size())};
  // The first output comes last, since another may need its region to be run whole.
  for (int64_t i = std::ssize(output_values_) - 1; i >= 0; --i) {
    Value& value = values[output_values_[i]];
    if (i == 0 && in_parts) {
      LANEWISE_ASSIGN_OR_RETURN(started.parts, deferred.InParts(value));
      if (started.parts != nullptr) break;
    }
    LANEWISE_RETURN_IF_ERROR(deferred.MakePlain(value));
    started.outputs[i] = Tensor::Unfilled(value.dtype, value.shape);
    std::ranges::copy(value.view().bytes, started.outputs[i].bytes.begin());
  }
  return started;
}

int64_t Graph::Work(absl::Span<const TensorView> inputs) const {
  // The number of rows that a call starts with is guessed as the most that the free axes of any
  // input hold.
  int64_t rows = 1;
  for (size_t i = 0; i < std::min(inputs.size(), inputs_.size()); ++i) {
    const auto& declared = inputs_[i].shape;
    int64_t fixed = 1;
    for (size_t axis = 0; declared && axis < declared->size(); ++axis)
      fixed = Bounded({fixed, std::max<int64_t>((*declared)[axis].size, 1)});
    rows = std::max(rows, inputs[i].elements() / fixed);
  }
  int64_t work = 0;
  for (const Instruction& instruction : instructions_) {
    work += Bounded({rows, instruction.op.row_work + kWorkPerFloat});
    rows = Bounded({rows, instruction.op.lengthening});
  }
  return std::max<int64_t>(work, 1);
}

bool Graph::random() const {
  return std::any_of(instructions_.begin(), instructions_.end(),
                     [](const Instruction& instruction) { return instruction.op.random; });
}

int64_t Graph::bytes() const {
  int64_t bytes = 0;
  for (const Instruction& instruction : instructions_) bytes += instruction.op.bytes;
  for (const Value& value : values_)
    bytes += value.data != nullptr ? std::ssize(value.view().bytes) : 0;
  return bytes;
}

}  // namespace lanewise::graph
