// The commands that ask servers about themselves, or change their models.
#include <iostream>

#include "absl/functional/function_ref.h"
#include "client/cli/commands.h"
#include "client/cli/report.h"
#include "client/cli/uploads.h"
#include "client/target.h"
#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

// `act` adds to the list of models that the server has reported. The first failure is returned.
absl::Status OnEachServer(const ConnectFlags& flags, const std::string& outcome, bool json,
                          absl::FunctionRef<absl::Status(const Client&, Report& models)> act) {
  LANEWISE_ASSIGN_OR_RETURN(const std::vector<Replica> addresses, ReplicasOf(flags.target()));
  Report reports = Report::array();
  absl::Status first_failure;
  for (const auto& [address, host] : addresses) {
    Report models = Report::array();
    const absl::StatusOr<Client> client = Connect(flags, address, host);
    const absl::Status status = client.ok() ? act(*client, models) : client.status();
    first_failure.Update(addresses.size() > 1 ? InContext(address, status) : status);
    reports.push_back({{"target", address}, {"ok", status.ok()}, {"models", models}});
    if (!status.ok()) reports.back()["error"] = status.ToString();
    if (json) continue;
    if (status.ok() || addresses.size() > 1)
      std::cout << Printable(address + ": " + (status.ok() ? outcome : status.ToString())) << "\n";
    for (const Report& model : models) PrintModel(model, std::cout);
  }
  if (json) std::cout << JsonText(reports);
  return first_failure;
}

}  // namespace

absl::Status ModelsCommand(const ConnectFlags& server, bool json) {
  LANEWISE_ASSIGN_OR_RETURN(const Client client, Connect(server, server.target()));
  LANEWISE_ASSIGN_OR_RETURN(const v1::ListModelsResponse listing, client.ListModels());
  Report models = Report::array();
  for (const v1::ModelInfo& model : listing.models()) models.push_back(ModelReport(model));
  Report built_in = Report::array();
  for (const v1::ModelInfo& model : listing.built_in()) built_in.push_back(ModelReport(model));
  if (json) {
    std::cout << JsonText({{"version", listing.version()},
                           {"isa", listing.isa()},
                           {"threads", listing.threads()},
                           {"models", models},
                           {"built_in", built_in}});
    return absl::OkStatus();
  }
  std::cout << Printable(absl::StrFormat("lanewise-server %s (isa %s, threads %d)",
                                         listing.version(), listing.isa(), listing.threads()))
            << "\n";
  for (const Report& model : models) PrintModel(model, std::cout);
  for (const Report& model : built_in) PrintModel(model, std::cout);
  return absl::OkStatus();
}

absl::Status HealthCommand(const ConnectFlags& servers, Probe probe, bool json) {
  return OnEachServer(servers, probe == Probe::kLive ? "live" : "ready", json,
                      [&](const Client& client, Report&) { return client.CheckHealth(probe); });
}

absl::Status UploadCommand(const ConnectFlags& servers, const std::string& manifest,
                           const std::vector<std::string>& names, bool json) {
  LANEWISE_ASSIGN_OR_RETURN(const std::vector<Upload> uploads, UploadsFrom(manifest, names));
  return OnEachServer(servers, "uploaded", json, [&](const Client& client, Report& models) {
    for (const auto& [config, file] : uploads) {
      const auto read = std::bind_front(&File::Read, file);
      LANEWISE_ASSIGN_OR_RETURN(
          const v1::ModelInfo model,
          InContext("model " + config.name(), client.UploadModel(config, file->size(), read)));
      models.push_back(ModelReport(model));
    }
    return absl::OkStatus();
  });
}

absl::Status UnloadCommand(const ConnectFlags& servers, const std::string& name, bool json) {
  return OnEachServer(servers, "unloaded " + name, json,
                      [&](const Client& client, Report&) { return client.UnloadModel(name); });
}

absl::Status ReloadCommand(const ConnectFlags& servers, bool json) {
  return OnEachServer(servers, "reloaded", json, [&](const Client& client, Report& models) {
    LANEWISE_ASSIGN_OR_RETURN(const std::vector<v1::ModelInfo> listing, client.Reload());
    for (const v1::ModelInfo& model : listing) models.push_back(ModelReport(model));
    return absl::OkStatus();
  });
}

}  // namespace lanewise
