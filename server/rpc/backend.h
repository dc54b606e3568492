// What every handler works with.
#pragma once

#include <atomic>

#include "server/models/store.h"
#include "server/observe/metrics.h"
#include "server/rpc/connections/connections.h"
#include "server/rpc/connections/tokens.h"
#include "server/schedule/scheduler.h"

namespace lanewise {

struct Backend {
  ModelStore& store;
  Scheduler& scheduler;
  Tokens& tokens;
  Metrics& metrics;
  std::atomic<bool> ready = true;  // False once the server is stopping.
  Connections connections = {};
  // Each blocking RPC holds one of gRPC's threads. Up to 1,024 of them may be health watches.
  Budget blocking_rpcs{1200, "health, listing, reflection and admin RPCs", "fixed"};
};

}  // namespace lanewise
