#include "server/models/load/references.h"

#include "absl/strings/str_cat.h"
#include "google/protobuf/descriptor.h"

namespace lanewise {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

void AddReferences(Message& message, const std::string& prefix, std::vector<Reference>& found) {
  const auto* type = message.GetDescriptor();
  const auto* reflection = message.GetReflection();
  for (int i = 0; i < type->field_count(); ++i) {
    const FieldDescriptor* field = type->field(i);
    const std::string path = absl::StrCat(prefix, field->name());
    if (field->cpp_type() != FieldDescriptor::CPPTYPE_MESSAGE) {
      const v1::Referent referent = field->options().GetExtension(v1::refers_to);
      if (referent != v1::TENSOR && referent != v1::MAIN_TENSOR) continue;
      const bool is_main = referent == v1::MAIN_TENSOR;
      if (is_main || reflection->HasField(message, field))
        found.push_back({path, is_main, &message, field});
    } else if (field->is_repeated()) {
      for (int k = 0; k < reflection->FieldSize(message, field); ++k) {
        AddReferences(*reflection->MutableRepeatedMessage(&message, field, k),
                      absl::StrCat(path, "[", k, "]."), found);
      }
    } else if (reflection->HasField(message, field)) {
      AddReferences(*reflection->MutableMessage(&message, field), path + ".", found);
    }
  }
}

}  // namespace

Message& OptionsOf(v1::ModelConfig& config) {
  const auto* op = v1::ModelConfig::descriptor()->FindFieldByNumber(config.op_case());
  return *v1::ModelConfig::GetReflection()->MutableMessage(&config, op);
}

std::vector<Reference> ReferencesIn(Message& options) {
  std::vector<Reference> found;
  AddReferences(options, "", found);
  return found;
}

}  // namespace lanewise
