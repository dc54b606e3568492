// Serves /metrics over HTTP. Debian builds prometheus-cpp's own server without IPv6.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "server/observe/metrics.h"
#include "server/rpc/connections/listener.h"

struct MHD_Daemon;

namespace lanewise {

class MetricsEndpoint {
 public:
  // `metrics` outlives it.
  static absl::StatusOr<std::unique_ptr<MetricsEndpoint>> Start(std::unique_ptr<Listener> listener,
                                                                Metrics& metrics);
  ~MetricsEndpoint();

  Listener& listener() { return *listener_; }

 private:
  MetricsEndpoint(std::unique_ptr<Listener> listener, MHD_Daemon* daemon)
      : listener_(std::move(listener)), daemon_(daemon) {}

  const std::unique_ptr<Listener> listener_;
  MHD_Daemon* const daemon_;
};

}  // namespace lanewise
