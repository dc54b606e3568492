#include "kernels/base/limits.h"

#include "absl/strings/str_cat.h"
#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

absl::Status CheckOne(const char* what, int64_t needed, int64_t limit) {
  if (needed <= limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the call needs ", needed, " ", what,
                                                   ", the limit is ", limit,
                                                   "; split it into smaller calls"));
}

}  // namespace

absl::Status Limits::Check(const Cost& cost) const {
  LANEWISE_RETURN_IF_ERROR(CheckOne("bytes of output", cost.output_bytes, output_bytes));
  LANEWISE_RETURN_IF_ERROR(CheckOne("bytes of scratch", cost.scratch_bytes, scratch_bytes));
  LANEWISE_RETURN_IF_ERROR(CheckOne("multiply-adds", cost.multiply_adds, multiply_adds));
  return supervisor == nullptr ? absl::OkStatus() : supervisor->Admit(cost);
}

}  // namespace lanewise
