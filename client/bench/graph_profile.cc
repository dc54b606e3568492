// Where a call of an ONNX file spends its time, by kind of node and by layer.
#include <algorithm>
#include <chrono>
#include <map>
#include <random>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "client/bench/command.h"
#include "client/cli/call_input.h"
#include "client/load/made_inputs.h"
#include "kernels/base/quote.h"
#include "kernels/graph/graph.h"
#include "kernels/graph/profile.h"
#include "server/models/onnx/read.h"

namespace lanewise {
namespace {

constexpr size_t kRowsShown = 15;

// Makes up an input with a batch of one, and `length` for its other free axes. A short list of
// floats holds settings, such as a speed, and so is ones. Integers are zeros, unless their name
// says that they are lengths.
absl::StatusOr<Tensor> MadeUpInput(const graph::ValueSpec& spec, int64_t length) {
  constexpr int64_t kMostBytes = int64_t{256} << 20;
  if (!spec.shape) return Invalid("has no declared shape, so give it with --input");
  const DType dtype = spec.dtype.value();
  const bool integers = dtype == DType::kI64 || dtype == DType::kI32;
  Shape shape;
  for (const auto& axis : *spec.shape) {
    const bool batch = shape.empty() && (spec.shape->size() > 1 || integers);
    shape.push_back(axis.size >= 0 ? axis.size : batch ? 1 : length);
  }
  LANEWISE_ASSIGN_OR_RETURN(const int64_t bytes, ByteSize(dtype, shape));
  if (bytes > kMostBytes)
    return Invalid("would have the shape ", ShapeString(shape), ", which is over 256 MiB");
  std::mt19937_64 random(0);
  Tensor tensor = RandomTensor(dtype, shape, random);
  if (shape.size() > 1) return tensor;
  if (dtype == DType::kF32 && tensor.view().elements() <= 4)
    std::ranges::fill(tensor.mutable_values<float>(), 1.0F);
  if (dtype == DType::kI64 && absl::StrContains(spec.name, "len"))
    std::ranges::fill(tensor.mutable_values<int64_t>(), length);
  return tensor;
}

// Reads or makes up each input, in the graph's order.
absl::StatusOr<std::vector<Tensor>> InputsForBench(const graph::Graph& graph,
                                                   const BenchFlags& flags, Report& report) {
  std::map<std::string, std::string> files;
  for (const std::string& argument : flags.inputs) {
    const Assignment given =
        SplitAssignment(argument, graph.inputs().empty() ? "" : graph.inputs()[0].name);
    if (std::ranges::count(graph.inputs(), given.name, &graph::ValueSpec::name) == 0)
      return Invalid("--input: the file has no input called ", Quote(given.name));
    if (!files.emplace(given.name, given.value).second)
      return Invalid("--input: ", given.name, " is given twice");
  }
  std::vector<Tensor> tensors;
  Report& listed = report["inputs"] = Report::array();
  for (const graph::ValueSpec& spec : graph.inputs()) {
    const bool made_up = !files.contains(spec.name);
    LANEWISE_ASSIGN_OR_RETURN(
        tensors.emplace_back(),
        InContext(QuoteIfOdd(spec.name),
                  made_up ? MadeUpInput(spec, flags.length) : ReadNpyNarrowed(files[spec.name])));
    listed.push_back({{"name", spec.name}, {"shape", tensors.back().shape}, {"made_up", made_up}});
  }
  return tensors;
}

// Adds "kinds" and "layers" to the report, each with the slowest first. Times are for one call.
void ReportShares(const graph::Graph& graph, const graph::Profile& profile, int64_t calls,
                  const std::string& only, Report& report) {
  const auto us_of = [&](absl::string_view label) {
    return profile.SecondsOf(label) * 1e6 / static_cast<double>(calls);
  };
  std::map<std::string, std::pair<int, double>> by_kind = {
      {"(between nodes)", {0, us_of(graph::Profile::kBetweenNodes)}}};
  std::vector<Report> layers;
  for (const graph::Instruction& instruction : graph.instructions()) {
    ++by_kind[instruction.kind].first;
    by_kind[instruction.kind].second += us_of(instruction.label);
    if (!absl::StrContains(instruction.name, only)) continue;
    layers.push_back({{"name", instruction.name},
                      {"kind", instruction.kind},
                      {"summary", instruction.op.summary},
                      {"us", us_of(instruction.label)}});
  }
  std::vector<Report> kinds;
  kinds.reserve(by_kind.size());
  for (const auto& [kind, total] : by_kind)
    kinds.push_back({{"kind", kind}, {"nodes", total.first}, {"us", total.second}});
  for (std::vector<Report>* rows : {&kinds, &layers})
    std::ranges::stable_sort(*rows,
                             [](const Report& a, const Report& b) { return a["us"] > b["us"]; });
  report["kinds"] = kinds;
  report["layers"] = layers;
}

void PrintShares(const Report& report) {
  const auto text = [](const Report& value) { return Printable(value.get<std::string>()); };
  for (const char* side : {"inputs", "outputs"}) {
    for (const Report& tensor : report[side]) {
      absl::PrintF("%-7s %s %s%s\n", absl::StripSuffix(side, "s"), text(tensor["name"]),
                   tensor["shape"].dump(), tensor.value("made_up", false) ? ", made up" : "");
    }
  }
  const double whole = report["us"];
  absl::PrintF("A call takes %.2f ms with --threads %d.\n", whole / 1e3,
               report["threads"].get<int>());
  for (const bool by_kind : {true, false}) {
    const Report& rows = report[by_kind ? "kinds" : "layers"];
    absl::PrintF("\n%9s %6s  %-22s %s\n", "ms", "share", "kind", by_kind ? "nodes" : "layer");
    double rest = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      const Report& row = rows[i];
      const double us = row["us"];
      if (i >= kRowsShown) {
        rest += us;
        continue;
      }
      std::string what = by_kind ? row["nodes"].dump() : text(row["name"]);
      if (!by_kind && !text(row["summary"]).empty()) what += " (" + text(row["summary"]) + ")";
      absl::PrintF("%9.2f %5.1f%%  %-22s %s\n", us / 1e3, 100 * us / whole, text(row["kind"]),
                   what);
    }
    if (rows.size() > kRowsShown)
      absl::PrintF("%9.2f %5.1f%%  %d more\n", rest / 1e3, 100 * rest / whole,
                   rows.size() - kRowsShown);
  }
}

absl::Status ProfileGraph(const OnnxSource& source, const BenchFlags& flags, Isa isa,
                          Report& report) {
  LANEWISE_ASSIGN_OR_RETURN(graph::GraphSpec spec, ReadOnnx(source));
  LANEWISE_ASSIGN_OR_RETURN(const graph::Graph graph, graph::Graph::Build(std::move(spec), isa));
  LANEWISE_ASSIGN_OR_RETURN(const std::vector<Tensor> tensors,
                            InputsForBench(graph, flags, report));
  std::vector<TensorView> inputs;
  inputs.reserve(tensors.size());
  for (const Tensor& tensor : tensors) inputs.push_back(tensor.view());
  ThreadPool pool(flags.threads);
  // The first call also warms the memory, and is not timed.
  LANEWISE_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, graph.Run(inputs, 0, pool));
  for (size_t i = 0; i < outputs.size(); ++i)
    report["outputs"].push_back({{"name", graph.outputs()[i].name}, {"shape", outputs[i].shape}});

  graph::Profile profile;
  const auto start = std::chrono::steady_clock::now();
  std::chrono::duration<double> taken{};
  int64_t calls = 0;
  for (; calls == 0 || taken.count() < flags.seconds; ++calls) {
    LANEWISE_RETURN_IF_ERROR(graph.Run(inputs, 0, pool).status());
    taken = std::chrono::steady_clock::now() - start;
  }
  report["threads"] = flags.threads;
  report["us"] = taken.count() * 1e6 / static_cast<double>(calls);
  ReportShares(graph, profile, calls, flags.only, report);
  return absl::OkStatus();
}

}  // namespace

absl::Status BenchGraph(const BenchFlags& flags, Isa isa, bool json, Report& report) {
  LANEWISE_ASSIGN_OR_RETURN(const OnnxSource source, OnnxSource::Open(flags.manifest));
  LANEWISE_RETURN_IF_ERROR(InContext(flags.manifest, ProfileGraph(source, flags, isa, report)));
  if (!json) PrintShares(report);
  return absl::OkStatus();
}

}  // namespace lanewise
