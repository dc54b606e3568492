// The flags that say which server to call, and how.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/client.h"

namespace lanewise {

struct ConnectFlags {
  std::vector<std::string> targets;  // Each may be a list itself.
  double timeout_seconds = 60;
  int max_attempts = ClientOptions().max_attempts;
  bool tls = false;  // Implied by any of the next four.
  std::string ca_file;
  std::string certificate_file;
  std::string key_file;
  std::string server_name;
  std::string token;
  std::string token_file;

  // All the targets as one list.
  std::string target() const;
};

// A client of `target`, which may be one of the flags' addresses or all of them. For TLS,
// `host` is the name that a numeric address was found by.
absl::StatusOr<Client> Connect(const ConnectFlags& flags, const std::string& target,
                               const std::string& host = "");

// What the server lists for a model. The error for an unknown one names those that there are.
absl::StatusOr<v1::ModelInfo> LookUpModel(const Client& client, const std::string& name);

}  // namespace lanewise
