// The server's models, and the ways that they change.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/models/budget.h"
#include "server/models/catalog.h"
#include "server/models/tensor_finder.h"
#include "server/weights/file.h"

namespace lanewise {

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

  // At start-up. The budget counts these models, but does not refuse them.
  absl::Status Load() { return LoadManifest(/*metered=*/false); }
  // Uploaded models stay, and hide any of the same name in the manifest.
  absl::Status Reload();
  // Adds or replaces a model, and gives it back. `config` can name no path.
  absl::StatusOr<std::shared_ptr<const Model>> Upload(const v1::ModelConfig& config,
                                                      const std::shared_ptr<const File>& file);
  // One from the manifest comes back at the next reload.
  absl::Status Unload(const std::string& name);

 private:
  absl::Status LoadManifest(bool metered);
  absl::StatusOr<std::shared_ptr<const Model>> LoadOne(const v1::ModelConfig& config,
                                                       TensorFinder& finder, bool metered);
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
