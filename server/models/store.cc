#include "server/models/store.h"

#include <algorithm>

#include "kernels/base/memory_meter.h"
#include "kernels/base/status_macros.h"
#include "server/models/built_in.h"
#include "server/models/loader.h"
#include "server/models/manifest.h"
#include "server/models/out_of_memory.h"

namespace lanewise {

ModelStore::ModelStore(std::filesystem::path manifest, const Engine& engine, int64_t budget_bytes,
                       std::vector<std::string> files)
    : manifest_(std::move(manifest)),
      files_(std::move(files)),
      engine_(engine),
      budget_(budget_bytes, "bytes of weights", "--model-memory"),
      catalog_(std::make_shared<Catalog>(Catalog{.built_in = BuiltInModels(engine.device)})) {}

std::shared_ptr<const Catalog> ModelStore::catalog() const {
  const std::lock_guard lock(mutex_);
  return catalog_;
}

void ModelStore::Publish(Catalog catalog) {
  std::shared_ptr<const Catalog> other = std::make_shared<Catalog>(std::move(catalog));
  const std::lock_guard lock(mutex_);
  catalog_.swap(other);  // The old one is freed after the lock.
}

absl::StatusOr<std::shared_ptr<const Model>> ModelStore::LoadOne(const v1::ModelConfig& config,
                                                                 TensorFinder& finder,
                                                                 bool metered) {
  struct Counted {
    Lease lease;
    std::unique_ptr<Model> model;
  };
  const auto counted = std::make_shared<Counted>(Counted{Lease(budget_)});
  const ScopedMemoryMeter meter(
      [&](int64_t bytes) { return metered ? counted->lease.Grow(bytes) : absl::OkStatus(); });
  LANEWISE_RETURN_IF_ERROR(CatchingOutOfMemory([&] {
    LANEWISE_ASSIGN_OR_RETURN(counted->model, LoadAnyModel(config, finder, engine_));
    return absl::OkStatus();
  }));
  counted->lease.Set(counted->model->description().weight_bytes);
  // Keeping an unchanged model lets a reload get by with little spare memory.
  auto old = catalog()->Find(config.name());
  if (old.ok() && (*old)->fingerprint() == counted->model->fingerprint() &&
      (*old)->description().backend == counted->model->description().backend) {
    return old;
  }
  return std::shared_ptr<const Model>(counted, counted->model.get());
}

absl::Status ModelStore::LoadManifest(bool metered) {
  if (manifest_.empty() && files_.empty()) return absl::OkStatus();
  const std::lock_guard lock(changing_);
  v1::Manifest parsed;
  if (!manifest_.empty()) {
    LANEWISE_ASSIGN_OR_RETURN(parsed, InContext(manifest_.string(), ReadManifest(manifest_)));
  }
  const int listed = parsed.models_size();
  LANEWISE_RETURN_IF_ERROR(AddFiles(files_, parsed));
  Catalog next = *catalog();
  std::erase_if(next.entries, [](const auto& entry) { return !entry.second.uploaded; });
  TensorFinder finder(manifest_.parent_path());
  for (int i = 0; i < parsed.models_size(); ++i) {
    const v1::ModelConfig& config = parsed.models(i);
    if (next.entries.contains(config.name())) continue;
    const std::string context = ModelContext(i < listed ? manifest_ : "", config);
    LANEWISE_RETURN_IF_ERROR(InContext(context, finder.UseFileOf(config)));
    LANEWISE_ASSIGN_OR_RETURN(next.entries[config.name()].model,
                              InContext(context, LoadOne(config, finder, metered)));
  }
  Publish(std::move(next));
  return absl::OkStatus();
}

absl::Status ModelStore::Reload() {
  if (manifest_.empty() && files_.empty())
    return absl::FailedPreconditionError("the server was started without --models or any FILE");
  return LoadManifest(/*metered=*/true);
}

absl::StatusOr<std::shared_ptr<const Model>> ModelStore::Upload(
    const v1::ModelConfig& config, const std::shared_ptr<const File>& file) {
  LANEWISE_RETURN_IF_ERROR(CheckUploadedModel(config));
  const std::lock_guard lock(changing_);
  Catalog next = *catalog();
  next.entries.erase(config.name());
  if (std::count_if(next.entries.begin(), next.entries.end(),
                    [](const auto& entry) { return entry.second.uploaded; }) >= kMaxUploads) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the server has ", kMaxUploads, " uploaded models, which is the limit"));
  }
  TensorFinder finder(OnnxSource{file});
  if (!config.has_graph()) {
    LANEWISE_ASSIGN_OR_RETURN(Checkpoint checkpoint, Checkpoint::Of("the upload", file));
    finder = TensorFinder(std::move(checkpoint));
  }
  LANEWISE_ASSIGN_OR_RETURN(const auto model, LoadOne(config, finder, /*metered=*/true));
  next.entries[config.name()] = {model, /*uploaded=*/true};
  Publish(std::move(next));
  return model;
}

absl::Status ModelStore::Unload(const std::string& name) {
  const std::lock_guard lock(changing_);
  Catalog next = *catalog();
  LANEWISE_RETURN_IF_ERROR(next.Find(name).status());
  if (next.entries.erase(name) == 0)
    return Invalid("model: ", name, " is built in, and cannot be unloaded");
  Publish(std::move(next));
  return absl::OkStatus();
}

}  // namespace lanewise
