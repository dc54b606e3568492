#include "server/models/onnx/source.h"

#include "absl/strings/match.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

namespace fs = std::filesystem;

bool StaysInside(const fs::path& relative) {
  return !relative.empty() && relative.is_relative() &&
         *relative.lexically_normal().begin() != "..";
}

}  // namespace

absl::StatusOr<OnnxSource> OnnxSource::Open(const fs::path& path) {
  LANEWISE_ASSIGN_OR_RETURN(auto file, InContext(path.string(), File::Open(path)));
  return OnnxSource{std::move(file), path};
}

absl::StatusOr<std::shared_ptr<const File>> OnnxSource::OpenBeside(
    const std::string& location) const {
  if (!path)
    return Invalid("is in the file ", Quote(location), ", but an upload must hold all its tensors");
  const auto real = [](const fs::path& given) {
    std::error_code ignored;
    return fs::weakly_canonical(fs::absolute(given, ignored), ignored);
  };
  const fs::path folder = real(fs::absolute(*path).parent_path());
  const fs::path target = real(folder / location);
  // In a Hugging Face cache, the model and its data are both links into one folder of blobs.
  const bool inside = StaysInside(target.lexically_relative(folder)) ||
                      target.parent_path() == real(*path).parent_path();
  if (absl::StrContains(location, '\0') || !StaysInside(location) || !inside)
    return Invalid("is in the file ", Quote(location), ", which is outside the model's folder");
  LANEWISE_ASSIGN_OR_RETURN(auto data, InContext(Quote(location), File::Open(target)));
  LANEWISE_RETURN_IF_ERROR(InContext(Quote(location), data->CheckNotPlaceholder()));
  return data;
}

bool IsOnnxPath(const fs::path& path) {
  return absl::EqualsIgnoreCase(path.extension().string(), ".onnx");
}

}  // namespace lanewise
