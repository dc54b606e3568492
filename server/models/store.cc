#include "server/models/store.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "kernels/base/memory_meter.h"
#include "kernels/base/quote.h"
#include "kernels/base/sizes.h"
#include "kernels/base/status_macros.h"
#include "server/memory/budget.h"
#include "server/models/load/loader.h"
#include "server/models/load/manifest.h"
#include "server/weights/file_watch.h"

namespace lanewise {
namespace {

// What the models at start-up have been found to need.
struct ModelSizes {
  // A model that could not be loaded is not `measured`, and `bytes` is a guess from its file.
  void Add(const std::string& name, int64_t bytes, bool measured) {
    weights += bytes;
    exact &= measured;
    if (bytes > largest.first) largest = {bytes, name};
  }

  bool fit() const { return exact && weights <= room; }

  absl::Status Explain() const {
    const auto mb = [](int64_t bytes) { return absl::StrCat(CeilDiv(bytes, 1'000'000), " MB"); };
    // A load may hold a tensor as it is stored and as it is packed.
    const int64_t limit = 2 * weights + (exact ? 0 : largest.first) + 100'000'000;
    return absl::ResourceExhaustedError(absl::StrCat(
        "the models do not fit: their weights need ", exact ? "" : "about ", mb(weights),
        ", of which ", mb(largest.first), " is for ", Quote(largest.second), ", ",
        weights > room ? "and there is room for " + mb(room)
                       : "and loading them needs at least " + mb(lacking) + " more than there is",
        ". Give the server a memory limit of ", mb(limit), " or more, with any --model-memory at ",
        "half of that, or serve fewer models"));
  }

  int64_t room;
  int64_t weights = 0;
  bool exact = true;
  int64_t lacking = 0;  // The largest shortfall of memory during any load.
  std::pair<int64_t, std::string> largest = {};
};

}  // namespace

absl::StatusOr<std::shared_ptr<const Model>> Catalog::Find(absl::string_view name) const {
  const Entries& alike = absl::StartsWith(name, "lanewise.") ? built_in : entries;
  if (const auto found = alike.find(name); found != alike.end()) return found->second.model;
  std::string known;
  for (const auto& [other, entry] : alike) {
    if (known.size() > 512) {
      absl::StrAppend(&known, " and more");
      break;
    }
    absl::StrAppend(&known, known.empty() ? "" : ", ", Quote(other));
  }
  return absl::NotFoundError(absl::StrCat("model: got unknown model ", Quote(name),
                                          "; this server has ", known.empty() ? "none" : known));
}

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
                                                                 const Meter& meter) {
  struct Counted {
    Lease lease;
    std::unique_ptr<Model> model;
  };
  const auto counted = std::make_shared<Counted>(Counted{Lease(budget_)});
  const ScopedMemoryMeter metered([&](int64_t bytes) { return meter(counted->lease, bytes); });
  LANEWISE_RETURN_IF_ERROR(CatchingOutOfMemory([&] {
    LANEWISE_ASSIGN_OR_RETURN(counted->model, LoadAnyModel(config, finder, engine_));
    return absl::OkStatus();
  }));
  counted->lease.Set(counted->model->description().weight_bytes);
  // Keeping an unchanged model lets a reload get by with little spare memory.
  auto old = catalog()->Find(config.name());
  if (old.ok() && (*old)->fingerprint() == counted->model->fingerprint() &&
      (*old)->description().backend == counted->model->description().backend &&
      (*old)->description().properties == counted->model->description().properties) {
    return old;
  }
  return std::shared_ptr<const Model>(counted, counted->model.get());
}

absl::StatusOr<Catalog> ModelStore::LoadManifest(Loader load) {
  const ScopedFileWatch watch;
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
    LANEWISE_ASSIGN_OR_RETURN(auto model, InContext(context, load(config, finder, next)));
    next.entries[config.name()].model = std::move(model);
  }
  LANEWISE_RETURN_IF_ERROR(watch.Confirm());
  return next;
}

// Once the models are known not to fit, the rest are loaded one at a time, only to learn their
// size.
absl::Status ModelStore::Load(const RoomAtStart& room) {
  const std::lock_guard lock(changing_);
  ModelSizes sizes = {.room = room.weights};
  const auto load = [&](const v1::ModelConfig& config, TensorFinder& finder,
                        Catalog& loaded) -> absl::StatusOr<std::shared_ptr<const Model>> {
    int64_t refused = 0;
    const auto meter = [&](Lease& /*lease*/, int64_t bytes) {
      const int64_t lacking = room.lacking(bytes);
      if (lacking <= 0) return absl::OkStatus();
      refused = bytes;
      sizes.lacking = std::max(sizes.lacking, lacking);
      return absl::ResourceExhaustedError("no room");
    };
    auto model = LoadOne(config, finder, meter);
    if (refused > 0) {
      sizes.Add(config.name(), std::max(refused, finder.TakeStoredBytes()), /*measured=*/false);
    } else {
      LANEWISE_RETURN_IF_ERROR(model.status());
      sizes.Add(config.name(), (*model)->description().weight_bytes, /*measured=*/true);
    }
    if (sizes.fit()) return model;
    loaded.entries.clear();
    return nullptr;
  };
  LANEWISE_ASSIGN_OR_RETURN(Catalog next, LoadManifest(load));
  if (!sizes.fit()) return sizes.Explain();
  Publish(std::move(next));
  return absl::OkStatus();
}

absl::Status ModelStore::Reload() {
  if (manifest_.empty() && files_.empty())
    return absl::FailedPreconditionError("the server was started without --models or any FILE");
  const std::lock_guard lock(changing_);
  const auto load = [&](const v1::ModelConfig& config, TensorFinder& finder, Catalog& /*loaded*/) {
    return LoadOne(config, finder);
  };
  LANEWISE_ASSIGN_OR_RETURN(Catalog next, LoadManifest(load));
  Publish(std::move(next));
  return absl::OkStatus();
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
  LANEWISE_ASSIGN_OR_RETURN(auto model, LoadOne(config, finder));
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
