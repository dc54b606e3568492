// lanewise: the command-line client. Exits with 0, with 1 if the command failed, or with 2 if its
// arguments could not be parsed.
#include <iostream>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/synchronization/mutex.h"
#include "client/cli/call.h"
#include "client/cli/print.h"
#include "client/client.h"
#include "kernels/base/status_macros.h"
#include "proto/wire.h"

namespace lanewise {
namespace {

absl::Status RunModelsCommand(const Client& client) {
  LANEWISE_ASSIGN_OR_RETURN(const v1::ListModelsResponse listing, client.ListModels());
  PrintModels(listing, std::cout);
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  CLI::App app("Calls a Lanewise server.", "lanewise");
  app.set_version_flag("--version", LANEWISE_VERSION);
  app.require_subcommand(1);

  CallFlags flags;
  CLI::App* call = app.add_subcommand("call", "Call a model with tensors from npy files");
  call->add_option("model", flags.model, "The model's name")->required();
  const auto add_repeated = [&](const char* name, std::vector<std::string>& values,
                                const char* form, const char* help) {
    call->add_option(name, values, help)->type_name(form)->allow_extra_args(false);
  };
  add_repeated("--input", flags.inputs, "[NAME=]FILE",
               "An input, by default x; f64 is sent as f32");
  add_repeated("--output", flags.outputs, "[NAME=]FILE",
               "Save an output, by default the first; with no --output, all are printed");
  add_repeated("--param", flags.parameters, "NAME=VALUE", "A parameter, such as top_k=5");
  call->add_option("--fingerprint", flags.fingerprint, "Fail unless the model has this one");
  CLI::App* models = app.add_subcommand("models", "List the server's models");

  std::string target = kDefaultAddress;
  double seconds = std::chrono::duration<double>(ClientOptions().timeout).count();
  for (CLI::App* command : {call, models}) {
    command->add_option("--target", target, "The server: HOST:PORT or unix:PATH")
        ->type_name("ADDRESS")
        ->capture_default_str();
    command->add_option("--timeout", seconds, "Seconds to wait for the reply")
        ->check(CLI::Range(0.001, 1e6))
        ->capture_default_str();
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  // Debian builds Abseil to track every mutex, gRPC's included, and to abort on a suspected cycle.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  const Client client(target, {.timeout = std::chrono::milliseconds(std::lround(seconds * 1e3))});
  const absl::Status status =
      call->parsed() ? RunCallCommand(client, flags) : RunModelsCommand(client);
  if (!status.ok()) std::cerr << "lanewise: " << status << "\n";
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace lanewise

// NOLINTNEXTLINE(bugprone-exception-escape): only a mistake in the options above would throw.
int main(int argc, char** argv) { return lanewise::Main(argc, argv); }
