// The one path that every call takes, whichever protocol brought it.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/models/call.h"
#include "server/models/catalog.h"
#include "server/models/model.h"
#include "server/schedule/turns.h"

namespace lanewise {

struct Reply {
  std::vector<NamedTensor> outputs;
  int64_t queue_us = 0;
  int64_t compute_us = 0;
};

// Thread-safe. Runs a call on its own thread, helped by the pool. At most one call for each of the
// pool's threads computes at a time; the others wait in order of arrival.
class Runner {
 public:
  Runner(Catalog catalog, const Engine& engine)
      : catalog_(std::move(catalog)), engine_(engine), turns_(engine.pool.threads()) {}

  absl::StatusOr<Reply> Run(const Call& call);

  const Catalog& catalog() const { return catalog_; }
  const Engine& engine() const { return engine_; }

 private:
  const Catalog catalog_;
  const Engine engine_;
  Turns turns_;
};

}  // namespace lanewise
