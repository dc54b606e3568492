#include "server/models/load/manifest.h"

#include <cmath>
#include <set>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/util/json_util.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "kernels/ops/shared/operands.h"
#include "server/models/codec/model.h"
#include "server/models/onnx/source.h"
#include "server/models/predictor/model.h"
#include "server/weights/json.h"

namespace lanewise {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

constexpr size_t kMaxNameBytes = 128;

// Protocol Buffers parses the JSON, but its errors name neither the path nor what would fit, and it
// lets a lone value stand for a list and null for a default. So the keys and types are checked here
// first.
absl::Status CheckMessage(const Json& json, const Descriptor& type, const std::string& path);

absl::Status Mismatch(const std::string& path, const Json& json, const char* expected) {
  return Invalid(path.empty() ? "top level" : path, ": got ", DescribeJson(json), ", expected ",
                 expected);
}

template <typename Parent>
std::string FieldNames(const Parent& parent) {
  std::vector<std::string> names(parent.field_count());
  for (int i = 0; i < parent.field_count(); ++i) names[i] = parent.field(i)->name();
  return absl::StrJoin(names, ", ");
}

// The JSON mapping allows "4" as well as 4.
std::optional<double> NumberIn(const Json& json) {
  double value = 0;
  if (json.is_number()) return json.get<double>();
  if (json.is_string() && absl::SimpleAtod(json.get<std::string>(), &value) && std::isfinite(value))
    return value;
  return std::nullopt;
}

absl::Status CheckValue(const Json& json, const FieldDescriptor& field, const std::string& path) {
  const auto expect = [&](bool fits, const char* what) {
    return fits ? absl::OkStatus() : Mismatch(path, json, what);
  };
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return CheckMessage(json, *field.message_type(), path);
    case FieldDescriptor::CPPTYPE_STRING:
      return expect(json.is_string() && !absl::StrContains(json.get<std::string>(), '\0'),
                    "a string");
    case FieldDescriptor::CPPTYPE_BOOL:
      return expect(json.is_boolean(), "true or false");
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return expect(NumberIn(json).has_value(), "a finite number");
    case FieldDescriptor::CPPTYPE_INT32: {
      const double value = NumberIn(json).value_or(0.5);
      return expect(std::abs(value) < 0x1p31 && value == std::trunc(value), "a 32-bit integer");
    }
    default:
      return absl::OkStatus();
  }
}

absl::Status CheckMessage(const Json& json, const Descriptor& type, const std::string& path) {
  if (!json.is_object()) return Mismatch(path, json, "an object");
  std::set<const void*> given;
  for (const auto& [key, value] : json.items()) {
    const std::string prefix = path.empty() ? "" : path + ": ";
    const FieldDescriptor* field = type.FindFieldByName(key);
    if (field == nullptr) field = type.FindFieldByCamelcaseName(key);
    if (field == nullptr) {
      return Invalid(prefix, "unknown key ", Quote(key), ", expected one of ", FieldNames(type));
    }
    const auto* choice = field->real_containing_oneof();
    if (!given.insert(choice != nullptr ? static_cast<const void*>(choice) : field).second) {
      return Invalid(prefix, "expected only one of ",
                     choice != nullptr ? FieldNames(*choice) : key);
    }
    const std::string child = path.empty() ? key : absl::StrCat(path, ".", key);
    if (!field->is_repeated()) {
      LANEWISE_RETURN_IF_ERROR(CheckValue(value, *field, child));
      continue;
    }
    if (!value.is_array()) return Mismatch(child, value, "a list");
    for (size_t i = 0; i < value.size(); ++i) {
      LANEWISE_RETURN_IF_ERROR(CheckValue(value[i], *field, absl::StrCat(child, "[", i, "]")));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckModel(const v1::ModelConfig& model, std::set<std::string>& names) {
  const std::string& name = model.name();
  if (name.empty() || name.size() > kMaxNameBytes || absl::c_any_of(name, absl::ascii_iscntrl) ||
      absl::StripAsciiWhitespace(name) != name) {
    return Invalid("name: got ", Quote(name), ", expected 1 to ", kMaxNameBytes,
                   " bytes, with no control characters and no space at either end");
  }
  if (!IsUtf8(name)) return Invalid("name: got ", Quote(name), ", which is not UTF-8");
  if (absl::StartsWith(name, "lanewise.")) {
    return Invalid("name: got ", Quote(name), ", but lanewise.* is reserved for built-in models");
  }
  if (!names.insert(name).second) return Invalid("name: another model is called ", Quote(name));
  if (model.op_case() == v1::ModelConfig::OP_NOT_SET) {
    return Invalid(Quote(name), " has no op, expected one of the keys ",
                   FieldNames(*v1::ModelConfig::descriptor()->FindOneofByName("op")));
  }
  return absl::OkStatus();
}

bool IsModelPath(const std::filesystem::path& path) {
  std::error_code ignored;
  return IsOnnxPath(path) || path.extension() == ".safetensors" ||
         absl::EndsWith(path.string(), ".safetensors.index.json") || is_directory(path, ignored);
}

absl::Status ChooseOp(const std::filesystem::path& file, v1::ModelConfig& model) {
  if (IsOnnxPath(file)) {
    model.mutable_graph();
  } else if (IsModelPath(file)) {
    LANEWISE_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(file));
    if (HoldsCodec(checkpoint)) model.mutable_codec();
    if (PredictorIn(checkpoint)) model.mutable_predictor();
  }
  if (model.op_case() != v1::ModelConfig::OP_NOT_SET) return absl::OkStatus();
  return Invalid(file.string(),
                 ": expected an .onnx file, or the checkpoint of a codec or a predictor; give a "
                 "manifest with --models, and write one for other weights with `lanewise init`");
}

}  // namespace

std::string ModelNameOf(const std::filesystem::path& file) {
  std::error_code ignored;
  const std::filesystem::path path = absolute(file).lexically_normal();
  if (is_directory(path, ignored)) return (path / "").parent_path().filename();
  const std::string name = path.filename();
  const bool usual = name == "model.safetensors" || absl::EndsWith(name, ".index.json");
  return usual ? path.parent_path().filename() : path.stem();
}

std::string ModelContext(const std::filesystem::path& manifest, const v1::ModelConfig& model) {
  const bool listed = !manifest.empty() && !IsModelPath(manifest);
  return absl::StrCat(listed ? manifest.string() + ": " : "", "model ", Quote(model.name()));
}

absl::Status AddFiles(const std::vector<std::string>& files, v1::Manifest& manifest) {
  std::set<std::string> names;
  for (const v1::ModelConfig& model : manifest.models()) names.insert(model.name());
  for (const std::filesystem::path file : files) {
    v1::ModelConfig& model = *manifest.add_models();
    LANEWISE_RETURN_IF_ERROR(ChooseOp(file, model));
    model.set_name(ModelNameOf(file));
    model.set_file(absolute(file));
    LANEWISE_RETURN_IF_ERROR(InContext(file.string(), CheckModel(model, names)));
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Manifest> ReadManifestOrModel(const std::filesystem::path& path) {
  if (!IsModelPath(path)) return InContext(path.string(), ReadManifest(path));
  v1::Manifest manifest;
  LANEWISE_RETURN_IF_ERROR(AddFiles({path}, manifest));
  return manifest;
}

absl::Status CheckUploadedModel(const v1::ModelConfig& model) {
  if (!model.file().empty())
    return Invalid("file: got ", Quote(model.file()),
                   ", expected none: an upload brings its own bytes");
  // An unknown field means that the sender's schema is newer, and ignoring an option would give
  // wrong answers.
  v1::ModelConfig known = model;
  known.DiscardUnknownFields();
  if (known.ByteSizeLong() != model.ByteSizeLong())
    return Invalid("model: has an option that this server does not know");
  std::set<std::string> names;
  return CheckModel(model, names);
}

absl::StatusOr<v1::Manifest> ReadManifest(const std::filesystem::path& path) {
  LANEWISE_ASSIGN_OR_RETURN(const auto file, File::Open(path));
  return ReadManifest(*file);
}

absl::StatusOr<v1::Manifest> ReadManifest(const File& file) {
  LANEWISE_ASSIGN_OR_RETURN(const Json json, ReadJsonFile(file));
  LANEWISE_RETURN_IF_ERROR(CheckMessage(json, *v1::Manifest::descriptor(), ""));
  v1::Manifest manifest;
  const auto parsed = google::protobuf::util::JsonStringToMessage(json.dump(), &manifest);
  if (!parsed.ok()) return Invalid(std::string(parsed.message()));
  std::set<std::string> names;
  for (int i = 0; i < manifest.models_size(); ++i) {
    LANEWISE_RETURN_IF_ERROR(
        InContext(absl::StrCat("models[", i, "]"), CheckModel(manifest.models(i), names)));
  }
  return manifest;
}

absl::StatusOr<bool> IsSecondChoice(const char* key, const std::string& value, const char* first,
                                    const char* second) {
  if (value.empty()) return false;
  LANEWISE_ASSIGN_OR_RETURN(const int choice, InContext(key, ChoiceNamed(value, {first, second})));
  return choice == 1;
}

}  // namespace lanewise
