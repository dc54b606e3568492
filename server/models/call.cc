#include "server/models/call.h"

#include <cmath>

#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

// In the order of Parameter.
constexpr const char* kTypeNames[] = {"a bool", "an integer", "a float", "a string"};
static_assert(std::size(kTypeNames) == std::variant_size_v<Parameter>);

template <typename T>
absl::StatusOr<std::optional<T>> FindParameter(const Call& call, absl::string_view name) {
  for (const auto& [key, parameter] : call.parameters) {
    if (key != name) continue;
    if (const T* value = std::get_if<T>(&parameter)) return *value;
    return Invalid(name, ": got ", kTypeNames[parameter.index()], ", expected ",
                   kTypeNames[Parameter(T()).index()]);
  }
  return std::nullopt;
}

}  // namespace

std::optional<TensorView> Call::Input(absl::string_view name) const {
  for (const auto& [key, tensor] : inputs) {
    if (key == name) return tensor;
  }
  return std::nullopt;
}

absl::StatusOr<std::optional<int64_t>> Call::IntParameter(absl::string_view name) const {
  // A whole number may come as a float, as from JSON, while that is small enough to be exact.
  const std::optional<double> number = FindParameter<double>(*this, name).value_or(std::nullopt);
  if (number && std::abs(*number) < 0x1p53 && *number == std::trunc(*number))
    return static_cast<int64_t>(*number);
  return FindParameter<int64_t>(*this, name);
}

absl::StatusOr<std::optional<double>> Call::NumberParameter(absl::string_view name) const {
  if (const auto whole = FindParameter<int64_t>(*this, name); whole.ok())
    return std::optional<double>(*whole);
  return FindParameter<double>(*this, name);
}

absl::StatusOr<std::optional<std::string>> Call::StringParameter(absl::string_view name) const {
  return FindParameter<std::string>(*this, name);
}

absl::StatusOr<std::optional<DType>> Call::DTypeParameter(absl::string_view name) const {
  LANEWISE_ASSIGN_OR_RETURN(const auto text, StringParameter(name));
  if (!text) return std::nullopt;
  return InContext(name, DTypeNamed(*text));
}

absl::StatusOr<bool> Call::Flag(absl::string_view name) const {
  LANEWISE_ASSIGN_OR_RETURN(const auto flag, FindParameter<bool>(*this, name));
  return flag.value_or(false);
}

absl::Status CheckArgumentCounts(int64_t inputs, int64_t parameters) {
  if (inputs <= Call::kMaxArguments && parameters <= Call::kMaxArguments) return absl::OkStatus();
  return Invalid("got ", inputs, " inputs and ", parameters, " parameters, expected at most ",
                 Call::kMaxArguments, " of each");
}

}  // namespace lanewise
