#include <iostream>

#include "CLI/CLI.hpp"
#include "absl/strings/numbers.h"
#include "client/bench/command.h"
#include "client/cli/commands.h"
#include "client/cli/report.h"
#include "client/load/command.h"
#include "kernels/base/status_macros.h"
#include "proto/wire.h"

namespace lanewise {
namespace {

constexpr char kFooter[] = R"(Examples:
  lanewise init model.safetensors && lanewise check models.json
  lanewise call codes --input hidden.npy --output codes.npy
  lanewise load codes --rate 500 --duration 10 --html report.html

`lanewise COMMAND --help` gives a command's options. The exit code is 0, or 1 for a failure,
2 for bad arguments, 3 for a load that missed a threshold, and 130 for an interrupted one.)";

constexpr char kLoadFooter[] = R"(Examples:
  lanewise load codes --rate 500 --duration 30 --verify --max-p99 20 --json load.json
  lanewise load codes --streams 8 --calls-per-frame 15 --one-head --max-late 0.1
  lanewise load codes --rate 100 --sweep --max-p99 20 --duration 5 --html sweep.html
  lanewise load voice --streams 8 --sentences sentences.txt --max-underruns 0
  lanewise load voice --sweep --duration 60)";

// A range check that refuses NaN, which CLI11's own lets through.
CLI::Validator Within(double least, double most) {
  const auto check = [=](const std::string& text) -> std::string {
    double value = 0;
    if (absl::SimpleAtod(text, &value) && value >= least && value <= most) return "";
    return absl::StrFormat("got %s, expected a number from %g to %g", text, least, most);
  };
  return {check, ""};
}

// Adds options under one heading of the help.
struct Group {
  template <typename T>
  CLI::Option* Value(const char* flag, const char* form, T& value, const char* help) const {
    // Without this, `--json --verify` would write a file called "--verify".
    const auto refuse_flag = [](const std::string& text) {
      return text.starts_with("--") ? "got " + text + ", expected a value" : "";
    };
    return command.add_option(flag, value, help)
        ->check(refuse_flag)
        ->type_name(form)
        ->group(heading)
        ->allow_extra_args(false);
  }
  CLI::Option* Switch(const char* flag, bool& value, const char* help) const {
    return command.add_flag(flag, value, help)->group(heading);
  }

  CLI::App& command;
  const char* heading = "Options";
};

void AddConnectFlags(CLI::App& command, ConnectFlags& flags) {
  const Group server = {command, "Server"};
  server
      .Value("--target", "ADDRESS", flags.targets,
             "HOST:PORT, unix:PATH or dns:///HOST:PORT; repeat it, or use commas, for several")
      ->default_str(kDefaultAddress)
      ->envname("LANEWISE_TARGET");
  server.Value("--timeout", "SECONDS", flags.timeout_seconds, "The deadline of each call")
      ->check(Within(0.001, 1e6))
      ->capture_default_str();
  server.Value("--max-attempts", "N", flags.max_attempts, "For a call that loses its server")
      ->check(Within(1, 5))
      ->capture_default_str();
  server
      .Value("--token-file", "FILE", flags.token_file,
             "Its first line is the token; or set LANEWISE_CLIENT_TOKEN")
      ->envname("LANEWISE_CLIENT_TOKEN_FILE");
  // Not a flag, since other users can read a command line.
  if (const char* token = std::getenv("LANEWISE_CLIENT_TOKEN")) flags.token = token;
  server.Switch("--tls", flags.tls, "Use TLS, as each of the next four implies")
      ->envname("LANEWISE_CLIENT_TLS");
  server.Value("--tls-ca", "FILE", flags.ca_file, "Trust this, in place of the system's roots")
      ->envname("LANEWISE_CLIENT_TLS_CA");
  server.Value("--tls-cert", "FILE", flags.certificate_file, "A certificate, for mutual TLS")
      ->envname("LANEWISE_CLIENT_TLS_CERT");
  server.Value("--tls-key", "FILE", flags.key_file, "Its key")->envname("LANEWISE_CLIENT_TLS_KEY");
  server
      .Value("--tls-server-name", "NAME", flags.server_name, "The name in the server's certificate")
      ->envname("LANEWISE_CLIENT_TLS_SERVER_NAME");
}

void AddInputFlags(CLI::App& command, InputFlags& flags) {
  command.add_option("model", flags.model, "The model's name")->type_name("")->required();
  const Group call = {command, "Call"};
  call.Value("--input", "[NAME=]FILE", flags.inputs,
             "An npy file, by default for x or the first input, or a and then b");
  call.Value("--param", "NAME=VALUE", flags.parameters,
             "A parameter, such as top_k=5 or parts=true");
  call.Value("--fingerprint", "HEX", flags.fingerprint, "Fail unless the model has this one");
}

void AddPlanFlags(CLI::App& command, LoadFlags& flags) {
  LoadPlan& plan = flags.plan;
  const Group load = {command, "Load (by default, one caller; for a sweep, a rate of 100)"};
  auto* rate = load.Value("--rate", "R", plan.level, "Start R calls a second, whatever comes back")
                   ->check(Within(0.001, kMaxRate));
  load.Switch("--poisson", plan.poisson, "Space them at random")->needs(rate);
  load.Value("--max-in-flight", "N", plan.max_in_flight, "Beyond this, a due call waits")
      ->check(Within(1, 1e6))
      ->capture_default_str()
      ->needs(rate);
  const auto add_count = [&](const char* flag, LoadMode mode, const char* help) {
    const auto set = [&plan, mode](int count) { plan.mode = mode, plan.level = count; };
    return command.add_option_function<int>(flag, set, help)
        ->type_name("N")
        ->group(load.heading)
        ->check(Within(1, kMaxSequences))
        ->excludes(rate);
  };
  auto* callers =
      add_count("--callers", LoadMode::kCallers, "N callers, each with one call in flight");
  auto* streams = add_count("--streams", LoadMode::kSpeech,
                            "N speech streams; of a voice or a codec, N listeners")
                      ->excludes(callers);
  load.Value("--frame-rate", "R", plan.frame_rate,
             "A stream's frames a second; a codec has its own")
      ->check(Within(0.01, 1e5))
      ->capture_default_str()
      ->needs(streams);
  load.Value("--calls-per-frame", "K", plan.calls_per_frame, "Each waits for the one before")
      ->check(Within(1, 4096))
      ->capture_default_str()
      ->needs(streams);
  load.Value("--duration", "SECONDS", plan.seconds, "Of the load, or of each level of a sweep")
      ->check(Within(0.001, 1e7))
      ->capture_default_str();
  load.Value("--warmup", "SECONDS", plan.warmup_seconds, "More load before that, not measured")
      ->check(Within(0, 1e7))
      ->capture_default_str();
  load.Switch("--streaming", plan.streaming, "Send calls on gRPC streams, not as unary RPCs");
  load.Value("--connections", "N", plan.connections, "To each server, each with a thread")
      ->check(Within(1, 1024))
      ->capture_default_str();
  load.Value("--seed", "N", plan.seed, "For inputs, arrivals and phases")->capture_default_str();
  load.Switch("--sweep", flags.sweep,
              "Find the highest rate, callers, streams or listeners within the thresholds");
  command.final_callback([&command, &plan, &flags, rate, callers, streams] {
    for (const CLI::Option* option : command.parse_order()) flags.given.insert(option->get_name());
    const bool unsaid = rate->empty() && callers->empty() && streams->empty();
    if (unsaid && flags.sweep) plan.level = 100;
    if (!rate->empty() || (unsaid && flags.sweep)) plan.mode = LoadMode::kRate;
  });
}

void AddListenerFlags(CLI::App& command, LoadFlags& flags) {
  const Group audio = {command, "Voices and codecs"};
  audio.Value("--sentences", "FILE", flags.script.sentences,
              "A line of phonemes or ids for each; by default they are made up");
  audio.Value("--voice-config", "FILE", flags.voice_config,
              "A Piper voice's .onnx.json, if the server has none");
  audio.Value("--sample-rate", "HZ", flags.plan.sample_rate, "Of a graph that has no config")
      ->check(Within(1, 1e7));
  audio
      .Value("--utterance-frames", "N", flags.script.utterance_frames,
             "In each sequence to a codec; by default 250")
      ->check(Within(1, 1e8));
  audio
      .Value("--buffer", "MS", flags.plan.buffer_ms,
             "From the first audio until it plays; by default 0, or a codec's chunk")
      ->check(Within(0, 1e9));
}

void AddLoadFlags(CLI::App& command, LoadFlags& flags) {
  AddInputFlags(command, flags.script.call);
  const Group call = {command, "Call"};
  call.Value("--shape", "[NAME=]8x1024", flags.script.shapes,
             "Of an input that has no file, and so is generated");
  call.Switch("--one-head", flags.script.one_head, "Ask for one head in each call, in turn");
  call.Switch("--verify", flags.script.verify,
              "Compare each answer with that to the same call before the load");
  call.Value("--expect", "[NAME=]FILE", flags.script.expected,
             "Compare with this recorded output instead");
  AddPlanFlags(command, flags);
  AddListenerFlags(command, flags);

  const Group limits = {command, "Thresholds, which set the exit code"};
  Thresholds& bounds = flags.thresholds;
  limits.Value("--max-p50", "MS", bounds.p50_ms, "Median latency")->check(Within(0, 1e9));
  limits.Value("--max-p99", "MS", bounds.p99_ms, "The 99th percentile")->check(Within(0, 1e9));
  limits
      .Value("--max-errors", "PERCENT", bounds.error_percent,
             "Failed or unsent calls; 0 by default if anything else is checked")
      ->check(Within(0, 100));
  limits
      .Value("--max-late", "PERCENT", bounds.late_percent,
             "Frames, or listeners' parts, that are late")
      ->check(Within(0, 100))
      ->needs("--streams");
  limits
      .Value("--max-underruns", "N", bounds.underruns,
             "Times that a listener runs out of audio; in a sweep, 0")
      ->check(Within(0, 1e9));
  limits
      .Value("--max-first-audio", "MS", bounds.first_audio_ms,
             "A listener's wait for it, at p99; in a sweep, 500")
      ->check(Within(0, 1e9));
  limits.Value("--min-rate", "R", bounds.least_rate, "Successful calls a second")
      ->check(Within(0, 1e9));

  const Group reports = {command, "Reports"};
  reports.Value("--json", "FILE", flags.json_file, "Save the report as JSON; - prints it");
  reports.Value("--html", "FILE", flags.html_file, "Save it as a page with charts");
  command.footer(kLoadFooter);
}

// Each command has flags of its own, and an action that runs if it is the one given.
class Commands {
 public:
  Commands() {
    app_.set_version_flag("--version", LANEWISE_VERSION);
    app_.require_subcommand(0, 1);
    app_.get_formatter()->column_width(34);
    AddFileCommands();
    AddServerCommands();
    AddCallCommands();
    AddMachineCommands();
    app_.footer(kFooter);
  }

  absl::StatusOr<ExitCode> Run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return static_cast<ExitCode>(app_.exit(error));
      std::cerr << "lanewise: " << Printable(error.what()) << " (see --help)\n";
      return ExitCode::kBadArguments;
    }
    if (app_.get_subcommands().empty()) {
      std::cerr << app_.help();
      return ExitCode::kBadArguments;
    }
    LANEWISE_RETURN_IF_ERROR(actions_.at(app_.get_subcommands()[0])());
    return exit_code_;
  }

 private:
  CLI::App& Add(const char* name, const char* help, std::function<absl::Status()> action) {
    CLI::App* command = app_.add_subcommand(name, help)->group("Commands");
    actions_[command] = std::move(action);
    if (command->get_name() != "load") command->add_flag("--json", json_, "Print JSON");
    return *command;
  }

  // For a command that calls a server.
  CLI::App& Add(const char* name, const char* help, double timeout_seconds,
                std::function<absl::Status(const ConnectFlags&)> action) {
    ConnectFlags& server = servers_[name];
    server.timeout_seconds = timeout_seconds;
    return Add(name, help, [&server, action = std::move(action)] { return action(server); });
  }

  static void AddWord(CLI::App& command, const char* name, std::string& value, const char* help) {
    command.add_option(name, value, help)->type_name("")->required();
  }

  void AddFileCommands() {
    constexpr char kCheckpoint[] = "An ONNX, safetensors, npy or npz file, an index, or a folder";
    AddWord(
        Add("inspect", "List a checkpoint's tensors", [&] { return InspectCommand(word_, json_); }),
        "file", word_, kCheckpoint);
    const Group init = {Add("init", "Write a manifest for a checkpoint",
                            [&] { return InitCommand(init_, json_); })};
    AddWord(init.command, "file", init_.file, kCheckpoint);
    init.Value("--output", "FILE", init_.output,
               "By default models.json, beside the file; - prints it");
    init.Value("--layers", "REGEX", init_.layers,
               "Take the dense, depthwise and sparse weights that match, too");
    init.Switch("--force", init_.force, "Replace an existing manifest");
    AddWord(Add("check", "Validate a manifest, and report the memory that it needs",
                [&] { return CheckCommand(word_, json_); }),
            "manifest", word_, "As for the server's --models, or an ONNX file");
  }

  void AddServerCommands() {
    Add("models", "List a server's models", 60,
        [&](const auto& at) { return ModelsCommand(at, json_); });
    Add("health", "Exit with 0 if the server is ready, and with 1 if not", 3, [&](const auto& at) {
      return HealthCommand(at, live_ ? Probe::kLive : Probe::kReady, json_);
    }).add_flag("--live", live_, "Ask only whether it is alive");
    CLI::App& upload = Add("upload", "Send a manifest's models to a running server", 600,
                           [&](const auto& to) { return UploadCommand(to, word_, words_, json_); });
    AddWord(upload, "manifest", word_, "A manifest or an ONNX file on this machine");
    upload.add_option("models", words_, "By default, all of them")->type_name("");
    AddWord(Add("unload", "Remove a model from a running server", 60,
                [&](const auto& from) { return UnloadCommand(from, word_, json_); }),
            "model", word_, "The model's name");
    Add("reload", "Have a server read its manifest again", 600,
        [&](const auto& at) { return ReloadCommand(at, json_); });
  }

  void AddCallCommands() {
    CLI::App& call = Add("call", "Call a model with tensors from npy files", 60,
                         [&](const auto& to) { return CallCommand(to, call_, words_, json_); });
    AddInputFlags(call, call_);
    Group{call, "Call"}.Value("--output", "[NAME=]FILE", words_,
                              "Save an output, by default the first; with none, all are printed");
    const auto load = [&](const ConnectFlags& on) {
      LANEWISE_ASSIGN_OR_RETURN(const LoadVerdict verdict, LoadCommand(on, load_));
      if (verdict == LoadVerdict::kFailed) exit_code_ = ExitCode::kLoadFailed;
      if (verdict == LoadVerdict::kInterrupted) exit_code_ = ExitCode::kInterrupted;
      return absl::OkStatus();
    };
    AddLoadFlags(Add("load", "Load-test a model", 10, load), load_);
    // The connection flags are added last, so that they come last in each command's help.
    for (auto& [name, server] : servers_) AddConnectFlags(*app_.get_subcommand(name), server);
  }

  void AddMachineCommands() {
    Add("devices", "List this machine's OpenCL devices", [&] { return DevicesCommand(json_); });
    const Group bench = {Add("bench", "Measure the kernels or some models, with no server",
                             [&] { return BenchCommand(bench_, json_); })};
    bench.command
        .add_option(
            "manifest", bench_.manifest,
            "Sweep its models, and recommend a thread count. An ONNX file's time is split by node")
        ->type_name("");
    bench.Value("--threads", "N", bench_.threads, "The most to try")
        ->check(Within(1, 1024))
        ->capture_default_str();
    bench.Value("--isa", "NAME", bench_.isa, "The instruction set")->capture_default_str();
    bench.Value("--only", "TEXT", bench_.only, "Only what has this in its name");
    bench.Value("--seconds", "SECONDS", bench_.seconds, "For each figure")
        ->check(Within(0.001, 60))
        ->capture_default_str();
    bench.Value("--input", "[NAME=]FILE", bench_.inputs, "An ONNX file's input, as .npy");
    bench.Value("--length", "N", bench_.length, "Of the free axes of an input that has no file")
        ->check(Within(1, 1 << 20))
        ->capture_default_str();
  }

  CLI::App app_{"Prepares models for a Lanewise server, calls them and load-tests them.",
                "lanewise"};
  std::map<const CLI::App*, std::function<absl::Status()>> actions_;
  std::map<std::string, ConnectFlags> servers_;
  ExitCode exit_code_ = ExitCode::kOk;
  bool json_ = false;
  bool live_ = false;
  std::string word_;
  std::vector<std::string> words_;
  InitFlags init_;
  InputFlags call_;
  LoadFlags load_;
  BenchFlags bench_;
};

}  // namespace

absl::StatusOr<ExitCode> RunCommandLine(int argc, char** argv) {
  return Commands().Run(argc, argv);
}

}  // namespace lanewise
