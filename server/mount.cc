#include "server/mount.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <random>
#include <vector>

#include "kernels/base/status_macros.h"
#include "server/weights/npy.h"
#include "spdlog/spdlog.h"

namespace lanewise {
namespace {

namespace fs = std::filesystem;

constexpr char kDemoName[] = "demo-random-heads";
constexpr int64_t kDemoHeads = 4, kDemoRows = 512, kDemoColumns = 256;

// Linux before 5.8 cannot tell, and always says no.
bool IsMountPoint(const fs::path& folder) {
  struct statx info = {};
  return statx(AT_FDCWD, folder.c_str(), 0, 0, &info) == 0 &&
         (info.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

std::string DemoWeightsAsNpy() {
  // The standard fixes this engine's output, but not that of its distributions.
  std::mt19937 random;
  std::vector<float> values(kDemoHeads * kDemoRows * kDemoColumns);
  for (float& value : values) value = static_cast<float>(random() >> 16) / 32768 - 1;
  const auto tensor = TensorView::Of<float>(values, {kDemoHeads, kDemoRows, kDemoColumns});
  return absl::StrCat(FormatNpyHeader(tensor.dtype, tensor.shape), tensor.bytes);
}

}  // namespace

absl::StatusOr<fs::path> ManifestInMount(const fs::path& folder) {
  std::error_code error;
  fs::path manifest = folder / "models.json";
  // Loading explains any other trouble, such as a folder that cannot be entered.
  if (fs::symlink_status(manifest, error).type() != fs::file_type::not_found) return manifest;
  if (fs::exists(folder, error) && !fs::is_directory(folder, error)) {
    return Invalid(folder.string(), " is a file; mount the folder that holds models.json");
  }
  if (!fs::is_empty(folder, error) && error != std::errc::no_such_file_or_directory) {
    return absl::NotFoundError(absl::StrCat(
        folder.string(), " has no models.json; write one with `lanewise init CHECKPOINT`, or name",
        " another manifest with --models"));
  }
  if (!IsMountPoint(folder)) return fs::path();
  return absl::NotFoundError(
      absl::StrCat("the folder that is mounted at ", folder.string(),
                   " is empty, and should hold models.json; is the mount's source path right?"));
}

absl::Status AddDemoModel(const fs::path& folder, ModelStore& store) {
  v1::ModelConfig config;
  config.set_name(kDemoName);
  config.mutable_heads();
  LANEWISE_RETURN_IF_ERROR(store.Upload(config, File::InMemory(DemoWeightsAsNpy())).status());
  spdlog::warn(
      "nothing is mounted at {0}, so this serves only \"{1}\", whose weights are random. To serve "
      "your own, mount a folder that holds models.json: docker run -v ./models:{0} ...",
      folder.string(), kDemoName);
  return absl::OkStatus();
}

}  // namespace lanewise
