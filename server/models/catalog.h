// The models that a server holds at one moment.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "server/models/model.h"

namespace lanewise {

struct Catalog {
  struct Entry {
    std::shared_ptr<const Model> model;
    bool uploaded = false;
  };

  // NOT_FOUND lists the models that there are.
  absl::StatusOr<std::shared_ptr<const Model>> Find(absl::string_view name) const;

  // The transparent comparison finds a string_view without a copy.
  std::map<std::string, Entry, std::less<>> entries;
};

}  // namespace lanewise
