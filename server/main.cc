// lanewise-server: loads models and serves them until SIGINT or SIGTERM.
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <string>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/flags.h"
#include "server/mount.h"
#include "server/observe/logging.h"
#include "server/rpc/server.h"
#include "server/signals.h"
#include "spdlog/spdlog.h"

namespace lanewise {
namespace {

absl::Status CheckFlags(const Flags& flags) {
  if (flags.server.admin && !flags.token_file.empty() && flags.admin_token_file.empty()) {
    return Invalid("--admin: with --token-file, it needs --admin-token-file too");
  }
  return absl::OkStatus();
}

absl::StatusOr<MetricsEndpoint> BindMetrics(const std::string& address) {
  if (address.empty()) return MetricsEndpoint();
  LANEWISE_ASSIGN_OR_RETURN(const std::string checked, CheckListenAddress(address));
  if (!SocketPath(checked).empty()) return Invalid("got a Unix socket, expected HOST:PORT");
  return MetricsEndpoint::Bind(checked);
}

// The usual soft limit is below --max-connections.
void AllowMoreDescriptors() {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void AddReadings(Backend& backend, Server& server) {
  const Metrics::Reading readings[] = {
      {"lanewise_ready", "0 once the server is stopping.", [&] { return backend.ready ? 1 : 0; }},
      {"lanewise_calls_waiting", "Calls in the queues.",
       [&] { return backend.scheduler.waiting(); }},
      {"lanewise_calls_in_flight", "Calls from arrival to the last byte of the reply.",
       [&] { return server.dispatcher().calls().used(); }},
      {"lanewise_streams", "Open streams.", [&] { return server.dispatcher().streams().used(); }},
      {"lanewise_connections", "Open connections.",
       [&] { return server.listener().CountConnections(); }},
      {"lanewise_connections_refused_total", "Connections beyond the limit.",
       [&] { return server.listener().refused(); }},
      {"lanewise_call_memory_bytes", "Held for calls.",
       [&] { return backend.scheduler.memory().used(); }},
      {"lanewise_call_memory_limit_bytes", "--call-memory",
       [&] { return backend.scheduler.memory().limit(); }},
      {"lanewise_model_memory_bytes", "Held for weights.",
       [&] { return backend.store.budget().used(); }},
      {"lanewise_model_memory_limit_bytes", "--model-memory",
       [&] { return backend.store.budget().limit(); }},
  };
  for (const Metrics::Reading& reading : readings) backend.metrics.Add(reading);
}

void Reload(Backend& backend) {
  if (const absl::Status status = backend.tokens.Load(); !status.ok()) {
    spdlog::error("the old tokens stay: {}", std::string(status.message()));
  }
  ReloadModels(backend).IgnoreError();
}

// Returns only if the server could not start.
absl::Status Serve(const Flags& flags) {
  // gRPC's threads come and go, and glibc would give them eight arenas for each of the machine's
  // cores, every one of which keeps some megabytes that are free.
  mallopt(M_ARENA_MAX, flags.threads + 1);
  Signals signals;
  LANEWISE_RETURN_IF_ERROR(CheckFlags(flags));
  LANEWISE_ASSIGN_OR_RETURN(const Isa isa, InContext("--isa", ChooseIsa(flags.isa)));
  ServerOptions options = flags.server;
  LANEWISE_ASSIGN_OR_RETURN(options.credentials, CredentialsFrom(flags.tls));
  Tokens tokens(flags.token_file, flags.admin_token_file);
  LANEWISE_RETURN_IF_ERROR(tokens.Load());
  AllowMoreDescriptors();
  LANEWISE_ASSIGN_OR_RETURN(auto listener, InContext("--listen", Listener::Bind(flags.listen)));
  LANEWISE_ASSIGN_OR_RETURN(MetricsEndpoint endpoint,
                            InContext("--metrics-listen", BindMetrics(flags.metrics_listen)));

  ThreadPool pool(flags.threads);
  DeviceSource device_source(flags.opencl_device);
  Engine engine = {.isa = isa, .pool = pool, .device_source = &device_source};
  LANEWISE_ASSIGN_OR_RETURN(engine.device,
                            InContext("--backend", DeviceFor(flags.backend, &device_source)));
  std::filesystem::path manifest = flags.models;
  const bool from_mount = manifest.empty() && flags.files.empty() && !flags.models_mount.empty();
  if (from_mount) {
    LANEWISE_ASSIGN_OR_RETURN(manifest, ManifestInMount(flags.models_mount));
  }
  ModelStore store(manifest, engine, flags.model_memory, flags.files);
  if (from_mount && manifest.empty())
    LANEWISE_RETURN_IF_ERROR(AddDemoModel(flags.models_mount, store));
  LANEWISE_RETURN_IF_ERROR(store.Load());
  if (const Device* device = device_source.opened())
    spdlog::info("OpenCL device: {}", Quote(device->name()));
  LogChanges({}, *store.catalog());
  if (store.catalog()->entries.empty() && !options.admin)
    spdlog::warn("no models to serve; name an ONNX file, or list some in a --models manifest");
  if (options.admin && flags.admin_token_file.empty())
    spdlog::warn("any caller can change the models; see --admin-token-file");

  Scheduler scheduler(engine, flags.scheduler);
  const auto metrics = std::make_shared<Metrics>(store);
  Backend backend = {store, scheduler, tokens, *metrics};
  signals.StartServing();
  LANEWISE_ASSIGN_OR_RETURN(auto server, Server::Start(std::move(listener), backend, options));
  if (endpoint.exposer != nullptr) {
    AddReadings(backend, *server);
    endpoint.exposer->RegisterCollectable(metrics);
    spdlog::info("metrics at http://{}/metrics", endpoint.address);
  }
  spdlog::info("memory budgets: {} MB for models, {} MB for calls", flags.model_memory / 1'000'000,
               flags.scheduler.memory_bytes / 1'000'000);
  for (const std::string& address : server->listener().addresses()) {
    spdlog::info("listening on {} (isa {}, threads {})", address, IsaName(isa), pool.threads());
  }

  signals.AwaitStop([&] { Reload(backend); });
  server->ReportNotReady();
  spdlog::info("stopping");
  std::this_thread::sleep_for(flags.drain_delay);
  server->Stop();
  spdlog::info("stopped");
  // A reload or an upload may still be under way, and nothing is lost with it.
  _exit(0);
}

int Main(int argc, char** argv) {
  Flags flags;
  if (const std::optional<int> exit_status = flags.Parse(argc, argv)) return *exit_status;
  SetUpLogging(flags.log_format == "json", flags.log_level);
  // Debian builds Abseil to track every mutex, gRPC's included, and to abort on a suspected cycle.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  spdlog::error("{}", std::string(Serve(flags).message()));
  return 1;
}

}  // namespace
}  // namespace lanewise

// NOLINTNEXTLINE(bugprone-exception-escape): only a mistake in the flags' definitions would throw.
int main(int argc, char** argv) { return lanewise::Main(argc, argv); }
