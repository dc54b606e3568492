#include "server/rpc/connections/tokens.h"

#include <openssl/sha.h>

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/base/status_macros.h"
#include "server/weights/file.h"

namespace lanewise {
namespace {

using Digest = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

constexpr int64_t kMaxFileBytes = 1 << 20;

// Tokens are compared by their digests, so that the time which a comparison takes reveals nothing
// about a token.
Digest DigestOf(absl::string_view token) {
  Digest digest;
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data());
  return digest;
}

absl::StatusOr<std::vector<Digest>> ReadTokens(const std::filesystem::path& path) {
  std::vector<Digest> digests;
  if (path.empty()) return digests;
  LANEWISE_ASSIGN_OR_RETURN(const std::string text, ReadSmallFile(path, kMaxFileBytes));
  int number = 0;
  for (absl::string_view line : absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"), '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (!absl::c_all_of(line, absl::ascii_isgraph)) {
      return Invalid("line ", number, ": expected one token, in ASCII with no spaces");
    }
    if (!line.empty()) digests.push_back(DigestOf(line));
  }
  if (digests.empty()) return Invalid("holds no token");
  return digests;
}

absl::StatusOr<Digest> Presented(const grpc::ServerContextBase& context) {
  constexpr absl::string_view kScheme = "Bearer ";
  const auto found = context.client_metadata().find("authorization");
  const absl::string_view value =
      found == context.client_metadata().end()
          ? ""
          : absl::string_view(found->second.data(), found->second.size());
  if (!absl::StartsWithIgnoreCase(value, kScheme)) {
    return absl::UnauthenticatedError(
        "this server needs the metadata \"authorization: Bearer TOKEN\"");
  }
  return DigestOf(absl::StripAsciiWhitespace(value.substr(kScheme.size())));
}

absl::Status Unknown() {
  return absl::UnauthenticatedError("the bearer token is not one of this server's");
}

}  // namespace

absl::Status Tokens::Load() {
  LANEWISE_ASSIGN_OR_RETURN(Digests callers, InContext("--token-file: " + callers_file_.string(),
                                                       ReadTokens(callers_file_)));
  LANEWISE_ASSIGN_OR_RETURN(
      Digests admins,
      InContext("--admin-token-file: " + admins_file_.string(), ReadTokens(admins_file_)));
  if (absl::c_find_first_of(callers, admins) != callers.end()) {
    return Invalid("--admin-token-file: shares a token with --token-file, expected separate ones");
  }
  const std::lock_guard lock(mutex_);
  callers_ = std::move(callers);
  admins_ = std::move(admins);
  return absl::OkStatus();
}

absl::Status Tokens::CheckCaller(const grpc::ServerContextBase& context) const {
  if (!required()) return absl::OkStatus();
  LANEWISE_ASSIGN_OR_RETURN(const Digest digest, Presented(context));
  const std::lock_guard lock(mutex_);
  return absl::c_linear_search(callers_, digest) || absl::c_linear_search(admins_, digest)
             ? absl::OkStatus()
             : Unknown();
}

absl::Status Tokens::CheckAdmin(const grpc::ServerContextBase& context) const {
  if (callers_file_.empty() && admins_file_.empty()) return absl::OkStatus();
  LANEWISE_ASSIGN_OR_RETURN(const Digest digest, Presented(context));
  const std::lock_guard lock(mutex_);
  if (absl::c_linear_search(admins_, digest)) return absl::OkStatus();
  return absl::c_linear_search(callers_, digest)
             ? absl::PermissionDeniedError("this RPC needs an admin token")
             : Unknown();
}

}  // namespace lanewise
