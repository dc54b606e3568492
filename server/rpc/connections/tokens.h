// Bearer tokens.
#pragma once

#include <array>
#include <filesystem>
#include <mutex>
#include <vector>

#include "absl/status/status.h"
#include "grpcpp/server_context.h"

namespace lanewise {

// Thread-safe. A file has one token on each line, so that old and new can overlap in a rotation.
// Only their digests are kept, and no message ever holds one.
class Tokens {
 public:
  // With no file for callers, they need no token. An admin token also serves for calls.
  Tokens(std::filesystem::path callers, std::filesystem::path admins)
      : callers_file_(std::move(callers)), admins_file_(std::move(admins)) {}

  // Reads the files. If that fails, the old tokens stay. Before the first success, every call that
  // needs a token is refused.
  absl::Status Load();

  bool required() const { return !callers_file_.empty(); }
  absl::Status CheckCaller(const grpc::ServerContextBase& context) const;
  absl::Status CheckAdmin(const grpc::ServerContextBase& context) const;

 private:
  using Digests = std::vector<std::array<unsigned char, 32>>;

  const std::filesystem::path callers_file_;
  const std::filesystem::path admins_file_;
  mutable std::mutex mutex_;
  Digests callers_;
  Digests admins_;
};

}  // namespace lanewise
