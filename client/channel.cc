#include "client/channel.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "client/target.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "kernels/base/status_macros.h"
#include "proto/wire.h"

namespace lanewise {
namespace {

constexpr int kMostAttempts = 5;  // gRPC would silently lower any more to this.

// Calls have no side effects, so any may run twice. A proxy may end one as CANCELLED when it loses
// the replica. Streams and admin RPCs are left out.
std::string ServiceConfig(int max_attempts, bool health_checks) {
  std::string config = R"({"loadBalancingConfig": [{"round_robin": {}}])";
  if (health_checks) config += R"(, "healthCheckConfig": {"serviceName": ""})";
  if (max_attempts > 1) {
    absl::StrAppendFormat(&config, R"(, "methodConfig": [
        {"name": [{"service": "lanewise.v1.Lanewise", "method": "Stream"}]},
        {"name": [{"service": "lanewise.v1.Lanewise"}], "retryPolicy": {
          "maxAttempts": %d, "initialBackoff": "%.3fs", "maxBackoff": "%.3fs",
          "backoffMultiplier": %d, "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"]}}])",
                          max_attempts, kFirstBackoff.count() / 1e3, kLongestBackoff.count() / 1e3,
                          kBackoffFactor);
  }
  return config + "}";
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> Credentials(
    const std::optional<TlsOptions>& tls) {
  if (!tls) return grpc::InsecureChannelCredentials();
  const std::pair<const char*, const std::string&> pems[] = {
      {"CA", tls->ca_pem}, {"certificate", tls->cert_pem}, {"key", tls->key_pem}};
  for (const auto& [name, pem] : pems) {
    if (!pem.empty() && !absl::StrContains(pem, "-----BEGIN "))
      return Invalid("the TLS ", name, " is not in PEM form");
  }
  if (tls->cert_pem.empty() != tls->key_pem.empty())
    return Invalid("mutual TLS needs both a certificate and its key");
  return grpc::SslCredentials({tls->ca_pem, tls->key_pem, tls->cert_pem});
}

// Lists the arguments that the caller has set, so that none is set twice. Versions of gRPC differ
// in which of the two they would take.
std::set<std::string> NamesIn(const grpc::ChannelArguments& arguments) {
  const grpc_channel_args plain = arguments.c_channel_args();
  std::set<std::string> names;
  for (size_t i = 0; i < plain.num_args; ++i) names.insert(plain.args[i].key);
  return names;
}

grpc::ChannelArguments Arguments(const Target& target, const ClientOptions& options) {
  grpc::ChannelArguments arguments;
  if (options.configure_channel) options.configure_channel(arguments);
  const std::set<std::string> taken = NamesIn(arguments);
  const std::pair<const char*, int> numbers[] = {
      {GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, kMaxMessageBytes},
      {GRPC_ARG_MAX_SEND_MESSAGE_LENGTH, kMaxMessageBytes},
      // By default, a request of over 256 KiB is never retried.
      {GRPC_ARG_PER_RPC_RETRY_BUFFER_SIZE, 2 * kMaxMessageBytes},
      // By default, a replica that comes back may wait two minutes for calls.
      {GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100},
      {GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000},
      {GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000},
      // Finds a machine that vanished under a call or a stream.
      {GRPC_ARG_KEEPALIVE_TIME_MS, 30'000},
      {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000},
      {"grpc.http2.ping_timeout_ms", 20'000},  // Later versions of gRPC go by this one.
      {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
      // Each client has connections of its own.
      {GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1},
      {GRPC_ARG_ENABLE_HTTP_PROXY, target.is_direct ? 0 : 1},
      {GRPC_ARG_ENABLE_CHANNELZ, 0},
  };
  for (const auto& [name, value] : numbers) {
    if (!taken.contains(name)) arguments.SetInt(name, value);
  }
  const bool named = options.tls && !options.tls->server_name.empty();
  const std::pair<const char*, std::string> texts[] = {
      {GRPC_ARG_SERVICE_CONFIG,
       ServiceConfig(options.max_attempts, options.health_checks.value_or(target.has_replicas))},
      {GRPC_ARG_DEFAULT_AUTHORITY, named ? options.tls->server_name : target.authority},
  };
  for (const auto& [name, value] : texts) {
    if (!taken.contains(name) && !value.empty()) arguments.SetString(name, value);
  }
  return arguments;
}

}  // namespace

absl::StatusOr<Channel> OpenChannel(const std::string& target, const ClientOptions& options) {
  if (options.max_attempts < 1 || options.max_attempts > kMostAttempts)
    return Invalid("max_attempts: got ", options.max_attempts, ", expected 1 to ", kMostAttempts);
  // gRPC would abort the program on such a token.
  if (!std::all_of(options.token.begin(), options.token.end(), absl::ascii_isprint))
    return Invalid("the token has a line break or another character that is not printable ASCII");
  LANEWISE_ASSIGN_OR_RETURN(const Target parsed, ParseTarget(target));
  LANEWISE_ASSIGN_OR_RETURN(const auto credentials, Credentials(options.tls));
  return Channel{grpc::CreateCustomChannel(parsed.uri, credentials, Arguments(parsed, options)),
                 parsed.has_replicas};
}

}  // namespace lanewise
