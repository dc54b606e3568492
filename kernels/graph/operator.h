// An operator works on whole tensors, as ONNX defines it. node.h explains the two levels.
//
// To add one, write its maker, `MakeName(Setup&)`, in a file of nodes/, and give it a row in
// nodes/table.cc.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "kernels/base/status_macros.h"
#include "kernels/graph/deferred.h"
#include "kernels/graph/spec.h"
#include "kernels/graph/value.h"
#include "kernels/graph/workspace.h"

namespace lanewise::graph {

// The arguments for one run of an operator.
struct OperatorCall {
  bool has(size_t input) const { return input < inputs.size() && inputs[input] != nullptr; }
  Value& in(size_t input) const { return *inputs[input]; }
  Isa isa() const { return workspace.isa(); }

  // Allocates an output, and returns its memory for the operator to fill. Its size, and the work of
  // touching it once, are checked against the limits first.
  absl::StatusOr<char*> NewOutput(size_t output, const Shape& shape) const;
  template <typename T>
  absl::StatusOr<T*> NewOutputOf(const Shape& shape) const {
    LANEWISE_ASSIGN_OR_RETURN(char* data, NewOutput(0, shape));
    return reinterpret_cast<T*>(data);
  }
  // Defers the work: the first output becomes the result of `node`, as Deferred::Add describes.
  // Returns true, so that an operator's `defer` can return it.
  absl::StatusOr<bool> Defer(NodePtr node, absl::Span<Value* const> operands, int channel_axis,
                             const Shape& like) const {
    LANEWISE_ASSIGN_OR_RETURN(*outputs[0],
                              deferred.Add(std::move(node), operands, channel_axis, like, label));
    return true;
  }

  absl::Span<Value* const> inputs;   // Null for an optional input that is left out.
  absl::Span<Value* const> outputs;  // Their types are already set.
  Workspace& workspace;
  Deferred& deferred;
  absl::string_view label;
  uint64_t random_key;  // Follows from the call's seed, and differs for each random operator.
};

struct Operator {
  // Tries `defer`, and if that declines, makes the inputs plain and calls `run`. Errors from those
  // two get `context` in front, unless it is empty.
  absl::Status Perform(const OperatorCall& call, absl::string_view context = "") const;

  // Computes the outputs' shapes and elements. Its inputs are plain (value.h), unless
  // `reads_only_shapes` is set.
  std::function<absl::Status(const OperatorCall&)> run;
  // Optional. It is tried before `run`, when the inputs' elements may not have been computed yet.
  // It either sets the outputs and returns true, or returns false to leave the work to `run`.
  std::function<absl::StatusOr<bool>(const OperatorCall&)> defer = nullptr;

  bool reads_only_shapes = false;
  // The inputs in this range are constants that the operator took in at load, such as packed
  // weights. Calls do not pass them.
  size_t packed_from = GraphSpec::kMaxOperands;
  size_t packed_until = GraphSpec::kMaxOperands;
  bool random = false;
  int64_t bytes = 0;  // Memory held for its weights.
  // For Graph::Work's estimate: the multiply-adds for each row of input, and the rows of output for
  // each row of input.
  int64_t row_work = 0;
  int64_t lengthening = 1;
  std::string summary = {};  // For profiles: a layer's sizes, and how it is computed.
};

// What an operator's maker is told at load: the operator's attributes, and the types and any
// constant values of its inputs. An attribute that the maker never asks for makes the load fail, so
// none can be silently ignored.
class Setup {
 public:
  struct Input {
    DType dtype;
    const Value* constant;  // Null unless its value is known at load.
    int id;                 // Equal for inputs that are the same value.
  };
  // Packed weights that several operators may share. An entry lasts as long as some operator holds
  // it.
  using SharedWeights = std::map<std::string, std::weak_ptr<const void>>;

  Setup(const OperatorSpec& spec, int64_t opset, Isa isa, std::vector<std::optional<Input>> inputs,
        SharedWeights& shared);

  const std::string& op() const { return spec_.op; }
  int64_t opset() const { return opset_; }
  Isa isa() const { return isa_; }
  bool has(size_t input) const { return input < inputs_.size() && inputs_[input].has_value(); }
  DType type(size_t input) const { return inputs_[input].value().dtype; }
  const Value* constant(size_t input) const {
    return has(input) ? inputs_[input].value().constant : nullptr;
  }

  // An attribute's value, or nothing if it is absent. A value of another type makes the load fail.
  template <typename T>
  std::optional<T> Get(const std::string& attribute) {
    const Attribute* found = Find(attribute);
    if (found == nullptr) return std::nullopt;
    if (const T* value = std::get_if<T>(found)) return *value;
    Lack("a wrong kind of value for " + attribute);
    return std::nullopt;
  }
  int64_t Int(const std::string& attribute, int64_t usual) {
    return Get<int64_t>(attribute).value_or(usual);
  }
  // Reads an attribute that holds one of ONNX's codes for a type.
  std::optional<DType> Type(const std::string& attribute);
  // The index of a string attribute's value in `choices`. The first choice is the default, and a
  // value that is not listed makes the load fail.
  int Choice(const std::string& attribute, absl::Span<const char* const> choices);

  // The entry of SharedWeights for the inputs from `first` on, packed in the layout that `form`
  // names. An earlier operator with the same weights may have filled it already.
  std::weak_ptr<const void>& Shared(absl::string_view form, size_t first);

  // Makes the load fail if the file uses any output but the first. It is for operators whose other
  // outputs serve only training or caching.
  void RefuseOutputsAfterFirst();
  // Records something that is not supported, which makes the load fail. `what` follows the word
  // "with", as in "Conv with 2-D weights".
  void Lack(std::string what) { lacks_.push_back(std::move(what)); }
  // For the builder, after the maker has returned: everything that Lack recorded, and the
  // attributes that were never asked for.
  std::vector<std::string> TakeLacks();

  // The type of each output, which the maker may change. By default it is the type of the first
  // input.
  std::vector<DType> output_types;

 private:
  const Attribute* Find(const std::string& attribute);

  const OperatorSpec& spec_;
  int64_t opset_;
  Isa isa_;
  std::vector<std::optional<Input>> inputs_;
  SharedWeights& shared_;
  std::set<std::string> asked_;
  std::vector<std::string> lacks_;
};

// The type that ONNX's code stands for, if a tensor can have it.
std::optional<DType> TypeOfCode(int64_t code);

// Helpers for operators. `what` is the name that their errors give the argument.

using Integers = absl::InlinedVector<int64_t, 2 * kMaxRank>;

// The elements of an int32 or int64 value that lists sizes, axes or the like.
absl::StatusOr<Integers> ListOf(const Value& value, const char* what);
// Checks that an axis or an index is from -size to size - 1, and returns it counted from 0.
absl::StatusOr<int64_t> Wrapped(int64_t index, int64_t size, const char* what);
// For each of `rank` axes, whether `axes` names it. Refuses an axis that is out of range or named
// twice.
absl::StatusOr<absl::InlinedVector<bool, kMaxRank>> Marked(absl::Span<const int64_t> axes,
                                                           int64_t rank);
absl::Status CheckSingle(const Value& value, const char* what);

// A list that older opsets give as an attribute, and newer ones as an input.
class ListArgument {
 public:
  ListArgument(Setup& setup, const char* name, size_t input, int64_t input_from_opset);
  // The list, or nothing if the file leaves it out.
  absl::StatusOr<std::optional<Integers>> Get(const OperatorCall& call) const;

 private:
  const char* name_;
  size_t input_;
  std::optional<Integers> attribute_;
};

enum class Sign : uint8_t { kPlus, kMinus, kTimes, kOver };

// Does one arithmetic operation. Integers wrap around, and an integer divisor must not be zero.
template <Sign kSign, typename T>
T Calculate(T a, T b) {
  if constexpr (std::is_signed_v<T> && std::is_integral_v<T>) {
    using Bits = std::make_unsigned_t<T>;
    if constexpr (kSign == Sign::kOver)
      return b == -1 ? static_cast<T>(-static_cast<Bits>(a)) : a / b;
    return static_cast<T>(Calculate<kSign, Bits>(a, b));
  } else {
    return static_cast<T>(kSign == Sign::kPlus    ? a + b
                          : kSign == Sign::kMinus ? a - b
                          : kSign == Sign::kTimes ? a * b
                                                  : a / b);
  }
}

// Calls body(T{}), where T is the C++ type for `dtype`. That must be f32, f64, int32 or int64.
template <typename Body>
auto WithNumber(DType dtype, const Body& body) {
  if (dtype == DType::kF32) return body(0.0F);
  if (dtype == DType::kF64) return body(0.0);
  return dtype == DType::kI32 ? body(int32_t{}) : body(int64_t{});
}

}  // namespace lanewise::graph
