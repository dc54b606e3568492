#include "absl/cleanup/cleanup.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/memory/allocator.h"
#include "server/models/load/manifest.h"
#include "server/observe/logging.h"
#include "server/rpc/calls/message_io.h"
#include "server/rpc/protocols/services.h"
#include "spdlog/spdlog.h"

namespace lanewise {
namespace {

using UploadRpc = BlockingRpc<v1::UploadModelResponse>;

// One message of an upload. It counts against the memory for models while it is held.
struct UploadMessage {
  // Reads the next message, or returns false at the end of the upload.
  absl::StatusOr<bool> Read(UploadRpc& rpc, Budget& budget) {
    constexpr int64_t kMostParts = 100'000;  // Enough for the longest chain.
    grpc::ByteBuffer bytes;
    if (!rpc.Read(bytes)) return false;
    memory = Lease(budget);
    LANEWISE_RETURN_IF_ERROR(ParseRequest(bytes, parsed, memory, kMostParts));
    return true;
  }

  Lease memory;
  v1::UploadModelRequest parsed;
};

absl::StatusOr<std::string> ReceiveFile(UploadRpc& rpc, const v1::UploadModelRequest& first,
                                        Budget& budget) {
  const int64_t size = first.size();
  std::string bytes;
  bytes.reserve(size);
  const auto append = [&](const std::string& chunk) {
    if (std::ssize(chunk) > size - std::ssize(bytes))
      return Invalid("chunk: goes past the ", size, " bytes that size gave");
    bytes += chunk;
    return absl::OkStatus();
  };
  LANEWISE_RETURN_IF_ERROR(append(first.chunk()));
  for (bool more = true; more;) {
    UploadMessage message;
    LANEWISE_ASSIGN_OR_RETURN(more, message.Read(rpc, budget));
    LANEWISE_RETURN_IF_ERROR(append(message.parsed.chunk()));
  }
  if (rpc.cancelled()) return absl::CancelledError("the upload was cancelled");
  if (std::ssize(bytes) < size)
    return Invalid("the upload ended after ", bytes.size(), " of its ", size, " bytes");
  return bytes;
}

absl::Status AnswerUploadModel(Backend& backend, UploadRpc& rpc) {
  const absl::Cleanup give_back = [] { GiveBackMemory(); };
  Budget& budget = backend.store.budget();
  UploadMessage first;
  LANEWISE_RETURN_IF_ERROR(first.Read(rpc, budget).status());
  if (!first.parsed.has_model()) return Invalid("model: missing from the first message");
  const v1::ModelConfig& config = first.parsed.model();
  LANEWISE_RETURN_IF_ERROR(CheckUploadedModel(config));
  const int64_t size = first.parsed.size();
  if (size <= 0) return Invalid("size: got ", size, ", expected the length of the weight file");
  LANEWISE_RETURN_IF_ERROR(first.memory.Grow(size));
  LANEWISE_ASSIGN_OR_RETURN(std::string bytes, ReceiveFile(rpc, first.parsed, budget));
  LANEWISE_ASSIGN_OR_RETURN(const auto model,
                            backend.store.Upload(config, File::InMemory(std::move(bytes))));
  first.memory.Set(0);
  LogModel("uploaded", config.name(), *model);
  v1::UploadModelResponse response;
  Describe(config.name(), {model, /*uploaded=*/true}, *response.mutable_model());
  rpc.Write(response);
  return absl::OkStatus();
}

absl::Status AnswerReload(Backend& backend, const v1::ReloadRequest& /*request*/,
                          v1::ReloadResponse& response) {
  LANEWISE_RETURN_IF_ERROR(ReloadModels(backend));
  const auto catalog = backend.store.catalog();
  for (const auto& [name, entry] : catalog->entries) Describe(name, entry, *response.add_models());
  return absl::OkStatus();
}

absl::Status AnswerUnloadModel(Backend& backend, const v1::UnloadModelRequest& request,
                               v1::UnloadModelResponse& /*response*/) {
  LANEWISE_RETURN_IF_ERROR(backend.store.Unload(request.name()));
  spdlog::info("unloaded model {}", Quote(request.name()));
  GiveBackMemory();
  return absl::OkStatus();
}

}  // namespace

absl::Status ReloadModels(Backend& backend) {
  auto before = backend.store.catalog();
  absl::Status status = CatchingOutOfMemory([&] { return backend.store.Reload(); });
  backend.metrics.CountReload(status.ok());
  if (status.ok()) {
    LogChanges(*before, *backend.store.catalog());
    spdlog::info("reloaded the manifest");
  } else {
    spdlog::error("reload failed, so the old models stay: {}", std::string(status.message()));
  }
  before.reset();
  GiveBackMemory();
  return status;
}

AdminService::AdminService(Backend& backend, bool enabled)
    : BlockingService(backend), enabled_(enabled) {
  const Access admins = std::bind_front(&AdminService::CheckAccess, this);
  Serve("Reload", admins, AnswerReload);
  ServeStream<v1::UploadModelResponse>("UploadModel", admins,
                                       std::bind_front(AnswerUploadModel, std::ref(backend)));
  Serve("UnloadModel", admins, AnswerUnloadModel);
}

absl::Status AdminService::CheckAccess(const grpc::ServerContext& context) const {
  if (!enabled_)
    return absl::PermissionDeniedError("the admin RPCs are off; start the server with --admin");
  return backend().tokens.CheckAdmin(context);
}

}  // namespace lanewise
