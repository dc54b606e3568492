// `lanewise inspect`: the tensors of a checkpoint, and for an ONNX file its operators too.
#include <algorithm>
#include <deque>
#include <iostream>
#include <map>

#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/report.h"
#include "client/cli/suggest.h"
#include "kernels/base/status_macros.h"
#include "server/models/onnx/read.h"

namespace lanewise {
namespace {

// Prints the tensors as text, or adds them to `report`.
void ListTensors(const std::vector<const StoredTensor*>& tensors, bool json, Report& report) {
  constexpr int kWidestColumn = 80;
  int width = 0;
  for (const StoredTensor* tensor : tensors)
    width = std::max<int>(width, std::min<size_t>(tensor->name.size(), kWidestColumn));
  Report list = Report::array();
  int64_t total = 0;
  for (const StoredTensor* tensor : tensors) {
    // The size of a type that no op reads is not known.
    const int64_t bytes = tensor->bytes();
    total += bytes;
    if (json) {
      list.push_back({{"name", tensor->name},
                      {"dtype", tensor->dtype_name},
                      {"shape", tensor->shape},
                      {"bytes", tensor->dtype ? Report(bytes) : Report()}});
    } else {
      absl::PrintF("%-*s  %-7s %-20s %11s\n", width, Printable(tensor->name), tensor->dtype_name,
                   ShapeString(tensor->shape), tensor->dtype ? Megabytes(bytes) : "unsupported");
    }
  }
  report["tensors"] = list;
  report["bytes"] = total;
  if (!json) std::cout << "Tensors: " << tensors.size() << ", " << Megabytes(total) << "\n";
}

void ListValues(const char* kind, const std::vector<graph::ValueSpec>& values, bool json,
                Report& report) {
  Report& list = report[absl::StrCat(kind, "s")] = Report::array();
  for (const graph::ValueSpec& value : values) {
    Report shape = value.shape ? Report::array() : Report();
    for (const auto& axis : value.shape.value_or(std::vector<graph::ValueSpec::Dimension>()))
      shape.push_back(axis.size < 0 && !axis.name.empty() ? Report(axis.name) : Report(axis.size));
    const char* dtype = value.dtype ? DTypeName(*value.dtype) : "unknown";
    list.push_back({{"name", value.name}, {"dtype", dtype}, {"shape", shape}});
    const std::string axes = shape.dump(-1, ' ', false, Report::error_handler_t::replace);
    if (!json)
      std::cout << Printable(absl::StrCat("The ", kind, " ", value.name, ": ", dtype, " ", axes))
                << "\n";
  }
}

absl::Status InspectOnnx(const std::string& file, bool json, Report& report) {
  LANEWISE_ASSIGN_OR_RETURN(const OnnxSource source, OnnxSource::Open(file));
  LANEWISE_ASSIGN_OR_RETURN(const graph::GraphSpec spec, InContext(file, ReadOnnx(source)));
  // Exporters also write thousands of small constants, which are sizes and axes rather than
  // weights.
  constexpr int64_t kFewestWeights = 17;
  std::deque<StoredTensor> weights;
  std::vector<const StoredTensor*> tensors;
  for (const auto& [name, tensor] : spec.constants) {
    if (tensor.view().elements() >= kFewestWeights)
      tensors.push_back(&weights.emplace_back(
          StoredTensor{name, tensor.dtype, DTypeName(tensor.dtype), tensor.shape}));
  }
  ListTensors(tensors, json, report);
  std::map<std::string, int> counts;
  for (const graph::OperatorSpec& op : spec.operators) ++counts[op.op];
  report["opset"] = spec.opset;
  report["operators"] = counts;
  if (!json) {
    std::cout << Printable(absl::StrCat("Operators, of opset ", spec.opset, ": ",
                                        absl::StrJoin(counts, ", ", absl::PairFormatter(" "))))
              << "\n";
  }
  ListValues("input", spec.inputs, json, report);
  ListValues("output", spec.outputs, json, report);
  return absl::OkStatus();
}

}  // namespace

absl::Status InspectCommand(const std::string& file, bool json) {
  Report report;
  if (IsOnnxPath(file)) {
    LANEWISE_RETURN_IF_ERROR(InspectOnnx(file, json, report));
  } else {
    LANEWISE_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(file));
    ListTensors(InNaturalOrder(checkpoint), json, report);
  }
  if (json) std::cout << JsonText(report);
  return absl::OkStatus();
}

}  // namespace lanewise
