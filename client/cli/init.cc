// `lanewise init`: a manifest for a checkpoint or an ONNX file.
#include <filesystem>
#include <iostream>
#include <set>

#include "client/cli/commands.h"
#include "client/cli/local_models.h"
#include "client/cli/suggest.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/models/load/manifest.h"
#include "server/models/onnx/source.h"
#include "server/weights/file.h"

namespace lanewise {
namespace {

namespace fs = std::filesystem;

// Returns the file's path from `folder`. Links to folders are resolved, since ".." follows them. A
// link to the file is kept, since in a Hugging Face cache it leads to a blob with no extension.
fs::path RelativeTo(const fs::path& folder, const fs::path& file) {
  std::error_code ignored;
  const auto real = [&](const fs::path& path) {
    return fs::weakly_canonical(path.empty() ? "." : path, ignored);
  };
  return (real(file.parent_path()) / file.filename()).lexically_proximate(real(folder));
}

absl::StatusOr<std::vector<Suggestion>> Suggest(const Checkpoint& checkpoint,
                                                const std::string& layers,
                                                std::vector<LeftOut>& left_out) {
  LANEWISE_ASSIGN_OR_RETURN(std::vector<Suggestion> models, SuggestHeads(checkpoint));
  SuggestPredictor(checkpoint, models);
  SuggestCodec(checkpoint, models);
  if (layers.empty()) {
    if (!models.empty()) return models;
    return absl::NotFoundError(checkpoint.path().string() +
                               ": has no heads that are known by name; `lanewise inspect` lists "
                               "its tensors, and --layers REGEX takes its other layers");
  }
  if (checkpoint.is_npy()) models.clear();
  LANEWISE_ASSIGN_OR_RETURN(auto others, InContext("--layers", SuggestLayers(checkpoint, layers)));
  std::set<std::string> names;
  for (const Suggestion& model : models) names.insert(model.name);
  for (Suggestion& other : others.models) {
    while (!names.insert(other.name).second) other.name += "." + other.op;
    models.push_back(std::move(other));
  }
  left_out = std::move(others.left_out);
  return models;
}

Report LeftOutReport(const std::vector<LeftOut>& left_out) {
  Report report = Report::array();
  for (const auto& [tensor, reason] : left_out)
    report.push_back({{"name", tensor.name}, {"reason", reason}});
  return report;
}

// A model has hundreds of vectors, such as its norms' weights, so they share one line.
void PrintLeftOut(const std::vector<LeftOut>& left_out, std::ostream& out) {
  std::vector<std::string> vectors;
  for (const auto& [tensor, reason] : left_out) {
    if (tensor.dtype && tensor.shape.size() < 2) {
      vectors.push_back(tensor.name);
    } else {
      out << Printable(absl::StrCat("Left out ", tensor.Describe(), ": ", reason)) << "\n";
    }
  }
  if (vectors.empty()) return;
  out << "Left out vectors and numbers, such as " << Quote(vectors[0]) << ": " << vectors.size()
      << " in all\n";
}

// The graph is built, so that a file which the server would refuse is refused here.
absl::StatusOr<Suggestion> SuggestGraph(const fs::path& path) {
  Suggestion suggestion = {.op = "graph", .options = Report::object()};
  ThreadPool pool(1);
  LANEWISE_RETURN_IF_ERROR(ForEachModel(
      path, {BestIsa(), pool}, [&](const std::string& name, const Model& model, int64_t /*bytes*/) {
        suggestion.name = name;
        suggestion.note = absl::StrCat("a whole graph, from ", NamesOf(model.description().inputs),
                                       " to ", NamesOf(model.description().outputs));
        return absl::OkStatus();
      }));
  return suggestion;
}

}  // namespace

absl::Status InitCommand(const InitFlags& flags, bool json) {
  fs::path source = flags.file;
  std::vector<Suggestion> suggestions;
  std::vector<LeftOut> left_out;
  if (IsOnnxPath(source) && flags.layers.empty()) {
    LANEWISE_ASSIGN_OR_RETURN(suggestions.emplace_back(), SuggestGraph(source));
  } else {
    LANEWISE_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(source));
    LANEWISE_ASSIGN_OR_RETURN(suggestions, Suggest(checkpoint, flags.layers, left_out));
    source = checkpoint.path();
  }
  const bool printed = flags.output == "-";
  const fs::path output =
      flags.output.empty() ? source.parent_path() / "models.json" : fs::path(flags.output);
  Report models = Report::array();
  Report notes = Report::array();
  for (const Suggestion& each : suggestions) {
    const std::string file =
        RelativeTo(output.parent_path(), each.file.empty() ? source : each.file);
    models.push_back({{"name", each.name}, {"file", file}, {each.op, each.options}});
    notes.push_back({{"name", each.name}, {"op", each.op}, {"note", each.note}});
  }
  const std::string text = JsonText({{"models", models}});
  LANEWISE_RETURN_IF_ERROR(ReadManifest(*File::InMemory(text)).status());

  if (!printed) {
    std::error_code ignored;
    if (!flags.force && fs::is_regular_file(output, ignored)) {
      return absl::AlreadyExistsError(output.string() +
                                      ": exists; give --force to replace it, or another --output");
    }
    LANEWISE_RETURN_IF_ERROR(ReplaceFile(output, {text}));
  }
  if (json && !printed) {
    std::cout << JsonText(
        {{"manifest", output.string()}, {"models", notes}, {"left_out", LeftOutReport(left_out)}});
    return absl::OkStatus();
  }
  for (const Suggestion& each : suggestions)
    (printed ? std::cerr : std::cout) << Printable(each.name + ": " + each.note) << "\n";
  PrintLeftOut(left_out, printed ? std::cerr : std::cout);
  std::cout << (printed ? text
                        : absl::StrFormat("Wrote %1$s. Next: lanewise check %1$s\n",
                                          Printable(output.string())));
  return absl::OkStatus();
}

}  // namespace lanewise
