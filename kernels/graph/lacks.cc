// Writes the error message for a file that needs what Lanewise lacks.
#include "absl/strings/match.h"
#include "kernels/base/quote.h"
#include "kernels/graph/build.h"

namespace lanewise::graph {

void Lacks::AddOperator(const std::string& op, const std::string& detail) {
  ++counts_[absl::StrCat(QuoteIfOdd(op), detail.empty() ? "" : " with ", detail)];
  // The names of the quantised operators of ONNX and of ONNX Runtime contain one of these.
  for (const char* mark :
       {"Quantize", "Dequantize", "QLinear", "Integer", "NBits", "Bnb4", "QGemm"})
    quantised_ = quantised_ || absl::StrContains(op, mark);
}

absl::Status Lacks::Refusal() const {
  // A status must fit in gRPC's metadata.
  constexpr size_t kMostBytes = 4000;
  std::string list;
  size_t listed = 0;
  for (const auto& [lack, count] : counts_) {
    if (list.size() > kMostBytes) break;
    absl::StrAppend(&list, listed++ == 0 ? "" : "; ", lack,
                    count > 1 ? absl::StrCat(" (", count, " times)") : "");
  }
  if (listed < counts_.size()) absl::StrAppend(&list, "; and ", counts_.size() - listed, " more");
  return absl::UnimplementedError(
      absl::StrCat(quantised_ ? "is quantised, so use the model's f32 file instead; this one " : "",
                   "needs what Lanewise lacks: ", list));
}

}  // namespace lanewise::graph
