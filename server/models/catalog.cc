#include "server/models/catalog.h"

#include "absl/strings/str_cat.h"
#include "kernels/base/quote.h"

namespace lanewise {

absl::StatusOr<std::shared_ptr<const Model>> Catalog::Find(absl::string_view name) const {
  if (const auto found = entries.find(name); found != entries.end()) return found->second.model;
  std::string known;
  for (const auto& [other, entry] : entries) {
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
