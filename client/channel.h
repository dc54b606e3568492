// gRPC's channel, set up for Lanewise: balancing, retries, limits and TLS.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/options.h"
#include "grpcpp/channel.h"

namespace lanewise {

// The wait before a retry starts at kFirstBackoff, and grows by kBackoffFactor each time up to
// kLongestBackoff.
inline constexpr std::chrono::milliseconds kFirstBackoff(20);
inline constexpr std::chrono::milliseconds kLongestBackoff(1000);
inline constexpr int kBackoffFactor = 3;

struct Channel {
  std::shared_ptr<grpc::Channel> channel;
  bool has_replicas = false;
};

absl::StatusOr<Channel> OpenChannel(const std::string& target, const ClientOptions& options);

}  // namespace lanewise
