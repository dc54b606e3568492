#include "kernels/graph/operator.h"

#include <algorithm>

#include "kernels/base/quote.h"

namespace lanewise::graph {

absl::StatusOr<char*> OperatorCall::NewOutput(size_t output, const Shape& shape) const {
  Value& value = *outputs[output];
  LANEWISE_ASSIGN_OR_RETURN(value, NewValue(value.dtype, shape, workspace));
  return value.data.get();
}

absl::Status Operator::Perform(const OperatorCall& call, absl::string_view context) const {
  const auto named = [&](const absl::Status& status) {
    return context.empty() ? status : InContext(context, status);
  };
  if (defer) {
    const absl::StatusOr<bool> done = defer(call);
    if (!done.ok() || *done) return named(done.status());
  }
  for (Value* input : call.inputs) {
    if (input != nullptr && !reads_only_shapes)
      LANEWISE_RETURN_IF_ERROR(call.deferred.MakePlain(*input));
  }
  return named(run(call));
}

Setup::Setup(const OperatorSpec& spec, int64_t opset, Isa isa,
             std::vector<std::optional<Input>> inputs, SharedWeights& shared)
    : spec_(spec), opset_(opset), isa_(isa), inputs_(std::move(inputs)), shared_(shared) {
  output_types.assign(spec.outputs.size(), has(0) ? type(0) : DType::kF32);
}

const Attribute* Setup::Find(const std::string& attribute) {
  asked_.insert(attribute);
  const auto found = spec_.attributes.find(attribute);
  return found == spec_.attributes.end() ? nullptr : &found->second;
}

std::optional<DType> Setup::Type(const std::string& attribute) {
  const std::optional<int64_t> code = Get<int64_t>(attribute);
  if (!code) return std::nullopt;
  if (!TypeOfCode(*code)) Lack(absl::StrCat(attribute, " as ONNX's type ", *code));
  return TypeOfCode(*code).value_or(DType::kF32);
}

int Setup::Choice(const std::string& attribute, absl::Span<const char* const> choices) {
  const std::string value = Get<std::string>(attribute).value_or(choices[0]);
  const auto* found = std::find(choices.begin(), choices.end(), value);
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  Lack(absl::StrCat(attribute, " ", Quote(value)));
  return 0;
}

std::weak_ptr<const void>& Setup::Shared(absl::string_view form, size_t first) {
  std::string key(form);
  for (size_t i = first; i < inputs_.size(); ++i)
    absl::StrAppend(&key, " ", has(i) ? inputs_[i].value().id : -1);
  return shared_[key];
}

void Setup::RefuseOutputsAfterFirst() {
  const auto is_named = [](const std::string& name) { return !name.empty(); };
  if (std::any_of(spec_.outputs.begin() + 1, spec_.outputs.end(), is_named))
    Lack("more than one output");
}

std::vector<std::string> Setup::TakeLacks() {
  for (const auto& [name, value] : spec_.attributes) {
    if (!asked_.contains(name)) Lack("the attribute " + QuoteIfOdd(name));
  }
  return std::move(lacks_);
}

std::optional<DType> TypeOfCode(int64_t code) {
  using enum DType;
  // Indexed by ONNX's code. The gaps are strings and complex numbers. Higher codes are 8-bit floats
  // and types of under a byte.
  constexpr std::optional<DType> kTypes[] = {{},    kF32, kU8,  kI8,  kU16, kI16, kI32, kI64, {},
                                             kBool, kF16, kF64, kU32, kU64, {},   {},   kBF16};
  return code >= 0 && code < std::ssize(kTypes) ? kTypes[code] : std::nullopt;
}

absl::StatusOr<Integers> ListOf(const Value& value, const char* what) {
  if (value.rank() > 1 || value.elements() > GraphSpec::kMaxOperands) {
    return Invalid(what, ": got shape ", ShapeString(value.shape), ", expected a list of at most ",
                   GraphSpec::kMaxOperands);
  }
  if (value.dtype == DType::kI32)
    return Integers(value.as<int32_t>(), value.as<int32_t>() + value.elements());
  return Integers(value.as<int64_t>(), value.as<int64_t>() + value.elements());
}

absl::StatusOr<int64_t> Wrapped(int64_t index, int64_t size, const char* what) {
  if (index >= -size && index < size) return index < 0 ? index + size : index;
  return Invalid(what, ": got ", index, ", expected ", -size, " to ", size - 1);
}

absl::StatusOr<absl::InlinedVector<bool, kMaxRank>> Marked(absl::Span<const int64_t> axes,
                                                           int64_t rank) {
  absl::InlinedVector<bool, kMaxRank> marked(rank, false);
  for (const int64_t given : axes) {
    LANEWISE_ASSIGN_OR_RETURN(const int64_t axis, Wrapped(given, rank, "axes"));
    if (std::exchange(marked[axis], true)) return Invalid("axes: got ", axis, " twice");
  }
  return marked;
}

absl::Status CheckSingle(const Value& value, const char* what) {
  if (value.elements() == 1) return absl::OkStatus();
  return Invalid(what, ": got shape ", ShapeString(value.shape), ", expected one value");
}

ListArgument::ListArgument(Setup& setup, const char* name, size_t input, int64_t input_from_opset)
    : name_(name), input_(input) {
  if (setup.opset() >= input_from_opset) return;
  if (setup.has(input))
    setup.Lack(absl::StrCat(name, " as an input before opset ", input_from_opset));
  if (const auto list = setup.Get<std::vector<int64_t>>(name))
    attribute_.emplace(list->begin(), list->end());
}

absl::StatusOr<std::optional<Integers>> ListArgument::Get(const OperatorCall& call) const {
  if (!call.has(input_)) return attribute_;
  return ListOf(call.in(input_), name_);
}

}  // namespace lanewise::graph
