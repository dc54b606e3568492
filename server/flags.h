// The server's command line. Each flag has an environment variable: --max-queue,
// LANEWISE_MAX_QUEUE.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/memory/plan.h"
#include "server/rpc/server.h"

namespace lanewise {

struct Flags {
  // Fills in the fields. Returns an exit status if the program should end at once, which is after
  // --help or a bad flag.
  std::optional<int> Parse(int argc, char** argv);

  std::vector<std::string> files;
  std::string models;
  std::string models_mount;
  std::vector<std::string> listen;
  int threads = 0;
  std::string isa = "auto";
  std::string backend = "cpu";
  std::string opencl_device = "auto";
  std::vector<std::string> metrics_listen;
  std::string log_format = "text";
  std::string log_level = "info";
  TlsFiles tls;
  std::string token_file;
  std::string admin_token_file;
  MemoryPlan memory;
  std::chrono::milliseconds drain_delay = {};
  SchedulerOptions scheduler;
  ServerOptions server;
};

}  // namespace lanewise
