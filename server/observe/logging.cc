#include "server/observe/logging.h"

#include <atomic>
#include <ctime>

#include "absl/strings/str_join.h"
#include "kernels/base/quote.h"
#include "proto/library_logs.h"
#include "server/weights/json.h"
#include "spdlog/pattern_formatter.h"
#include "spdlog/sinks/stdout_color_sinks.h"
#include "spdlog/spdlog.h"

namespace lanewise {
namespace {

class JsonMessage final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& message, const std::tm& /*time*/,
              spdlog::memory_buf_t& out) override {
    const Json text = std::string(message.payload.begin(), message.payload.end());
    const std::string quoted = text.dump(-1, ' ', false, Json::error_handler_t::replace);
    out.append(quoted.data(), quoted.data() + quoted.size());
  }
  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<JsonMessage>();
  }
};

// Logs a message from gRPC or Protocol Buffers. A caller can provoke their errors with a bad
// handshake or a bad string, so those are limited in rate.
void LogForLibrary(const char* library, bool error, absl::string_view text) {
  constexpr int kMostEachSecond = 10;
  static std::atomic<std::time_t> second;
  static std::atomic<int> count;
  if (const std::time_t now = std::time(nullptr); second.exchange(now) != now) count = 0;
  if (error && ++count > kMostEachSecond) return;
  spdlog::log(error ? spdlog::level::warn : spdlog::level::debug, "{}: {}", library,
              absl::CHexEscape(text.substr(0, 1000)));
}

}  // namespace

void SetUpLogging(bool json, const std::string& level) {
  spdlog::set_default_logger(spdlog::stderr_color_mt(
      "lanewise", json ? spdlog::color_mode::never : spdlog::color_mode::automatic));
  spdlog::set_level(spdlog::level::from_str(level));
  if (json) {
    auto formatter = std::make_unique<spdlog::pattern_formatter>(spdlog::pattern_time_type::utc);
    formatter->add_flag<JsonMessage>('*').set_pattern(
        R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":%*})");
    spdlog::set_formatter(std::move(formatter));
  }
  RedirectLibraryLogs(LogForLibrary);
}

void LogModel(const char* verb, const std::string& name, const Model& model) {
  const ModelDescription& description = model.description();
  std::vector<std::string> properties;
  for (const auto& [key, value] : description.properties) {
    // Values may come from the model's files, so they must not be able to start a new line.
    if (!IsLongProperty(key)) properties.push_back(absl::StrCat(key, "=", absl::CHexEscape(value)));
  }
  spdlog::info("{} {} model {}: {}; {:.1f} MB; fingerprint {}; on {}", verb, description.op,
               Quote(name), absl::StrJoin(properties, " "),
               static_cast<double>(description.weight_bytes) / 1e6, model.fingerprint(),
               description.backend);
}

void LogChanges(const Catalog& before, const Catalog& after) {
  for (const auto& [name, entry] : after.entries) {
    const auto old = before.entries.find(name);
    if (old == before.entries.end() || old->second.model != entry.model)
      LogModel("loaded", name, *entry.model);
  }
  for (const auto& [name, entry] : before.entries) {
    if (!after.entries.contains(name)) spdlog::info("unloaded model {}", Quote(name));
  }
}

}  // namespace lanewise
