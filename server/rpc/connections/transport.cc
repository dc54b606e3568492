#include "server/rpc/connections/transport.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <algorithm>
#include <climits>

#include "grpcpp/resource_quota.h"
#include "kernels/base/status_macros.h"
#include "proto/wire.h"
#include "server/weights/file.h"

namespace lanewise {
namespace {

constexpr int64_t kMaxPemBytes = 4 << 20;
// Enough threads for the RPCs that Backend::blocking_rpcs allows, and some more with which to
// refuse others.
constexpr int kMaxBlockingThreads = 1280;

template <typename T>
struct Pem {
  std::string text;
  std::shared_ptr<T> first;
};

// Reads and parses a PEM file, so that an error can name it. gRPC would say only that it could not
// start.
template <typename T>
absl::StatusOr<Pem<T>> ReadPem(const char* flag, const std::filesystem::path& path,
                               const char* what, T* (*read)(BIO*, T**, pem_password_cb*, void*),
                               void (*release)(T*)) {
  const std::string context = absl::StrCat(flag, ": ", path.string());
  Pem<T> pem;
  LANEWISE_ASSIGN_OR_RETURN(pem.text, InContext(context, ReadSmallFile(path, kMaxPemBytes)));
  const std::unique_ptr<BIO, int (*)(BIO*)> input(
      BIO_new_mem_buf(pem.text.data(), static_cast<int>(pem.text.size())), BIO_free);
  const auto no_password = [](char*, int, int, void*) { return -1; };
  pem.first.reset(read(input.get(), nullptr, no_password, nullptr), release);
  ERR_clear_error();
  if (pem.first == nullptr) return Invalid(context, ": expected ", what, " in PEM form");
  return pem;
}

absl::StatusOr<Pem<X509>> ReadCertificate(const char* flag, const std::filesystem::path& path) {
  return ReadPem(flag, path, "a certificate", PEM_read_bio_X509, X509_free);
}

int Milliseconds(std::chrono::milliseconds time) {
  return time.count() == 0 ? INT_MAX : static_cast<int>(std::min<int64_t>(time.count(), INT_MAX));
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> CredentialsFrom(const TlsFiles& files) {
  if (files.certificate.empty() && files.key.empty() && files.client_ca.empty())
    return grpc::InsecureServerCredentials();
  if (files.certificate.empty() || files.key.empty())
    return Invalid("TLS needs both --tls-cert and --tls-key");
  LANEWISE_ASSIGN_OR_RETURN(const auto certificate,
                            ReadCertificate("--tls-cert", files.certificate));
  LANEWISE_ASSIGN_OR_RETURN(const auto key,
                            ReadPem("--tls-key", files.key, "a private key with no password",
                                    PEM_read_bio_PrivateKey, EVP_PKEY_free));
  if (X509_check_private_key(certificate.first.get(), key.first.get()) != 1) {
    return Invalid("--tls-key: is not the key of the first certificate in --tls-cert");
  }
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({key.text, certificate.text});
  if (!files.client_ca.empty()) {
    LANEWISE_ASSIGN_OR_RETURN(const auto authority,
                              ReadCertificate("--tls-client-ca", files.client_ca));
    options.pem_root_certs = authority.text;
    options.client_certificate_request = GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
  }
  return grpc::SslServerCredentials(options);
}

void Configure(const TransportOptions& options, int64_t call_memory, grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.SetMaxSendMessageSize(kMaxMessageBytes);
  // Past its quota, gRPC closes connections and streams at random. The quota is set high, so that
  // MemoryGuard acts first.
  const int64_t buffer_bytes = 2 * call_memory + 2 * int64_t{kMaxMessageBytes};
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(buffer_bytes).SetMaxThreads(kMaxBlockingThreads));
  for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP}) {
    builder.SetCompressionAlgorithmSupportStatus(algorithm, options.accept_compression);
  }
  const std::pair<const char*, int> arguments[] = {
      {GRPC_ARG_KEEPALIVE_TIME_MS, Milliseconds(options.keepalive)},
      {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000},
      {GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1},
      {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
      // By default a caller that pings more than every five minutes is cut off.
      {GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000},
      // gRPC adds jitter, and lets calls and streams that have begun go on.
      {GRPC_ARG_MAX_CONNECTION_AGE_MS, Milliseconds(options.max_connection_age)},
      {GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 20'000},
      {GRPC_ARG_MAX_CONCURRENT_STREAMS, 4096},
      {GRPC_ARG_ENABLE_CHANNELZ, 0},
  };
  for (const auto& [name, value] : arguments) builder.AddChannelArgument(name, value);
}

}  // namespace lanewise
