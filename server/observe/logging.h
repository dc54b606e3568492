// Logs, on standard error. They never hold tensors or tokens, and names in them are quoted.
#pragma once

#include <string>

#include "server/models/store.h"

namespace lanewise {

// `level` is one of spdlog's. What gRPC and Protocol Buffers log joins these logs, at a bounded
// rate.
void SetUpLogging(bool json, const std::string& level);

void LogModel(const char* verb, const std::string& name, const Model& model);
void LogChanges(const Catalog& before, const Catalog& after);

}  // namespace lanewise
