#include "server/flags.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iostream>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "kernels/isa/isa.h"
#include "kernels/runtime/cgroup.h"
#include "proto/wire.h"

namespace lanewise {
namespace {

class Parser {
 public:
  template <typename T>
  CLI::Option* Add(const char* name, T& value, const char* form, const std::string& help) {
    return Named(app_.add_option(name, value, help))->type_name(form)->capture_default_str();
  }
  void AddSwitch(const char* name, bool& value, const char* help) {
    Named(app_.add_flag(name, value, help));
  }
  void AddCount(const char* name, int64_t& value, const char* help) {
    Add(name, value, "N", help)->check(CLI::Range(int64_t{1}, int64_t{1} << 24).description(""));
  }
  void AddBytes(const char* name, std::optional<int64_t>& value, const char* help) {
    Named(app_.add_option_function<int64_t>(
              name, [&value](const int64_t& bytes) { value = bytes; }, help))
        ->type_name("SIZE")
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
        ->check(CLI::Range(int64_t{1} << 20, int64_t{1} << 50).description(""));
  }
  void AddSeconds(const char* name, std::chrono::milliseconds& value, double least,
                  const char* help) {
    const auto set = [&value, name](const double& seconds) {
      if (std::isnan(seconds)) throw CLI::ValidationError(name, "expected a number of seconds");
      value = std::chrono::milliseconds(std::lround(std::ceil(seconds * 1e3)));
    };
    Named(app_.add_option_function<double>(name, set, help))
        ->type_name("SECONDS")
        ->default_str(absl::StrCat(std::chrono::duration<double>(value).count()))
        ->check(CLI::Range(least, 1e6).description(""));
  }
  void AddFiles(std::vector<std::string>& files, const char* help) {
    app_.add_option("FILE", files, help)->type_name("");
    // A bare word is more likely to be a command of the other program than a file.
    app_.callback([&files] {
      const auto is_word = [](const std::string& file) {
        std::error_code ignored;
        return file.find_first_of("./") == std::string::npos &&
               !std::filesystem::is_directory(file, ignored);
      };
      if (std::any_of(files.begin(), files.end(), is_word)) throw CLI::ExtrasError(files);
    });
  }
  void Group(const char* title) { app_.option_defaults()->group(title); }

  std::optional<int> Parse(int argc, char** argv) {
    app_.set_version_flag("--version", LANEWISE_VERSION)->group("Options");
    try {
      app_.parse(argc, argv);
      CheckVariables();
      return std::nullopt;
    } catch (const CLI::ExtrasError& error) {
      app_.exit(error);
      std::cerr << "Commands such as init, load and bench belong to the other program, lanewise. "
                   "To run it from the image: docker run --entrypoint lanewise ...\n";
      return 2;
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : 2;
    }
  }

 private:
  // From 2.4 on, CLI11 passes over a variable whose value is not valid.
  void CheckVariables() {
    for (CLI::Option* option : app_.get_options()) {
      const char* value = std::getenv(option->get_envname().c_str());
      if (value == nullptr || *value == '\0' || option->count() > 0) continue;
      option->add_result(value);
      option->run_callback();
    }
  }

  static CLI::Option* Named(CLI::Option* option) {
    const std::string name = absl::StrReplaceAll(option->get_lnames()[0], {{"-", "_"}});
    return option->envname("LANEWISE_" + absl::AsciiStrToUpper(name));
  }

  CLI::App app_{"Serves text-to-speech voices and their kernels over gRPC.", "lanewise-server"};
};

}  // namespace

std::optional<int> Flags::Parse(int argc, char** argv) {
  listen = {kDefaultAddress};
  threads = CpuBudget();
  memory.limit = MemoryLimit();

  Parser parser;
  parser.AddFiles(files,
                  "ONNX files and known checkpoints to serve, each named after its file or folder");
  parser.Add("--models", models, "FILE", "The manifest of models to serve; SIGHUP reloads it");
  parser.Add("--models-mount", models_mount, "FOLDER",
             "With no other models: serve its models.json, or a demo if nothing is mounted there");
  parser
      .Add("--listen", listen, "ADDRESS",
           "HOST:PORT or unix:PATH; port 0 picks a free one; repeatable")
      ->delimiter(',')
      ->allow_extra_args(false);
  parser.Add("--threads", threads, "N", "By default, from CPU affinity and the cgroup quota")
      ->check(CLI::Range(1, 4096).description(""));
  parser.Add("--isa", isa, "NAME", "auto, or one that this CPU has: " + SupportedIsaNames());
  parser.Add("--backend", backend, "NAME", "Where models run, unless they say: cpu or opencl");
  parser.Add("--opencl-device", opencl_device, "CHOICE",
             "gpu, cpu, accelerator, or an index from `lanewise devices`");
  parser.AddSwitch("--admin", server.admin,
                   "Turn on the RPCs that reload, upload and unload models");

  parser.Group("Security");
  parser.Add("--tls-cert", tls.certificate, "FILE", "The certificate chain, in PEM form");
  parser.Add("--tls-key", tls.key, "FILE", "Its private key");
  parser.Add("--tls-client-ca", tls.client_ca, "FILE",
             "Require client certificates that this signed");
  parser.Add("--token-file", token_file, "FILE",
             "Require one of these bearer tokens, one on each line");
  parser.Add("--admin-token-file", admin_token_file, "FILE", "The same for the admin RPCs");

  parser.Group("Monitoring");
  parser
      .Add("--metrics-listen", metrics_listen, "ADDRESS",
           "Serve /metrics over HTTP, on addresses such as --listen takes")
      ->delimiter(',')
      ->allow_extra_args(false);
  parser.Add("--log-format", log_format, "", "")->check(CLI::IsMember({"text", "json"}));
  parser.Add("--log-level", log_level, "", "")
      ->check(CLI::IsMember({"debug", "info", "warning", "error"}));

  parser.Group("Limits");
  parser.AddBytes("--model-memory", memory.given_model_memory,
                  "For weights, such as 2GiB; by default half of the memory limit");
  parser.AddBytes("--call-memory", memory.given_call_memory,
                  "For requests and replies; by default a fifth of it");
  parser.AddCount("--max-queue", scheduler.max_queue, "Calls that may wait for one model");
  parser.AddCount("--max-calls", server.limits.max_calls, "Calls in flight");
  parser.AddCount("--max-streams", server.limits.max_streams, "Open streams");
  parser.AddCount("--max-sequences", server.limits.max_sequences, "Open sequences");
  parser.AddSeconds("--sequence-timeout", server.limits.sequence_timeout, 0.1,
                    "A sequence that has no chunk for this long is ended");
  parser.AddCount("--max-connections", server.transport.max_connections, "Open connections");
  parser.AddSeconds("--transfer-timeout", server.limits.transfer_timeout, 0.1,
                    "For a request to arrive, or a reply to be taken");
  parser.AddSeconds("--keepalive", server.transport.keepalive, 0,
                    "Between pings to a quiet caller; 0 for none");
  parser.AddSeconds("--max-connection-age", server.transport.max_connection_age, 0,
                    "Callers then reconnect, and find new replicas; 0 for none");
  parser.AddSeconds("--drain-delay", drain_delay, 0,
                    "After SIGTERM, how long to go on serving while not ready");
  parser.AddSeconds("--drain-time", server.drain_time, 0,
                    "Then, how long calls in flight may take");
  parser.AddSwitch("--accept-compression", server.transport.accept_compression,
                   "Accept gzip and deflate, whose memory is not bounded");
  return parser.Parse(argc, argv);
}

}  // namespace lanewise
