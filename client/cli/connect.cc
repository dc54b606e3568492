#include "client/cli/connect.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "proto/wire.h"
#include "server/weights/file.h"

namespace lanewise {
namespace {

absl::StatusOr<std::string> ReadText(const char* flag, const std::string& path) {
  constexpr int64_t kMostBytes = 4 << 20;
  if (path.empty()) return "";
  LANEWISE_ASSIGN_OR_RETURN(const std::string text, InContext(absl::StrCat(flag, ": ", path),
                                                              ReadSmallFile(path, kMostBytes)));
  const absl::string_view content = absl::StripPrefix(text, "\xEF\xBB\xBF");
  if (absl::StripAsciiWhitespace(content).empty()) return Invalid(flag, ": ", path, ": is empty");
  return std::string(content);
}

// Takes the first token of a file, so that the server's own token file can be used.
std::string FirstToken(absl::string_view text) {
  for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace()))
    return std::string(absl::StripAsciiWhitespace(line));
  return "";
}

}  // namespace

std::string ConnectFlags::target() const {
  return targets.empty() ? kDefaultAddress : absl::StrJoin(targets, ",");
}

absl::StatusOr<Client> Connect(const ConnectFlags& flags, const std::string& target,
                               const std::string& host) {
  ClientOptions options = {
      .timeout = std::chrono::milliseconds(std::lround(flags.timeout_seconds * 1e3)),
      .max_attempts = flags.max_attempts};
  LANEWISE_ASSIGN_OR_RETURN(const std::string tokens, ReadText("--token-file", flags.token_file));
  options.token = tokens.empty() ? flags.token : FirstToken(tokens);
  TlsOptions tls = {.server_name = flags.server_name};
  LANEWISE_ASSIGN_OR_RETURN(tls.ca_pem, ReadText("--tls-ca", flags.ca_file));
  LANEWISE_ASSIGN_OR_RETURN(tls.cert_pem, ReadText("--tls-cert", flags.certificate_file));
  LANEWISE_ASSIGN_OR_RETURN(tls.key_pem, ReadText("--tls-key", flags.key_file));
  if (flags.tls || !(tls.ca_pem + tls.cert_pem + tls.key_pem + tls.server_name).empty())
    options.tls = std::move(tls);
  if (options.tls && flags.server_name.empty()) options.tls->server_name = host;
  Client client(target, options);
  LANEWISE_RETURN_IF_ERROR(client.status());
  return client;
}

absl::StatusOr<v1::ModelInfo> LookUpModel(const Client& client, const std::string& name) {
  LANEWISE_ASSIGN_OR_RETURN(const v1::ListModelsResponse listing, client.ListModels());
  for (const auto* models : {&listing.models(), &listing.built_in()}) {
    for (const v1::ModelInfo& model : *models) {
      if (model.name() == name) return model;
    }
  }
  // Calling the unknown model gets the server's own error, which lists its models.
  LANEWISE_RETURN_IF_ERROR(client.Run(name, {}).status());
  return absl::NotFoundError("the server does not list model " + Quote(name));
}

}  // namespace lanewise
