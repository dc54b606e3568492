// The instruction sets that kernels are compiled for, and which of them this CPU can run.
// dispatch.h finds an op's kernels for one.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace lanewise {

// Within an architecture, each set needs everything that the one before it needs.
enum class Isa : uint8_t { kScalar, kAvx2, kAvx512, kAvx512Vnni, kNeon, kNeonDot, kNeonI8mm };

const char* IsaName(Isa isa);

// The sets that this CPU and its operating system can run, slowest first.
const std::vector<Isa>& SupportedIsas();
std::string SupportedIsaNames();

inline Isa BestIsa() { return SupportedIsas().back(); }

// FAILED_PRECONDITION, listing the supported sets, if this CPU cannot run `isa`.
absl::Status CheckSupported(Isa isa);

// The supported set called `name`, or the best one for "auto".
absl::StatusOr<Isa> ChooseIsa(absl::string_view name);

}  // namespace lanewise
