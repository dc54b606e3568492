#include "client/cli/print.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "kernels/base/floats.h"

namespace lanewise {
namespace {

std::string FormatElement(const Tensor& tensor, int64_t index) {
  if (tensor.dtype == DType::kI32) return absl::StrCat(tensor.values<int32_t>()[index]);
  if (tensor.dtype == DType::kU8) return absl::StrCat(int{tensor.values<uint8_t>()[index]});
  float value = 0;
  WidenToF32(tensor.dtype, &tensor.bytes[index * DTypeSize(tensor.dtype)], 1, &value);
  return absl::StrFormat("%.9g", value);  // Enough digits to tell any two floats apart.
}

}  // namespace

void PrintTensor(const NamedTensor& named, std::ostream& out) {
  constexpr int64_t kMostValues = 1024;
  const Tensor& tensor = named.tensor;
  out << named.name << ": " << DTypeName(tensor.dtype) << " " << ShapeString(tensor.shape) << "\n";
  const int64_t count = tensor.view().elements();
  const bool printable = tensor.dtype == DType::kI32 ||
                         (tensor.dtype == DType::kU8 && named.name != "state") ||
                         WidensToF32(tensor.dtype);
  const int64_t shown = printable ? std::min(count, kMostValues) : 0;
  const int64_t line = tensor.shape.empty() ? 1 : tensor.shape.back();
  for (int64_t i = 0; i < shown; ++i) {
    out << (i % line == 0 ? "  " : " ") << FormatElement(tensor, i);
    if ((i + 1) % line == 0 || i + 1 == shown) out << "\n";
  }
  if (shown < count) out << "  ... " << count - shown << " more; --output saves them all\n";
}

void PrintModels(const v1::ListModelsResponse& listing, std::ostream& out) {
  out << absl::StrFormat("lanewise-server %s (isa %s, threads %d)\n", listing.version(),
                         listing.isa(), listing.threads());
  for (const v1::ModelInfo& model : listing.models()) {
    const std::map<std::string, std::string> sorted(model.properties().begin(),
                                                    model.properties().end());
    out << absl::StrFormat("%-20s %-10s %9.1f MB  %s  %s%s\n", model.name(), model.op(),
                           static_cast<double>(model.weight_bytes()) / 1e6, model.fingerprint(),
                           absl::StrJoin(sorted, " ", absl::PairFormatter("=")),
                           model.uploaded() ? "  (uploaded)" : "");
  }
}

}  // namespace lanewise
