#include <map>
#include <vector>

#include "google/protobuf/unknown_field_set.h"
#include "kernels/base/memory_meter.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "kernels/graph/spec.h"
#include "server/models/onnx/parse.h"

namespace lanewise {
namespace {

// A small file can call functions that each call many more, so the depth, the nodes and the bytes
// that they expand to are all bounded.
constexpr int kMostCallDepth = 32;
constexpr int64_t kMostInnerNodes = 4 * graph::GraphSpec::kMaxOperators;
constexpr int64_t kMostInnerBytes = int64_t{2} << 30;
constexpr int kMostCallOutputs = 1024;  // As for any other node.

// This character is in every name that is made up here, and is refused in the file's own names. So
// no node can read a value inside a branch, which may never be computed.
constexpr char kPrivateMark = '\x01';

absl::Status CheckNotPrivate(const std::string& name) {
  if (name.find(kPrivateMark) == std::string::npos) return absl::OkStatus();
  return Invalid("has a value called ", Quote(name),
                 ", expected a name without that control character");
}

// Fields that older releases of ONNX's schema lack, and that are therefore read by number.
constexpr int kNodeOverload = 8;
constexpr int kFunctionDefaults = 11;
constexpr int kFunctionOverload = 13;

std::vector<std::string> FieldByNumber(const google::protobuf::Message& message, int number) {
  google::protobuf::UnknownFieldSet fields;
  std::vector<std::string> values;
  if (!fields.ParseFromString(message.SerializeAsString())) return values;
  for (int i = 0; i < fields.field_count(); ++i) {
    const auto& field = fields.field(i);
    if (field.number() == number &&
        field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED &&
        !field.length_delimited().empty())
      values.emplace_back(field.length_delimited());
  }
  return values;
}

using AttributesByName = std::map<std::string, onnx::AttributeProto>;

struct LocalFunction {
  const onnx::FunctionProto* body;
  AttributesByName defaults = {};
};

// The main graph, a function's body or a branch.
struct NameScope {
  // A branch also sees the values around it. A function sees only its own.
  const std::string& Resolve(const std::string& name) const {
    const auto found = names.find(name);
    return found != names.end() ? found->second : outer != nullptr ? outer->Resolve(name) : name;
  }

  // Maps the scope's own names to those in the flat graph.
  std::map<std::string, std::string> names = {};
  const NameScope* outer = nullptr;
  const AttributesByName* arguments = nullptr;  // The attributes of the call that it is in.
  const AttributesByName* defaults = nullptr;
  std::string path = {};       // The prefix of its nodes' names.
  std::string condition = {};  // The name of the value that says whether the scope runs.
  int depth = 0;
};

class Flattener {
 public:
  explicit Flattener(NodeSink sink) : sink_(sink) {}

  absl::Status Run(onnx::ModelProto& model) {
    for (const onnx::FunctionProto& body : model.functions()) {
      LocalFunction& function =
          functions_[{body.domain(), body.name()}][FieldByNumber(body, kFunctionOverload)] = {
              &body};
      for (const std::string& bytes : FieldByNumber(body, kFunctionDefaults)) {
        onnx::AttributeProto attribute;
        if (!attribute.ParseFromString(bytes))
          return Invalid("the function ", Quote(body.name()), " is damaged");
        function.defaults[attribute.name()] = attribute;
      }
    }
    for (const auto& output : model.graph().output())
      LANEWISE_RETURN_IF_ERROR(CheckNotPrivate(output.name()));
    for (onnx::NodeProto& node : *model.mutable_graph()->mutable_node())
      LANEWISE_RETURN_IF_ERROR(Add(node, {}));
    return absl::OkStatus();
  }

 private:
  absl::Status Spend(size_t bytes) {
    if ((bytes_ += static_cast<int64_t>(bytes)) > kMostInnerBytes)
      return Invalid("has functions and branches that come to over 2 GiB when written out");
    return ScopedMemoryMeter::Charge(static_cast<int64_t>(bytes));
  }

  absl::Status CountNode() {
    if (++inner_nodes_ > kMostInnerNodes)
      return Invalid("has functions and branches that come to over ", kMostInnerNodes, " nodes");
    return absl::OkStatus();
  }

  std::string FreshName(absl::string_view hint) {
    return absl::StrCat(hint.substr(0, 64), absl::string_view(&kPrivateMark, 1), ++fresh_names_);
  }

  // Gives the node the flat graph's names, and the attributes that it refers to.
  absl::Status Bind(onnx::NodeProto& node, const NameScope& scope) {
    if (scope.depth > kMostCallDepth)
      return Invalid("nests functions and branches more than ", kMostCallDepth,
                     " deep, or has a function that calls itself");
    LANEWISE_RETURN_IF_ERROR(CountNode());
    for (auto* names : {node.mutable_input(), node.mutable_output()}) {
      for (std::string& name : *names) {
        LANEWISE_RETURN_IF_ERROR(Spend(scope.Resolve(name).size()));
        if (!name.empty()) name = scope.Resolve(name);
      }
    }
    LANEWISE_RETURN_IF_ERROR(Spend(scope.path.size() + scope.condition.size()));
    node.set_name(
        absl::StrCat(scope.path, "/", node.name().empty() ? node.op_type() : node.name()));
    google::protobuf::RepeatedPtrField<onnx::AttributeProto> given;
    given.Swap(node.mutable_attribute());
    for (onnx::AttributeProto& attribute : given) {
      if (attribute.ref_attr_name().empty()) {
        node.add_attribute()->Swap(&attribute);
        continue;
      }
      for (const AttributesByName* values : {scope.arguments, scope.defaults}) {
        if (values == nullptr || !values->contains(attribute.ref_attr_name())) continue;
        const onnx::AttributeProto& value = values->at(attribute.ref_attr_name());
        // A graph passed as an attribute would use the names of the caller's scope, which is not
        // supported.
        if (value.has_g()) return Invalid("passes a graph to the function of ", Quote(scope.path));
        LANEWISE_RETURN_IF_ERROR(Spend(value.SpaceUsedLong()));
        (*node.add_attribute() = value).set_name(attribute.name());
        break;
      }
    }
    return absl::OkStatus();
  }

  absl::Status Add(onnx::NodeProto& node, const NameScope& scope) {
    for (const auto* names : {&node.input(), &node.output()}) {
      for (const std::string& name : *names) LANEWISE_RETURN_IF_ERROR(CheckNotPrivate(name));
    }
    if (scope.depth > 0) LANEWISE_RETURN_IF_ERROR(Bind(node, scope));
    if (IsOwnDomain(node.domain()) && node.op_type() == "If") return AddIf(node, scope);
    const auto overloads = functions_.find({node.domain(), node.op_type()});
    if (overloads == functions_.end()) return Emit(node, scope);
    const auto function = overloads->second.find(FieldByNumber(node, kNodeOverload));
    return function == overloads->second.end() ? Emit(node, scope)
                                               : AddCall(node, function->second, scope);
  }

  absl::Status Emit(onnx::NodeProto& node, const NameScope& scope) const {
    if (!scope.condition.empty()) node.add_input(scope.condition);
    return sink_(node, !scope.condition.empty());
  }

  absl::Status EmitNewNode(const char* op, std::initializer_list<std::string> inputs,
                           const std::string& output, const NameScope& scope) {
    LANEWISE_RETURN_IF_ERROR(CountNode());
    size_t bytes = output.size() + scope.condition.size();
    for (const std::string& input : inputs) bytes += input.size();
    LANEWISE_RETURN_IF_ERROR(Spend(bytes));
    onnx::NodeProto node;
    node.set_op_type(op);
    for (const std::string& input : inputs) node.add_input(input);
    node.add_output(output);
    return Emit(node, scope);
  }

  absl::Status AddCall(onnx::NodeProto& call, const LocalFunction& function,
                       const NameScope& scope) {
    const onnx::FunctionProto& body = *function.body;
    if (call.input_size() > body.input_size() ||
        call.output_size() > std::min(body.output_size(), kMostCallOutputs))
      return Invalid("calls the function ", Quote(body.name()), " with too many inputs or outputs");
    LANEWISE_RETURN_IF_ERROR(Spend(2 * body.SpaceUsedLong()));
    AttributesByName arguments;
    for (onnx::AttributeProto& attribute : *call.mutable_attribute())
      arguments[attribute.name()].Swap(&attribute);
    NameScope inner = {.arguments = &arguments,
                       .defaults = &function.defaults,
                       .path = call.name().empty() ? call.op_type() : call.name(),
                       .condition = scope.condition,
                       .depth = scope.depth + 1};
    for (int i = 0; i < body.input_size(); ++i)
      inner.names[body.input(i)] = i < call.input_size() ? call.input(i) : "";
    for (int i = 0; i < call.output_size(); ++i) {
      if (call.output(i).empty()) continue;
      const auto [entry, is_new] = inner.names.emplace(body.output(i), call.output(i));
      if (!is_new)
        LANEWISE_RETURN_IF_ERROR(EmitNewNode("Identity", {entry->second}, call.output(i), scope));
    }
    for (const onnx::NodeProto& node : body.node()) {
      for (const std::string& name : node.output()) inner.names.emplace(name, FreshName(name));
    }
    for (onnx::NodeProto node : body.node()) LANEWISE_RETURN_IF_ERROR(Add(node, inner));
    return absl::OkStatus();
  }

  absl::Status AddIf(onnx::NodeProto& node, const NameScope& scope) {
    onnx::GraphProto* branches[2] = {};
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.name() == "then_branch") branches[0] = attribute.mutable_g();
      if (attribute.name() == "else_branch") branches[1] = attribute.mutable_g();
    }
    const auto fits = [&](const onnx::GraphProto* branch) {
      return branch != nullptr && branch->output_size() == node.output_size() &&
             branch->input_size() + branch->sparse_initializer_size() == 0;
    };
    if (node.input_size() != 1 || node.input(0).empty() || node.attribute_size() != 2 ||
        !fits(branches[0]) || !fits(branches[1]))
      return Invalid("If ", Quote(node.name()), ": needs a condition, and two branches with no ",
                     "inputs and ", node.output_size(), " outputs each");
    std::string conditions[] = {node.input(0), FreshName("otherwise")};
    LANEWISE_RETURN_IF_ERROR(EmitNewNode("Not", {conditions[0]}, conditions[1], scope));
    for (const int side : {0, 1}) {
      NameScope inner = {{},
                         &scope,
                         scope.arguments,
                         scope.defaults,
                         node.name().empty() ? "If" : node.name(),
                         conditions[side],
                         scope.depth + 1};
      if (!scope.condition.empty()) {
        inner.condition = FreshName("both");
        LANEWISE_RETURN_IF_ERROR(
            EmitNewNode("And", {scope.condition, conditions[side]}, inner.condition, scope));
      }
      LANEWISE_RETURN_IF_ERROR(AddBranch(*branches[side], inner));
      for (const auto& output : branches[side]->output()) {
        LANEWISE_RETURN_IF_ERROR(CheckNotPrivate(output.name()));
        LANEWISE_RETURN_IF_ERROR(Spend(inner.Resolve(output.name()).size()));
        node.add_input(inner.Resolve(output.name()));
      }
    }
    node.clear_attribute();
    return Emit(node, scope);
  }

  absl::Status AddBranch(onnx::GraphProto& branch, NameScope& scope) {
    for (onnx::TensorProto& tensor : *branch.mutable_initializer()) {
      onnx::NodeProto& constant = *branch.add_node();
      constant.set_op_type("Constant");
      constant.add_output(tensor.name());
      constant.add_attribute()->set_name("value");
      constant.mutable_attribute(0)->mutable_t()->Swap(&tensor);
    }
    for (const onnx::NodeProto& node : branch.node()) {
      for (const std::string& name : node.output()) scope.names.emplace(name, FreshName(name));
    }
    for (onnx::NodeProto& node : *branch.mutable_node()) LANEWISE_RETURN_IF_ERROR(Add(node, scope));
    return absl::OkStatus();
  }

  NodeSink sink_;
  // By domain and name, and then by overload.
  std::map<std::pair<std::string, std::string>, std::map<std::vector<std::string>, LocalFunction>>
      functions_;
  int64_t fresh_names_ = 0;
  int64_t inner_nodes_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace

absl::Status Flatten(onnx::ModelProto& model, NodeSink sink) { return Flattener(sink).Run(model); }

}  // namespace lanewise
