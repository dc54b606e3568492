// The server's models, and the ways that they change: loading, reloading, uploading and unloading.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/device/device.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/memory/budget.h"
#include "server/models/load/tensor_finder.h"
#include "server/models/model.h"
#include "server/weights/file.h"

namespace lanewise {

struct Catalog {
  struct Entry {
    std::shared_ptr<const Model> model;
    bool uploaded = false;
  };

  // The transparent comparison finds a string_view without a copy.
  using Entries = std::map<std::string, Entry, std::less<>>;

  bool Has(absl::string_view name) const {
    return entries.contains(name) || built_in.contains(name);
  }
  // For an unknown name, the NOT_FOUND error lists the models that there are.
  absl::StatusOr<std::shared_ptr<const Model>> Find(absl::string_view name) const;

  Entries entries;
  Entries built_in;
};

// They run on `device`, unless it is null.
Catalog::Entries BuiltInModels(Device* device);

// What the models may take at start-up, when no calls need memory yet.
struct RoomAtStart {
  int64_t weights = std::numeric_limits<int64_t>::max();
  // Returns by how many bytes an allocation of this size would overrun the memory. It fits if that
  // is 0 or less.
  std::function<int64_t(int64_t bytes)> lacking = [](int64_t /*bytes*/) { return 0; };
};

// Thread-safe. A change builds a new catalog beside the old one and swaps it in, so it is whole or
// nothing and never holds up a call. A model lives, and counts against the budget, until the last
// call that uses it has ended. The store outlives those calls.
class ModelStore {
 public:
  static constexpr int64_t kMaxUploads = 4096;

  // `manifest` may be empty. `files` are served as well, as if it listed them. Nothing is loaded
  // yet.
  ModelStore(std::filesystem::path manifest, const Engine& engine, int64_t budget_bytes,
             std::vector<std::string> files = {});

  std::shared_ptr<const Catalog> catalog() const;
  const Engine& engine() const { return engine_; }
  Budget& budget() { return budget_; }

  // Loads the models at start-up. The budget counts them but does not limit them. If `room` is too
  // small, the error says how much memory they need.
  absl::Status Load(const RoomAtStart& room = {});
  // Reads the manifest and the files again. Uploaded models stay, and hide any of the same name in
  // the manifest.
  absl::Status Reload();
  // Adds or replaces a model, and returns it. `config` may not name a path.
  absl::StatusOr<std::shared_ptr<const Model>> Upload(const v1::ModelConfig& config,
                                                      const std::shared_ptr<const File>& file);
  // Removes a model. One from the manifest comes back at the next reload.
  absl::Status Unload(const std::string& name);

 private:
  // Approves each large allocation of a load. `lease` belongs to the model that is loading.
  using Meter = std::function<absl::Status(Lease& lease, int64_t bytes)>;
  // Loads one model of the manifest, whose file the finder has open.
  using Loader = absl::FunctionRef<absl::StatusOr<std::shared_ptr<const Model>>(
      const v1::ModelConfig&, TensorFinder&, Catalog& loaded)>;

  absl::StatusOr<Catalog> LoadManifest(Loader load);
  absl::StatusOr<std::shared_ptr<const Model>> LoadOne(const v1::ModelConfig& config,
                                                       TensorFinder& finder,
                                                       const Meter& meter = &Lease::Grow);
  void Publish(Catalog catalog);

  const std::filesystem::path manifest_;
  const std::vector<std::string> files_;
  const Engine engine_;
  Budget budget_;
  std::mutex changing_;  // Held for the whole of a change.
  mutable std::mutex mutex_;
  std::shared_ptr<const Catalog> catalog_;  // Guarded by mutex_.
};

}  // namespace lanewise
