#include "client/cli/uploads.h"

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_replace.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/models/chain/model.h"
#include "server/models/codec/model.h"
#include "server/models/layers/sparse_model.h"
#include "server/models/load/manifest.h"
#include "server/models/load/references.h"
#include "server/models/load/tensor_finder.h"
#include "server/models/onnx/read.h"
#include "server/models/predictor/model.h"
#include "server/weights/file_watch.h"
#include "server/weights/safetensors.h"

namespace lanewise {
namespace {

using google::protobuf::Message;
using Tensors = std::map<std::string, StoredTensor>;  // By their names in the upload.

// In the upload, a tensor is called after its place in the options. A pattern keeps its stars.
void Rename(Message& options) {
  for (const Reference& reference : ReferencesIn(options)) {
    std::string name = reference.path;
    for (const char c : reference.Get()) name += c == '*' ? ".*" : "";
    reference.Set(name);
  }
}

// Adds the tensors that `original` names, under the names that stand in their places in `renamed`.
absl::Status Collect(const std::string& prefix, Message& original, Message& renamed,
                     TensorFinder& finder, Tensors& tensors) {
  const std::vector<Reference> from = ReferencesIn(original);
  const std::vector<Reference> to = ReferencesIn(renamed);
  for (size_t i = 0; i < from.size(); ++i) {
    const std::string key = prefix + from[i].path;
    LANEWISE_ASSIGN_OR_RETURN(
        std::vector<StoredTensor> found,
        from[i].is_main ? finder.FindWeight(key, from[i].Get()) : finder.Find(key, from[i].Get()));
    for (StoredTensor& tensor : found) {
      tensor.name = absl::StrReplaceAll(to[i].Get(), {{"*", absl::StrCat(tensor.number)}});
      tensors[tensor.name] = tensor;
    }
  }
  return absl::OkStatus();
}

absl::Status CollectSteps(const v1::ChainConfig& original, const v1::ChainConfig& renamed,
                          TensorFinder& finder, Tensors& tensors) {
  LANEWISE_ASSIGN_OR_RETURN(std::vector<FlatStep> from, ExpandRepeats(original));
  LANEWISE_ASSIGN_OR_RETURN(std::vector<FlatStep> to, ExpandRepeats(renamed));
  for (size_t i = 0; i < from.size(); ++i) {
    LANEWISE_RETURN_IF_ERROR(
        InContext(from[i].label, Collect("", from[i].config, to[i].config, finder, tensors)));
  }
  return absl::OkStatus();
}

template <typename List>
absl::Status NameSciPySteps(TensorFinder& finder, List& list) {
  for (v1::ChainStep& step : *list.mutable_steps()) {
    if (step.has_sparse()) LANEWISE_RETURN_IF_ERROR(NameSciPyParts(finder, *step.mutable_sparse()));
    if (step.has_repeat()) LANEWISE_RETURN_IF_ERROR(NameSciPySteps(finder, *step.mutable_repeat()));
  }
  return absl::OkStatus();
}

// A predictor or a codec finds its tensors by their names in the checkpoint, so they keep them.
template <typename Config>
absl::Status CollectKnown(Config& config, TensorFinder& finder, Tensors& tensors) {
  finder.TakeFound();  // Forgets the tensors of the models before this one.
  LANEWISE_RETURN_IF_ERROR(MakeSelfContained(config, finder));
  for (const auto& [key, found] : finder.TakeFound()) tensors[found[0].name] = found[0];
  return absl::OkStatus();
}

absl::StatusOr<Upload> Gather(v1::ModelConfig config, TensorFinder& finder) {
  LANEWISE_RETURN_IF_ERROR(finder.UseFileOf(config));
  config.clear_file();
  if (config.has_graph()) {
    LANEWISE_ASSIGN_OR_RETURN(const OnnxSource source, InContext("graph", finder.onnx()));
    LANEWISE_ASSIGN_OR_RETURN(std::string bytes,
                              InContext(source.label(), SelfContainedOnnx(source)));
    return Upload{std::move(config), File::InMemory(std::move(bytes))};
  }
  if (config.has_sparse())
    LANEWISE_RETURN_IF_ERROR(NameSciPyParts(finder, *config.mutable_sparse()));
  if (config.has_chain()) LANEWISE_RETURN_IF_ERROR(NameSciPySteps(finder, *config.mutable_chain()));
  v1::ModelConfig renamed = config;
  Rename(OptionsOf(renamed));
  Tensors found;
  const std::string op(v1::ModelConfig::descriptor()->FindFieldByNumber(config.op_case())->name());
  if (config.has_chain()) {
    LANEWISE_RETURN_IF_ERROR(
        InContext(op, CollectSteps(config.chain(), renamed.chain(), finder, found)));
  } else if (config.has_predictor()) {
    LANEWISE_RETURN_IF_ERROR(CollectKnown(*renamed.mutable_predictor(), finder, found));
  } else if (config.has_codec()) {
    LANEWISE_RETURN_IF_ERROR(CollectKnown(*renamed.mutable_codec(), finder, found));
  } else {
    LANEWISE_RETURN_IF_ERROR(
        Collect(op + ".", OptionsOf(config), OptionsOf(renamed), finder, found));
  }
  std::vector<StoredTensor> tensors;
  for (auto& [name, tensor] : found) tensors.push_back(std::move(tensor));
  LANEWISE_ASSIGN_OR_RETURN(auto file, SafetensorsOf(std::move(tensors)));
  return Upload{std::move(renamed), std::move(file)};
}

}  // namespace

absl::StatusOr<std::vector<Upload>> UploadsFrom(const std::filesystem::path& manifest,
                                                const std::vector<std::string>& names) {
  // Each later read checks that its file is still as it was.
  const ScopedFileWatch files;
  LANEWISE_ASSIGN_OR_RETURN(const v1::Manifest parsed, ReadManifestOrModel(manifest));
  for (const std::string& name : names) {
    if (absl::c_none_of(parsed.models(), [&](const auto& model) { return model.name() == name; }))
      return absl::NotFoundError(manifest.string() + ": has no model " + Quote(name));
  }
  if (parsed.models().empty()) return Invalid(manifest.string(), ": has no models");
  TensorFinder finder(manifest.parent_path());
  std::vector<Upload> uploads;
  for (const v1::ModelConfig& config : parsed.models()) {
    if (!names.empty() && !absl::c_linear_search(names, config.name())) continue;
    LANEWISE_ASSIGN_OR_RETURN(uploads.emplace_back(),
                              InContext(ModelContext(manifest, config), Gather(config, finder)));
  }
  LANEWISE_RETURN_IF_ERROR(files.Confirm());
  return uploads;
}

}  // namespace lanewise
