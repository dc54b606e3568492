// lanewise: the command-line client. A failure is one line on standard error.
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <new>

#include "absl/synchronization/mutex.h"
#include "client/cli/commands.h"
#include "client/cli/report.h"
#include "proto/library_logs.h"

namespace lanewise {
namespace {

absl::StatusOr<ExitCode> Run(int argc, char** argv) {
  // Debian builds Abseil to track every mutex, gRPC's included, and to abort on a suspected cycle.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // gRPC's logs are dropped, since they would repeat the error once for each attempt to connect.
  if (std::getenv("GRPC_VERBOSITY") == nullptr) RedirectLibraryLogs([](auto...) {});
  try {
    absl::StatusOr<ExitCode> code = RunCommandLine(argc, argv);
    const bool written = std::cout.flush() && std::fflush(stdout) == 0;
    if (code.ok() && *code == ExitCode::kOk && !written)
      return absl::DataLossError("cannot write to standard output");
    return code;
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  }
}

}  // namespace
}  // namespace lanewise

// NOLINTNEXTLINE(bugprone-exception-escape): only a mistake in defining the options would throw.
int main(int argc, char** argv) {
  using lanewise::ExitCode;
  const absl::StatusOr<ExitCode> code = lanewise::Run(argc, argv);
  if (!code.ok())
    std::cerr << "lanewise: " << lanewise::Printable(code.status().ToString()) << "\n";
  const auto status = static_cast<int>(code.value_or(ExitCode::kFailed));
  // Calls are still in flight, on threads that must not meet static destructors.
  if (code.ok() && *code == ExitCode::kInterrupted) std::_Exit(status);
  return status;
}
