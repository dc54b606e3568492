// Helpers for absl::Status: macros that return early on an error, which Abseil does not export, and
// functions that build error messages.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define LANEWISE_RETURN_IF_ERROR(expression)                                  \
  do {                                                                        \
    if (absl::Status lanewise_status = (expression); !lanewise_status.ok()) { \
      return lanewise_status;                                                 \
    }                                                                         \
  } while (false)

#define LANEWISE_JOIN_TOKENS(a, b) a##b
#define LANEWISE_JOIN(a, b) LANEWISE_JOIN_TOKENS(a, b)

// `target` may be a declaration, so it cannot stand in parentheses.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define LANEWISE_ASSIGN_OR_RETURN_VIA(holder, target, expression) \
  auto holder = (expression);                                     \
  if (!holder.ok()) return std::move(holder).status();            \
  target = *std::move(holder)
// NOLINTEND(bugprone-macro-parentheses)

#define LANEWISE_ASSIGN_OR_RETURN(target, expression) \
  LANEWISE_ASSIGN_OR_RETURN_VIA(LANEWISE_JOIN(lanewise_result_, __LINE__), target, expression)

namespace lanewise {

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// The same failure, with "context: " in front of its message.
inline absl::Status InContext(absl::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

template <typename T>
absl::StatusOr<T> InContext(absl::string_view context, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return InContext(context, result.status());
}

}  // namespace lanewise
