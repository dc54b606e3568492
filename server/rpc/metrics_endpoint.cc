#include "server/rpc/metrics_endpoint.h"

#include <microhttpd.h>

#include "kernels/base/status_macros.h"
#include "prometheus/text_serializer.h"

namespace lanewise {
namespace {

constexpr unsigned kMostScrapers = 64;
constexpr unsigned kScraperIdleSeconds = 5;

MHD_Result AnswerScraper(void* metrics, MHD_Connection* connection, const char* url,
                         const char* /*method*/, const char* /*version*/, const char* /*body*/,
                         size_t* /*body_size*/, void** /*state*/) {
  const bool found = absl::string_view(url) == "/metrics";
  std::string text =
      found ? prometheus::TextSerializer().Serialize(static_cast<Metrics*>(metrics)->Collect())
            : "This server has only /metrics.\n";
  const std::unique_ptr<MHD_Response, void (*)(MHD_Response*)> response(
      MHD_create_response_from_buffer(text.size(), text.data(), MHD_RESPMEM_MUST_COPY),
      MHD_destroy_response);
  if (response == nullptr) return MHD_NO;
  MHD_add_response_header(response.get(), "Content-Type",
                          "text/plain; version=0.0.4; charset=utf-8");
  return MHD_queue_response(connection, found ? MHD_HTTP_OK : MHD_HTTP_NOT_FOUND, response.get());
}

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsEndpoint>> MetricsEndpoint::Start(
    std::unique_ptr<Listener> listener, Metrics& metrics) {
  MHD_Daemon* const daemon = MHD_start_daemon(
      MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_NO_LISTEN_SOCKET | MHD_USE_ITC, 0, nullptr, nullptr,
      AnswerScraper, &metrics, MHD_OPTION_CONNECTION_LIMIT, kMostScrapers,
      MHD_OPTION_CONNECTION_TIMEOUT, kScraperIdleSeconds, MHD_OPTION_END);
  if (daemon == nullptr) return absl::InternalError("the HTTP server could not start");
  std::unique_ptr<MetricsEndpoint> endpoint(new MetricsEndpoint(std::move(listener), daemon));
  LANEWISE_RETURN_IF_ERROR(endpoint->listener_->Start([daemon](int /*listening*/, int connection) {
    SocketAddress scraper = {.size = sizeof(sockaddr_storage)};
    getpeername(connection, reinterpret_cast<sockaddr*>(&scraper.storage), &scraper.size);
    // The result is ignored, since libmicrohttpd closes a connection that it cannot take.
    MHD_add_connection(daemon, connection, scraper.get(), scraper.size);
  }));
  return endpoint;
}

MetricsEndpoint::~MetricsEndpoint() {
  listener_->Stop();
  MHD_stop_daemon(daemon_);
}

}  // namespace lanewise
