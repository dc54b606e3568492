// lanewise-server: loads a manifest and serves it until SIGINT or SIGTERM.
#include <unistd.h>

#include <csignal>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/strings/str_join.h"
#include "absl/synchronization/mutex.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "kernels/runtime/cpu_budget.h"
#include "proto/wire.h"
#include "server/rpc/server.h"
#include "spdlog/sinks/stdout_color_sinks.h"
#include "spdlog/spdlog.h"

namespace lanewise {
namespace {

struct Flags {
  std::string models;
  std::string listen = kDefaultAddress;
  int threads = CpuBudget();
  std::string isa = "auto";
  std::string backend = "cpu";
};

absl::StatusOr<Catalog> LoadCatalog(const Flags& flags, const Engine& engine) {
  LANEWISE_ASSIGN_OR_RETURN(Catalog catalog,
                            flags.models.empty() ? Catalog() : Catalog::Load(flags.models, engine));
  if (catalog.models().empty())
    spdlog::warn("no models to serve; list some in a --models manifest");
  for (const auto& [name, model] : catalog.models()) {
    const ModelDescription& description = model->description();
    spdlog::info("loaded {} model {}: {}; {:.1f} MB", description.op, Quote(name),
                 absl::StrJoin(description.properties, " ", absl::PairFormatter("=")),
                 static_cast<double>(description.weight_bytes) / 1e6);
  }
  return catalog;
}

absl::Status Serve(const Flags& flags) {
  if (flags.backend != "cpu") return Invalid("--backend: this build has only the cpu back end");
  LANEWISE_ASSIGN_OR_RETURN(const Isa isa, InContext("--isa", ChooseIsa(flags.isa)));
  LANEWISE_RETURN_IF_ERROR(InContext("--listen", CheckListenAddress(flags.listen).status()));

  // Every other thread inherits the mask, so only this one ever takes the signals. During the load
  // there is nothing to drain, and they end the process at once.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  for (const int signal : {SIGINT, SIGTERM}) {
    sigaddset(&stop_signals, signal);
    std::signal(signal, [](int) { _exit(0); });
  }
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  ThreadPool pool(flags.threads);
  const Engine engine = {.isa = isa, .pool = pool};
  pthread_sigmask(SIG_UNBLOCK, &stop_signals, nullptr);
  LANEWISE_ASSIGN_OR_RETURN(Catalog catalog, LoadCatalog(flags, engine));
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);

  Runner runner(std::move(catalog), engine);
  LANEWISE_ASSIGN_OR_RETURN(const auto server, Server::Start(flags.listen, runner));
  spdlog::info("listening on {} (isa {}, threads {})", server->address(), IsaName(isa),
               pool.threads());
  int signal = 0;
  sigwait(&stop_signals, &signal);
  spdlog::info("stopping");
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  Flags flags;
  CLI::App app("Serves SIMD kernels for text-to-speech pipelines over gRPC.", "lanewise-server");
  app.set_version_flag("--version", LANEWISE_VERSION);
  app.add_option("--models", flags.models, "The manifest of models to serve")->type_name("FILE");
  app.add_option("--listen", flags.listen, "HOST:PORT or unix:PATH; port 0 picks a free one")
      ->type_name("ADDRESS")
      ->capture_default_str();
  app.add_option("--threads", flags.threads, "By default, from CPU affinity and the cgroup quota")
      ->check(CLI::Range(1, 4096))
      ->capture_default_str();
  app.add_option("--isa", flags.isa,
                 "auto, scalar, avx2, avx512, avx512vnni, neon, neondot or neoni8mm")
      ->type_name("NAME")
      ->capture_default_str();
  app.add_option("--backend", flags.backend, "Where kernels run")
      ->type_name("NAME")
      ->capture_default_str();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  spdlog::set_default_logger(spdlog::stderr_color_mt("lanewise"));
  // Debian builds Abseil to track every mutex, gRPC's included, and to abort on a suspected cycle.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  const absl::Status status = Serve(flags);
  if (!status.ok()) spdlog::error("{}", std::string(status.message()));
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace lanewise

// NOLINTNEXTLINE(bugprone-exception-escape): only a mistake in the options above would throw.
int main(int argc, char** argv) { return lanewise::Main(argc, argv); }
