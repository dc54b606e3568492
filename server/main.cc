// lanewise-server: loads models and serves them until SIGINT or SIGTERM.
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <string>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/flags.h"
#include "server/memory/allocator.h"
#include "server/memory/guard.h"
#include "server/mount.h"
#include "server/observe/logging.h"
#include "server/rpc/metrics_endpoint.h"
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

// Binds the --metrics-listen addresses. Returns null if there are none.
absl::StatusOr<std::unique_ptr<Listener>> BindMetrics(const std::vector<std::string>& addresses) {
  return addresses.empty() ? nullptr : Listener::Bind(addresses);
}

// Says how much memory the models may use while they load at start-up. No calls run yet, so a load
// may borrow their memory, up to three times the limit on weights.
RoomAtStart RoomFor(const MemoryPlan& plan) {
  const int64_t weights = plan.most_weights_at_start();
  const int64_t most = std::min(plan.ceiling(), BytesInUse() + 3 * weights + (int64_t{64} << 20));
  return {weights, [most](int64_t bytes) {
            GiveBackMemory(/*keep=*/int64_t{8} << 20);
            return BytesInUse() + bytes - most;
          }};
}

// Raises the limit on open files, since the usual soft limit is below --max-connections.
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
      {"lanewise_sequences", "Open sequences.",
       [&] { return server.dispatcher().sequences().used(); }},
      {"lanewise_connections", "Open connections.", [&] { return backend.connections.Count(); }},
      {"lanewise_connections_refused_total", "Connections beyond the limit.",
       [&] { return backend.connections.refused(); }},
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
  SetUpAllocator(flags.memory.ceiling());
  PrepareForHandover();
  Signals signals;
  LANEWISE_RETURN_IF_ERROR(CheckFlags(flags));
  LANEWISE_ASSIGN_OR_RETURN(const Isa isa, InContext("--isa", ChooseIsa(flags.isa)));
  ServerOptions options = flags.server;
  LANEWISE_ASSIGN_OR_RETURN(options.credentials, CredentialsFrom(flags.tls));
  Tokens tokens(flags.token_file, flags.admin_token_file);
  LANEWISE_RETURN_IF_ERROR(tokens.Load());
  AllowMoreDescriptors();
  LANEWISE_ASSIGN_OR_RETURN(auto listener, InContext("--listen", Listener::Bind(flags.listen)));
  LANEWISE_ASSIGN_OR_RETURN(auto scrapers,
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
  ModelStore store(manifest, engine, flags.memory.model_memory(), flags.files);
  if (from_mount && manifest.empty())
    LANEWISE_RETURN_IF_ERROR(AddDemoModel(flags.models_mount, store));
  LANEWISE_RETURN_IF_ERROR(store.Load(RoomFor(flags.memory)));
  GiveBackMemory();
  if (const Device* device = device_source.opened())
    spdlog::info("OpenCL device: {}", Quote(device->name()));
  LogChanges({}, *store.catalog());
  if (store.catalog()->entries.empty() && !options.admin)
    spdlog::warn("no models to serve; name an ONNX file, or list some in a --models manifest");
  if (options.admin && flags.admin_token_file.empty())
    spdlog::warn("any caller can change the models; see --admin-token-file");

  SchedulerOptions scheduling = flags.scheduler;
  scheduling.memory_bytes = flags.memory.CallMemory(store.budget().used());
  Scheduler scheduler(engine, scheduling);
  Metrics metrics(store);
  Backend backend = {store, scheduler, tokens, metrics};
  const MemoryGuard guard(flags.memory.ceiling(), store.budget(), scheduler.memory(),
                          std::bind_front(&Connections::Shed, &backend.connections));
  signals.StartServing();
  LANEWISE_ASSIGN_OR_RETURN(auto server, Server::Start(std::move(listener), backend, options));
  std::unique_ptr<MetricsEndpoint> endpoint;
  if (scrapers != nullptr) {
    AddReadings(backend, *server);
    LANEWISE_ASSIGN_OR_RETURN(
        endpoint,
        InContext("--metrics-listen", MetricsEndpoint::Start(std::move(scrapers), metrics)));
    for (const std::string& address : endpoint->listener().addresses())
      spdlog::info("metrics at http://{}/metrics", address);
  }
  spdlog::info("memory budgets: {} MB for models, {} MB for calls",
               store.budget().limit() / 1'000'000, scheduling.memory_bytes / 1'000'000);
  for (const std::string& address : server->listener().addresses()) {
    spdlog::info("listening on {} (isa {}, threads {})", address, IsaName(isa), pool.threads());
  }

  signals.AwaitStop([&] { Reload(backend); });
  server->ReportNotReady();
  spdlog::info("stopping");
  std::this_thread::sleep_for(flags.drain_delay);
  server->Stop();
  endpoint.reset();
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
