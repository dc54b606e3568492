#include "client/cli/local_models.h"

#include "kernels/base/memory_meter.h"
#include "kernels/base/status_macros.h"
#include "server/models/load/loader.h"
#include "server/models/load/manifest.h"
#include "server/weights/file_watch.h"

namespace lanewise {

absl::Status ForEachModel(
    const std::filesystem::path& manifest, const Engine& engine,
    absl::FunctionRef<absl::Status(const std::string&, const Model&, int64_t)> use) {
  const ScopedFileWatch files;
  LANEWISE_ASSIGN_OR_RETURN(const v1::Manifest parsed, ReadManifestOrModel(manifest));
  TensorFinder finder(manifest.parent_path());
  for (const v1::ModelConfig& config : parsed.models()) {
    int64_t taken = 0;
    const ScopedMemoryMeter meter([&](int64_t bytes) {
      taken += bytes;
      return absl::OkStatus();
    });
    const std::string context = ModelContext(manifest, config);
    LANEWISE_RETURN_IF_ERROR(InContext(context, finder.UseFileOf(config)));
    LANEWISE_ASSIGN_OR_RETURN(const auto model,
                              InContext(context, LoadAnyModel(config, finder, engine)));
    LANEWISE_RETURN_IF_ERROR(use(config.name(), *model, taken));
  }
  return files.Confirm();
}

}  // namespace lanewise
