// The logs of gRPC and Protocol Buffers, which go to standard error unless a program takes them.
#pragma once

#include "absl/strings/string_view.h"

namespace lanewise {

using LibraryLog = void (*)(const char* library, bool error, absl::string_view text);

// Sends both libraries' logs to `log`. Call it from `main`, before either library is used.
void RedirectLibraryLogs(LibraryLog log);

}  // namespace lanewise
