#include "kernels/isa/isa.h"

#include <iterator>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

// In the order of the enum.
constexpr const char* kNames[] = {"scalar", "avx2",    "avx512",  "avx512vnni",
                                  "neon",   "neondot", "neoni8mm"};
static_assert(std::size(kNames) == static_cast<int>(Isa::kNeonI8mm) + 1);

}  // namespace

const char* IsaName(Isa isa) { return kNames[static_cast<int>(isa)]; }

std::string SupportedIsaNames() {
  return absl::StrJoin(SupportedIsas(), ", ",
                       [](std::string* out, Isa isa) { out->append(IsaName(isa)); });
}

absl::Status CheckSupported(Isa isa) {
  if (absl::c_linear_search(SupportedIsas(), isa)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("this CPU cannot run ", IsaName(isa), "; it supports ", SupportedIsaNames()));
}

absl::StatusOr<Isa> ChooseIsa(absl::string_view name) {
  if (name == "auto") return BestIsa();
  for (size_t i = 0; i < std::size(kNames); ++i) {
    if (name != kNames[i]) continue;
    const auto isa = static_cast<Isa>(i);
    LANEWISE_RETURN_IF_ERROR(CheckSupported(isa));
    return isa;
  }
  return Invalid("unknown instruction set ", Quote(name), "; this CPU supports ",
                 SupportedIsaNames());
}

}  // namespace lanewise
