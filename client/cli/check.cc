// `lanewise check`: loads each model of a manifest as the server would, and adds up the memory.
#include <algorithm>
#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/local_models.h"
#include "client/cli/report.h"
#include "kernels/base/status_macros.h"
#include "kernels/runtime/cgroup.h"

namespace lanewise {

absl::Status CheckCommand(const std::string& manifest, bool json) {
  constexpr int64_t kLeastLimit = 256'000'000;  // The program itself, and room for calls.
  Report models = Report::array();
  int64_t weights = 0;
  int64_t loading = 0;  // At the peak.
  const auto add = [&](const std::string& name, const Model& model, int64_t load_bytes) {
    const ModelDescription& description = model.description();
    loading = std::max(loading, weights + std::max(load_bytes, description.weight_bytes));
    weights += description.weight_bytes;
    models.push_back({{"name", name},
                      {"op", description.op},
                      {"weight_bytes", description.weight_bytes},
                      {"fingerprint", model.fingerprint()},
                      {"properties", description.properties}});
    if (!json) PrintModel(models.back(), std::cout);
    return absl::OkStatus();
  };
  ThreadPool pool(CpuBudget());
  LANEWISE_RETURN_IF_ERROR(ForEachModel(manifest, {BestIsa(), pool}, add));
  // --model-memory is half of the limit by default.
  const int64_t reloading = weights + loading;
  const int64_t limit = std::max(2 * reloading, kLeastLimit);
  if (json) {
    std::cout << JsonText({{"models", models},
                           {"weight_bytes", weights},
                           {"load_bytes", loading},
                           {"reload_bytes", reloading},
                           {"memory_limit_bytes", limit}});
  } else {
    std::cout << absl::StrFormat(
        "The manifest is valid. Its weights take %s, and up to %s while they load.\n"
        "Reloading them all needs %s of --model-memory, which a memory limit of %s gives.\n",
        Megabytes(weights), Megabytes(loading), Megabytes(reloading), Megabytes(limit));
  }
  return absl::OkStatus();
}

}  // namespace lanewise
