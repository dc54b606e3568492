#include "proto/library_logs.h"

#include "google/protobuf/stubs/common.h"
#include "grpc/support/log.h"
#include "grpcpp/version_info.h"

#if GOOGLE_PROTOBUF_VERSION < 4022000
#include "google/protobuf/stubs/logging.h"
#else
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#endif

namespace lanewise {

void RedirectLibraryLogs(LibraryLog log) {
  [[maybe_unused]] static LibraryLog sink;
  sink = log;
#if GRPC_CPP_VERSION_MAJOR == 1 && GRPC_CPP_VERSION_MINOR < 65
  gpr_set_log_function([](gpr_log_func_args* entry) {
    sink("gRPC", entry->severity == GPR_LOG_SEVERITY_ERROR, entry->message);
  });
#endif
#if GOOGLE_PROTOBUF_VERSION < 4022000
  google::protobuf::SetLogHandler([](google::protobuf::LogLevel severity, const char* /*file*/,
                                     int /*line*/, const std::string& text) {
    sink("protobuf", severity != google::protobuf::LOGLEVEL_INFO, text);
  });
#else
  // From these versions on, Protocol Buffers and then gRPC log through Abseil.
  struct AbseilSink : absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      sink("gRPC or protobuf", entry.log_severity() > absl::LogSeverity::kInfo,
           entry.text_message());
    }
  };
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new AbseilSink);
#endif
}

}  // namespace lanewise
