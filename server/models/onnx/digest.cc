#include <bit>

#include "absl/strings/str_join.h"
#include "server/models/load/fingerprint.h"
#include "server/models/onnx/read.h"

namespace lanewise {
namespace {

void AddTensor(const Tensor& tensor, Hash& hash) {
  hash.Add(absl::StrCat(DTypeName(tensor.dtype), ShapeString(tensor.shape)));
  hash.Add(tensor.bytes);
}

void AddAttribute(const graph::Attribute& attribute, Hash& hash) {
  if (const auto* whole = std::get_if<int64_t>(&attribute)) hash.Add(absl::StrCat("int ", *whole));
  if (const auto* real = std::get_if<float>(&attribute))
    hash.Add(absl::StrCat("float ", std::bit_cast<uint32_t>(*real)));
  if (const auto* text = std::get_if<std::string>(&attribute)) hash.Add("string " + *text);
  if (const auto* list = std::get_if<std::vector<int64_t>>(&attribute))
    hash.Add("ints " + absl::StrJoin(*list, " "));
  if (const auto* tensor = std::get_if<Tensor>(&attribute)) AddTensor(*tensor, hash);
}

}  // namespace

// Callers pin fingerprints across releases, so neither the order nor the form of the parts may
// change.
std::string DigestOf(const graph::GraphSpec& spec) {
  Hash hash;
  hash.Add(absl::StrCat("opset ", spec.opset));
  for (const graph::ValueSpec& input : spec.inputs) {
    hash.Add("input " + input.name);
    hash.Add(input.dtype ? DTypeName(*input.dtype) : "");
    if (!input.shape) continue;
    for (const auto& axis : *input.shape)
      hash.Add(absl::StrCat("axis ", axis.size, " ", axis.name));
  }
  for (const graph::ValueSpec& output : spec.outputs) hash.Add("output " + output.name);
  for (const auto& [name, tensor] : spec.constants) {
    hash.Add("constant " + name);
    AddTensor(tensor, hash);
  }
  for (const graph::OperatorSpec& op : spec.operators) {
    hash.Add("node " + op.op);
    if (op.conditional) hash.Add("conditional");
    for (const std::string& name : op.inputs) hash.Add("reads " + name);
    for (const std::string& name : op.outputs) hash.Add("makes " + name);
    for (const auto& [name, attribute] : op.attributes) {
      hash.Add("attribute " + name);
      AddAttribute(attribute, hash);
    }
  }
  return hash.Hex();
}

}  // namespace lanewise
