#include "server/models/onnx/read.h"

#include <cstring>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "kernels/base/quote.h"
#include "kernels/graph/operator.h"
#include "server/models/onnx/parse.h"

namespace lanewise {
namespace {

using onnx::AttributeProto;
using onnx::TensorProto;

std::string NameOfType(int code) {
  return TensorProto::DataType_IsValid(code)
             ? absl::AsciiStrToLower(TensorProto::DataType_Name(code))
             : absl::StrCat("numbered ", code);
}

// A tensor without raw bytes lists its elements in a field of a wider type, low bytes first.
template <typename List>
std::string Narrowed(const List& list, int64_t size) {
  std::string bytes(list.size() * size, '\0');
  for (int i = 0; i < list.size(); ++i) std::memcpy(&bytes[i * size], &list[i], size);
  return bytes;
}

// Moves the message's bytes into a tensor. The caller has checked that Lanewise supports its type.
absl::StatusOr<Tensor> TakeTensor(TensorProto& message) {
  const DType dtype = graph::TypeOfCode(message.data_type()).value();
  const int64_t size = DTypeSize(dtype);
  Tensor tensor = {dtype,
                   {message.dims().begin(), message.dims().end()},
                   message.has_raw_data() ? std::move(*message.mutable_raw_data())
                   : dtype == DType::kF32 ? Narrowed(message.float_data(), size)
                   : dtype == DType::kF64 ? Narrowed(message.double_data(), size)
                   : dtype == DType::kI64 ? Narrowed(message.int64_data(), size)
                   : dtype == DType::kU32 || dtype == DType::kU64
                       ? Narrowed(message.uint64_data(), size)
                       : Narrowed(message.int32_data(), size)};
  for (size_t i = 0; dtype == DType::kBool && i < tensor.bytes.size(); ++i)
    tensor.bytes[i] = tensor.bytes[i] != 0 ? 1 : 0;
  LANEWISE_RETURN_IF_ERROR(tensor.view().Validate());
  return tensor;
}

class Reader {
 public:
  absl::StatusOr<graph::GraphSpec> Read(onnx::ModelProto& model) {
    // The opset follows the graph in the file, so a truncated file lacks it.
    if (model.opset_import().empty()) return Invalid("names no opset, and may be cut off");
    const auto take_opset = [&](const auto& owner) {
      for (const auto& opset : owner.opset_import()) {
        if (IsOwnDomain(opset.domain())) spec_.opset = opset.version();
      }
    };
    // A function's opset must agree with the model's, which may leave that to its functions.
    for (const onnx::FunctionProto& function : model.functions()) take_opset(function);
    take_opset(model);
    for (const auto& entry : model.metadata_props()) spec_.metadata[entry.key()] = entry.value();
    onnx::GraphProto& graph = *model.mutable_graph();
    std::set<std::string> initialised;
    for (TensorProto& tensor : *graph.mutable_initializer()) {
      initialised.insert(tensor.name());
      LANEWISE_RETURN_IF_ERROR(AddConstant(tensor.name(), tensor));
    }
    for (const auto& sparse : graph.sparse_initializer())
      spec_.lacking_types[sparse.values().name()] = "sparse tensor";
    // Old exporters list the weights among the inputs too.
    for (const auto& input : graph.input()) {
      if (!initialised.contains(input.name()))
        spec_.inputs.push_back(ValueOf(input, /*is_input=*/true));
    }
    for (const auto& output : graph.output())
      spec_.outputs.push_back(ValueOf(output, /*is_input=*/false));
    LANEWISE_RETURN_IF_ERROR(Flatten(model, [&](onnx::NodeProto& node, bool conditional) {
      return AddNode(node, conditional);
    }));
    return std::move(spec_);
  }

 private:
  graph::ValueSpec ValueOf(const onnx::ValueInfoProto& info, bool is_input) {
    const auto& type = info.type().tensor_type();
    graph::ValueSpec value = {info.name(), graph::TypeOfCode(type.elem_type())};
    if (is_input && !value.dtype && info.has_type()) {
      spec_.lacking_types[value.name] = info.type().has_tensor_type()
                                            ? NameOfType(type.elem_type())
                                            : "of a sequence, a map or an optional";
    }
    if (!type.has_shape()) return value;
    value.shape.emplace();
    for (const auto& axis : type.shape().dim())
      value.shape->push_back(
          {axis.has_dim_value() ? std::max<int64_t>(axis.dim_value(), -1) : -1, axis.dim_param()});
    return value;
  }

  absl::Status AddConstant(const std::string& name, TensorProto& message) {
    if (!graph::TypeOfCode(message.data_type())) {
      spec_.lacking_types[name] = NameOfType(message.data_type());
      return absl::OkStatus();
    }
    LANEWISE_ASSIGN_OR_RETURN(Tensor tensor,
                              InContext("the tensor " + Quote(name), TakeTensor(message)));
    spec_.constants.push_back({name, std::move(tensor)});
    return absl::OkStatus();
  }

  absl::Status AddConstantNode(const std::string& name, AttributeProto& attribute) {
    const std::string& form = attribute.name();
    if (form == "value") return AddConstant(name, *attribute.mutable_t());
    TensorProto tensor;
    if (form == "value_int" || form == "value_ints") {
      tensor.set_data_type(TensorProto::INT64);
      *tensor.mutable_int64_data() = attribute.ints();
      form == "value_int" ? tensor.add_int64_data(attribute.i())
                          : tensor.add_dims(attribute.ints_size());
    } else if (form == "value_float" || form == "value_floats") {
      tensor.set_data_type(TensorProto::FLOAT);
      *tensor.mutable_float_data() = attribute.floats();
      form == "value_float" ? tensor.add_float_data(attribute.f())
                            : tensor.add_dims(attribute.floats_size());
    } else {
      spec_.lacking_types[name] = "of a Constant's " + QuoteIfOdd(form);
      return absl::OkStatus();
    }
    return AddConstant(name, tensor);
  }

  static absl::StatusOr<graph::Attribute> TakeAttribute(AttributeProto& attribute) {
    switch (attribute.type()) {
      case AttributeProto::INT:
        return attribute.i();
      case AttributeProto::FLOAT:
        return attribute.f();
      case AttributeProto::STRING:
        return attribute.s();
      case AttributeProto::STRINGS:
        return absl::StrJoin(attribute.strings(), " ");
      case AttributeProto::INTS:
        return std::vector<int64_t>(attribute.ints().begin(), attribute.ints().end());
      case AttributeProto::TENSOR:
        if (!graph::TypeOfCode(attribute.t().data_type())) return graph::Attribute();
        return TakeTensor(*attribute.mutable_t());
      default:
        return graph::Attribute();
    }
  }

  absl::Status AddNode(onnx::NodeProto& node, bool conditional) {
    graph::OperatorSpec op = {
        IsOwnDomain(node.domain()) ? node.op_type() : node.domain() + "." + node.op_type(),
        node.name(),
        {node.input().begin(), node.input().end()},
        {node.output().begin(), node.output().end()}};
    op.conditional = conditional;
    if (op.op == "Constant" && op.outputs.size() == 1 && node.attribute_size() == 1)
      return AddConstantNode(op.outputs[0], *node.mutable_attribute(0));
    for (AttributeProto& attribute : *node.mutable_attribute()) {
      const std::string context =
          absl::StrCat("the attribute ", Quote(attribute.name()), " of ", Quote(op.name));
      if (op.attributes.contains(attribute.name())) return Invalid(context, ": is given twice");
      LANEWISE_ASSIGN_OR_RETURN(op.attributes[attribute.name()],
                                InContext(context, TakeAttribute(attribute)));
    }
    spec_.operators.push_back(std::move(op));
    return absl::OkStatus();
  }

  graph::GraphSpec spec_;
};

}  // namespace

absl::StatusOr<graph::GraphSpec> ReadOnnx(const OnnxSource& source) {
  LANEWISE_ASSIGN_OR_RETURN(onnx::ModelProto model, ParseOnnx(source));
  return Reader().Read(model);
}

absl::StatusOr<std::string> SelfContainedOnnx(const OnnxSource& source) {
  LANEWISE_ASSIGN_OR_RETURN(const onnx::ModelProto model, ParseOnnx(source));
  if (model.ByteSizeLong() > std::numeric_limits<int>::max())
    return Invalid("with its external data it is over 2 GiB, which one ONNX file cannot hold");
  return model.SerializeAsString();
}

}  // namespace lanewise
