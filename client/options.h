// How a client connects.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "grpcpp/support/channel_arguments.h"

namespace lanewise {

// Each PEM is the text itself, not a path.
struct TlsOptions {
  std::string ca_pem = {};  // Who signed the server's certificate. By default, the system's roots.
  // For mutual TLS.
  std::string cert_pem = {};
  std::string key_pem = {};
  // The name in the server's certificate. By default, the target's first host.
  std::string server_name = {};
};

struct ClientOptions {
  // A call that takes longer, with all its attempts, fails with DEADLINE_EXCEEDED.
  std::chrono::milliseconds timeout = std::chrono::seconds(60);
  std::optional<TlsOptions> tls = std::nullopt;
  std::string token = {};  // Without TLS, it travels in the clear.
  // A call that loses its server is tried again, up to this many times in all: from 1 to 5.
  int max_attempts = 5;
  // Whether to avoid replicas that report not ready. By default this is on only for a list or a
  // "dns:" target, because a proxy would pass on one replica's report as that of all.
  std::optional<bool> health_checks = std::nullopt;
  // A stream older than this moves to the next replica when it has no call in flight.
  std::chrono::milliseconds stream_renewal = std::chrono::seconds(10);
  // Sets further channel arguments. They take precedence over the client's own.
  std::function<void(grpc::ChannelArguments&)> configure_channel = nullptr;
};

}  // namespace lanewise
