// `lanewise init`: a manifest for a checkpoint or an ONNX file.
#include <filesystem>
#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/local_models.h"
#include "client/cli/suggest.h"
#include "kernels/base/status_macros.h"
#include "server/models/manifest.h"
#include "server/models/onnx/source.h"
#include "server/weights/replace_file.h"

namespace lanewise {
namespace {

namespace fs = std::filesystem;

// Folders' links are followed, as ".." will follow them. The file's own is kept: in a Hugging Face
// snapshot it leads to a blob with no extension and no neighbours.
fs::path RelativeTo(const fs::path& folder, const fs::path& file) {
  std::error_code ignored;
  const auto real = [&](const fs::path& path) {
    return fs::weakly_canonical(path.empty() ? "." : path, ignored);
  };
  return (real(file.parent_path()) / file.filename()).lexically_proximate(real(folder));
}

absl::StatusOr<std::vector<Suggestion>> Suggest(const Checkpoint& checkpoint,
                                                const std::string& layers) {
  std::vector<Suggestion> models = SuggestHeads(checkpoint);
  SuggestPredictor(checkpoint, models);
  if (layers.empty()) {
    if (!models.empty()) return models;
    return absl::NotFoundError(checkpoint.path().string() +
                               ": has no heads that are known by name; `lanewise inspect` lists "
                               "its tensors, and --layers REGEX takes its other layers");
  }
  if (checkpoint.is_npy()) models.clear();
  LANEWISE_ASSIGN_OR_RETURN(auto others, InContext("--layers", SuggestLayers(checkpoint, layers)));
  const size_t heads = models.size();
  for (Suggestion& other : others) {
    for (size_t i = 0; i < heads; ++i) {
      if (models[i].name == other.name) other.name += "." + other.op;
    }
    models.push_back(std::move(other));
  }
  return models;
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
  if (IsOnnxPath(source) && flags.layers.empty()) {
    LANEWISE_ASSIGN_OR_RETURN(suggestions.emplace_back(), SuggestGraph(source));
  } else {
    LANEWISE_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(source));
    LANEWISE_ASSIGN_OR_RETURN(suggestions, Suggest(checkpoint, flags.layers));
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
    std::cout << JsonText({{"manifest", output.string()}, {"models", notes}});
    return absl::OkStatus();
  }
  for (const Suggestion& each : suggestions)
    (printed ? std::cerr : std::cout) << Printable(each.name + ": " + each.note) << "\n";
  std::cout << (printed ? text
                        : absl::StrFormat("Wrote %1$s. Next: lanewise check %1$s\n",
                                          Printable(output.string())));
  return absl::OkStatus();
}

}  // namespace lanewise
