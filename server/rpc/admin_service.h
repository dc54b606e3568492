// lanewise.v1.Admin: the RPCs that change the models. They may block for as long as a load takes.
#pragma once

#include "lanewise/v1/admin.grpc.pb.h"
#include "server/rpc/blocking_service.h"

namespace lanewise {

class AdminService final : public BlockingService<v1::Admin> {
 public:
  AdminService(Backend& backend, bool enabled);

 private:
  absl::Status CheckAccess(const grpc::ServerContext& context) const;

  const bool enabled_;
};

// Reloads the manifest, and logs and counts the outcome.
absl::Status ReloadModels(Backend& backend);

}  // namespace lanewise
