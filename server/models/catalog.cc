#include "server/models/catalog.h"

#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/models/dense_model.h"
#include "server/models/depthwise_model.h"
#include "server/models/heads_model.h"
#include "server/models/manifest.h"
#include "server/models/sparse_model.h"
#include "server/models/tensor_finder.h"

namespace lanewise {
namespace {

absl::StatusOr<std::unique_ptr<Model>> LoadAnyModel(const v1::ModelConfig& config,
                                                    TensorFinder& finder, const Engine& engine) {
  LANEWISE_RETURN_IF_ERROR(finder.UseFile(config.file()));
  switch (config.op_case()) {
    case v1::ModelConfig::kHeads:
      return LoadModel(config.heads(), finder, engine);
    case v1::ModelConfig::kDense:
      return LoadModel(config.dense(), finder, engine);
    case v1::ModelConfig::kDepthwise:
      return LoadModel(config.depthwise(), finder, engine);
    case v1::ModelConfig::kSparse:
      return LoadModel(config.sparse(), finder, engine);
    case v1::ModelConfig::OP_NOT_SET:
      break;
  }
  return Invalid("has no op");
}

}  // namespace

absl::StatusOr<Catalog> Catalog::Load(const std::filesystem::path& manifest, const Engine& engine) {
  LANEWISE_ASSIGN_OR_RETURN(const v1::Manifest parsed,
                            InContext(manifest.string(), ReadManifest(manifest)));
  TensorFinder finder(manifest.parent_path());
  Models models;
  for (const v1::ModelConfig& config : parsed.models()) {
    const std::string context = absl::StrCat(manifest.string(), ": model ", Quote(config.name()));
    LANEWISE_ASSIGN_OR_RETURN(models[config.name()],
                              InContext(context, LoadAnyModel(config, finder, engine)));
  }
  return Catalog(std::move(models));
}

absl::StatusOr<std::shared_ptr<const Model>> Catalog::Find(absl::string_view name) const {
  if (const auto found = models_.find(name); found != models_.end()) return found->second;
  std::string known;
  for (const auto& [other, model] : models_) {
    if (known.size() > 512) {
      absl::StrAppend(&known, " and more");
      break;
    }
    absl::StrAppend(&known, known.empty() ? "" : ", ", Quote(other));
  }
  return absl::NotFoundError(absl::StrCat("model: got unknown model ", Quote(name),
                                          "; this server has ", known.empty() ? "none" : known));
}

}  // namespace lanewise
