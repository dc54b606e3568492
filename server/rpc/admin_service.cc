#include "server/rpc/admin_service.h"

#include <malloc.h>

#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/models/manifest.h"
#include "server/observe/logging.h"
#include "server/rpc/guarded.h"
#include "server/rpc/listing_services.h"
#include "spdlog/spdlog.h"

namespace lanewise {
namespace {

absl::StatusOr<std::shared_ptr<const Model>> Receive(
    const grpc::ServerContext& context, grpc::ServerReader<v1::UploadModelRequest>& reader,
    Backend& backend, v1::ModelConfig& config) {
  v1::UploadModelRequest message;
  const auto read = [&] {
    return backend.stalls.Watch(context, [&] { return reader.Read(&message); });
  };
  if (!read() || !message.has_model()) return Invalid("model: missing from the first message");
  config = message.model();
  LANEWISE_RETURN_IF_ERROR(CheckUploadedModel(config));
  const int64_t size = message.size();
  if (size <= 0) return Invalid("size: got ", size, ", expected the length of the weight file");
  Lease memory(backend.store.budget());
  LANEWISE_RETURN_IF_ERROR(memory.Grow(size));
  std::string bytes;
  bytes.reserve(size);
  do {
    if (std::ssize(message.chunk()) > size - std::ssize(bytes))
      return Invalid("chunk: goes past the ", size, " bytes that size gave");
    bytes += message.chunk();
  } while (read());
  if (context.IsCancelled()) return absl::CancelledError("the upload was cancelled");
  if (std::ssize(bytes) < size)
    return Invalid("the upload ended after ", bytes.size(), " of its ", size, " bytes");
  return backend.store.Upload(config, File::InMemory(std::move(bytes)));
}

// A load frees many pieces that are too small for malloc to give back by itself.
void ReturnFreeMemory() { malloc_trim(0); }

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
  ReturnFreeMemory();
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
  ReturnFreeMemory();
  return status;
}

AdminService::AdminService(Backend& backend, bool enabled)
    : BlockingService(backend), enabled_(enabled) {
  const Access admins = std::bind_front(&AdminService::CheckAccess, this);
  Serve("Reload", admins, AnswerReload);
  Serve("UnloadModel", admins, AnswerUnloadModel);
}

absl::Status AdminService::CheckAccess(const grpc::ServerContext& context) const {
  if (!enabled_)
    return absl::PermissionDeniedError("the admin RPCs are off; start the server with --admin");
  return backend().tokens.CheckAdmin(context);
}

grpc::Status AdminService::UploadModel(grpc::ServerContext* context,
                                       grpc::ServerReader<v1::UploadModelRequest>* reader,
                                       v1::UploadModelResponse* response) {
  return Guarded(CheckAccess(*context), [&] {
    v1::ModelConfig config;
    const auto model = Receive(*context, *reader, backend(), config);
    ReturnFreeMemory();
    LANEWISE_RETURN_IF_ERROR(model.status());
    LogModel("uploaded", config.name(), **model);
    Describe(config.name(), {*model, /*uploaded=*/true}, *response->mutable_model());
    return absl::OkStatus();
  });
}

}  // namespace lanewise
