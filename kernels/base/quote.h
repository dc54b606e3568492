// Quotes text that came from callers or files, so that it is safe to put in error messages and
// logs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace lanewise {

// `text` in double quotes, with control characters escaped and a bounded length: gRPC carries a
// status in metadata, which peers cap at 8 KiB.
inline std::string Quote(absl::string_view text) {
  constexpr size_t kMaxBytes = 128;
  return absl::StrCat("\"", absl::CHexEscape(text.substr(0, kMaxBytes)),
                      text.size() > kMaxBytes ? "\"..." : "\"");
}

// Leaves a short name of letters, digits and underscores as it is, and quotes anything else.
inline std::string QuoteIfOdd(absl::string_view name) {
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  const bool odd =
      name.empty() || name.size() > 32 || !std::all_of(name.begin(), name.end(), plain);
  return odd ? Quote(name) : std::string(name);
}

}  // namespace lanewise
