// The C++ client.
//
//   lanewise::Client client("127.0.0.1:50051");
//   auto picks = client.HeadArgmax("codes", {.x = TensorView::Of<float>(hidden, {1, 1024})});
//   if (picks.ok()) Use(picks->index.values<int32_t>());
//
//   auto y = client.OpenStream().Async("up", DenseCall{.x = x});  // A std::future.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/caller.h"
#include "client/options.h"
#include "client/parts.h"
#include "client/sequence.h"
#include "lanewise/v1/manifest.pb.h"
#include "lanewise/v1/service.pb.h"

namespace lanewise {

class Connection;

enum class Probe { kReady, kLive };

// Thread-safe, and cheap to copy: copies share their connections. Calls fail with the server's own
// status, or with UNAVAILABLE if none can be reached.
class Client : public Caller {
 public:
  // `target` is HOST:PORT, unix:PATH, dns:///HOST:PORT, or several addresses with commas between.
  // Calls go to its addresses in turn. The first call connects.
  explicit Client(const std::string& target, const ClientOptions& options = {});

  // Why the target or the options cannot be used. Every call then fails with it.
  const absl::Status& status() const;

  // The same client with another timeout.
  Client WithTimeout(std::chrono::milliseconds timeout) const;

  // Its calls share one gRPC stream, to one replica at a time, and cost less when many are in
  // flight. If the stream breaks, it reopens and sends the unanswered calls again.
  Caller OpenStream() const;

  // Starts a call to a graph or a codec, which replies as its audio is ready. The timeout covers
  // the whole call, and so the time that its reader takes.
  Parts RunParts(absl::string_view model, const RunCall& input) const;

  // Opens a sequence to a codec, which its first chunk starts. The timeout is for each chunk, and
  // the fingerprint is as in a call.
  Sequence OpenSequence(absl::string_view model, absl::string_view fingerprint = "") const;

  absl::StatusOr<v1::ListModelsResponse> ListModels() const;

  // UNAVAILABLE if the server is not ready, or not live.
  absl::Status CheckHealth(Probe probe = Probe::kReady) const;

  // The calls below need a server with --admin. Each changes one replica, so they fail if the
  // target is a list or a "dns:" name.

  // Adds or replaces a model, which stays until it is unloaded or the server restarts.
  //
  // `file` is the content of a safetensors, npy or npz file, and `config` names no path.
  absl::StatusOr<v1::ModelInfo> UploadModel(const v1::ModelConfig& config,
                                            absl::string_view file) const;
  // The same for a file of `size` bytes that is read in pieces.
  using FileReader = std::function<absl::Status(int64_t offset, int64_t count, void* out)>;
  absl::StatusOr<v1::ModelInfo> UploadModel(const v1::ModelConfig& config, int64_t size,
                                            const FileReader& read) const;
  absl::Status UnloadModel(absl::string_view name) const;
  absl::StatusOr<std::vector<v1::ModelInfo>> Reload() const;

 private:
  Client(std::shared_ptr<Connection> connection, std::chrono::milliseconds timeout);

  std::shared_ptr<Connection> connection_;
};

}  // namespace lanewise
