// The models that a server holds.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "server/models/model.h"

namespace lanewise {

// Immutable, so thread-safe.
class Catalog {
 public:
  using Models = std::map<std::string, std::shared_ptr<const Model>, std::less<>>;

  explicit Catalog(Models models = {}) : models_(std::move(models)) {}

  // Loads and packs every model, or fails with the manifest, the model and the cause.
  static absl::StatusOr<Catalog> Load(const std::filesystem::path& manifest, const Engine& engine);

  // NOT_FOUND lists the models that there are.
  absl::StatusOr<std::shared_ptr<const Model>> Find(absl::string_view name) const;

  const Models& models() const { return models_; }

 private:
  Models models_;
};

}  // namespace lanewise
