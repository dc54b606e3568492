#include "client/cli/report.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "kernels/base/floats.h"
#include "proto/wire.h"
#include "server/models/model.h"

namespace lanewise {
namespace {

bool HasNumbers(DType dtype) {
  return WidensToF32(dtype) || dtype == DType::kF64 || dtype == DType::kU8 ||
         dtype == DType::kI32 || dtype == DType::kI64;
}

// With enough digits to tell any two values apart.
std::string FormatElement(const Tensor& tensor, int64_t index) {
  if (tensor.dtype == DType::kU8) return absl::StrCat(int{tensor.values<uint8_t>()[index]});
  if (tensor.dtype == DType::kF64) return absl::StrFormat("%.17g", tensor.values<double>()[index]);
  if (!WidensToF32(tensor.dtype)) return absl::StrCat(IntegerAt(tensor.view(), index));
  float value = 0;
  WidenToF32(tensor.dtype, &tensor.bytes[index * DTypeSize(tensor.dtype)], 1, &value);
  return absl::StrFormat("%.9g", value);
}

Report SpecsReport(const google::protobuf::RepeatedPtrField<v1::TensorInfo>& specs) {
  Report report = Report::array();
  for (const v1::TensorInfo& spec : specs) {
    const absl::StatusOr<DType> dtype = FromWire(spec.dtype());
    report.push_back({{"name", spec.name()},
                      {"dtype", dtype.ok() ? DTypeName(*dtype) : "unknown"},
                      {"shape", spec.shape()},
                      {"is_optional", spec.is_optional()}});
  }
  return report;
}

}  // namespace

void PrintTensor(const NamedTensor& named, std::ostream& out) {
  constexpr int64_t kMostValues = 1024;
  const Tensor& tensor = named.tensor;
  out << Printable(named.name) << ": " << DTypeName(tensor.dtype) << " "
      << ShapeString(tensor.shape) << "\n";
  const int64_t count = tensor.view().elements();
  const bool printable = HasNumbers(tensor.dtype) && named.name != "state";
  const int64_t shown = printable ? std::min(count, kMostValues) : 0;
  const int64_t line = tensor.shape.empty() ? 1 : tensor.shape.back();
  for (int64_t i = 0; i < shown; ++i) {
    out << (i % line == 0 ? "  " : " ") << FormatElement(tensor, i);
    if ((i + 1) % line == 0 || i + 1 == shown) out << "\n";
  }
  if (shown < count) out << "  ... " << count - shown << " more; --output saves them all\n";
}

Report TensorReport(const Tensor& tensor, bool values) {
  Report report = {{"dtype", DTypeName(tensor.dtype)}, {"shape", tensor.shape}};
  if (!values || !HasNumbers(tensor.dtype)) return report;
  Report& list = report["values"] = Report::array();
  for (int64_t i = 0, count = tensor.view().elements(); i < count; ++i) {
    const std::string text = FormatElement(tensor, i);
    const Report number = Report::parse(text, nullptr, /*allow_exceptions=*/false);
    list.push_back(number.is_discarded() ? Report(text) : number);
  }
  return report;
}

Report ModelReport(const v1::ModelInfo& model) {
  return {{"name", model.name()},
          {"op", model.op()},
          {"weight_bytes", model.weight_bytes()},
          {"fingerprint", model.fingerprint()},
          {"properties", std::map<std::string, std::string>(model.properties().begin(),
                                                            model.properties().end())},
          {"backend", model.backend()},
          {"uploaded", model.uploaded()},
          {"inputs", SpecsReport(model.inputs())},
          {"outputs", SpecsReport(model.outputs())},
          {"parameters", model.parameters()}};
}

void PrintModel(const Report& model, std::ostream& out) {
  const auto text = [&](const char* key) { return model[key].get<std::string>(); };
  std::string line = absl::StrFormat("%-20s %-11s %-6s %10s  %s ", text("name"), text("op"),
                                     model.value("backend", ""), Megabytes(model["weight_bytes"]),
                                     text("fingerprint"));
  for (const auto& [key, value] : model["properties"].items()) {
    absl::StrAppend(&line, " ", key, "=",
                    IsLongProperty(key) ? "(see --json)" : value.get<std::string>());
  }
  out << Printable(line) << (model.value("uploaded", false) ? "  (uploaded)\n" : "\n");
}

}  // namespace lanewise
