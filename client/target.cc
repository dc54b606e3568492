#include "client/target.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>

#include <memory>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

bool IsSocket(absl::string_view address) { return absl::StartsWith(address, "unix:"); }

struct HostAndPort {
  std::string host;  // Without the brackets of an IPv6 address.
  int port = 0;
};

absl::StatusOr<HostAndPort> SplitHostAndPort(absl::string_view address, const char* expected) {
  const size_t colon = address.rfind(':');
  absl::string_view host = address.substr(0, colon);
  const absl::string_view port = address.substr(colon + 1);
  const bool bracketed = absl::StartsWith(host, "[") && absl::EndsWith(host, "]");
  if (bracketed) host = host.substr(1, host.size() - 2);
  int number = 0;
  if (colon == std::string::npos || IsSocket(address) || host.empty() ||
      host.find_first_of(bracketed ? "/[] \t\r\n" : ":/[] \t\r\n") != std::string::npos ||
      !absl::c_all_of(port, absl::ascii_isdigit) || !absl::SimpleAtoi(port, &number) ||
      number < 1 || number > 65535) {
    return Invalid("target: got ", Quote(address), ", expected ", expected);
  }
  return HostAndPort{std::string(host), number};
}

// Whether the host means this machine, which to an HTTP proxy would mean the proxy's own.
bool IsThisMachine(const std::string& host) {
  const auto is_local_ipv4 = [](uint32_t address) { return address == 0 || address >> 24 == 127; };
  if (in_addr ipv4 = {}; inet_aton(host.c_str(), &ipv4) != 0)
    return is_local_ipv4(ntohl(ipv4.s_addr));
  if (in6_addr ipv6 = {}; inet_pton(AF_INET6, host.c_str(), &ipv6) == 1) {
    return IN6_IS_ADDR_LOOPBACK(&ipv6) || IN6_IS_ADDR_UNSPECIFIED(&ipv6) ||
           (IN6_IS_ADDR_V4MAPPED(&ipv6) && is_local_ipv4(ntohl(ipv6.s6_addr32[3])));
  }
  const absl::string_view name = absl::StripSuffix(host, ".");
  return absl::EqualsIgnoreCase(name.substr(name.rfind('.') + 1), "localhost");
}

// Appends each of a HOST:PORT's numeric addresses. IPv6 ones are in brackets.
absl::Status Resolve(const std::string& address, std::vector<std::string>& numeric) {
  LANEWISE_ASSIGN_OR_RETURN(
      const HostAndPort split,
      SplitHostAndPort(address, "HOST:PORT; in a list, all or none may be unix:PATH"));
  const auto& [host, number] = split;
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first); error != 0) {
    return absl::UnavailableError(
        absl::StrCat("cannot resolve ", Quote(host), ": ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    char text[NI_MAXHOST] = {};
    getnameinfo(each->ai_addr, each->ai_addrlen, text, sizeof(text), nullptr, 0, NI_NUMERICHOST);
    std::string found = each->ai_family == AF_INET6 ? absl::StrCat("[", text, "]:", number)
                                                    : absl::StrCat(text, ":", number);
    if (!absl::c_linear_search(numeric, found)) numeric.push_back(std::move(found));
  }
  return absl::OkStatus();
}

absl::StatusOr<Target> ParseList(const std::vector<std::string>& addresses) {
  Target list = {.authority = "localhost", .has_replicas = true, .is_direct = true};
  if (absl::c_all_of(addresses, IsSocket)) {
    list.uri = "unix:" + absl::StrJoin(addresses, ",", [](std::string* out, absl::string_view at) {
                 absl::StrAppend(out, absl::StripPrefix(absl::StripPrefix(at, "unix:"), "//"));
               });
    return list;
  }
  std::vector<std::string> numeric;
  for (const std::string& address : addresses) LANEWISE_RETURN_IF_ERROR(Resolve(address, numeric));
  const bool ipv6 = absl::c_any_of(numeric, [](const std::string& at) { return at[0] == '['; });
  for (std::string& address : numeric) {
    if (ipv6 && address[0] != '[') address = "[::ffff:" + address.insert(address.rfind(':'), "]");
  }
  list.uri = absl::StrCat(ipv6 ? "ipv6:" : "ipv4:", absl::StrJoin(numeric, ","));
  list.authority = addresses[0];
  return list;
}

// gRPC's own "ipv4:" and "ipv6:" lists give their plain addresses.
std::vector<std::string> SplitAddresses(absl::string_view target) {
  if (!absl::StrContains(target, ',')) return {std::string(target)};
  if (!absl::ConsumePrefix(&target, "ipv4:")) absl::ConsumePrefix(&target, "ipv6:");
  std::vector<std::string> addresses = absl::StrSplit(target, ',');
  for (std::string& address : addresses) absl::StripAsciiWhitespace(&address);
  return addresses;
}

}  // namespace

absl::StatusOr<std::vector<Replica>> ReplicasOf(const std::string& target) {
  std::vector<Replica> replicas;
  for (const std::string& address : SplitAddresses(target)) {
    absl::string_view name = address;
    if (!absl::ConsumePrefix(&name, "dns:///")) {
      replicas.push_back({address});
      continue;
    }
    std::vector<std::string> numeric;
    LANEWISE_RETURN_IF_ERROR(Resolve(std::string(name), numeric));
    for (const std::string& each : numeric) replicas.push_back({each, std::string(name)});
  }
  return replicas;
}

absl::StatusOr<Target> ParseTarget(const std::string& target) {
  const std::vector<std::string> addresses = SplitAddresses(target);
  if (addresses.size() > 1) return ParseList(addresses);
  if ((IsSocket(target) && target != "unix:") || absl::StartsWith(target, "unix-abstract:"))
    return Target{.uri = target, .is_direct = true};
  // A host may be called "dns", so a scheme is one only if a port follows later.
  absl::string_view address = target;
  const bool has_scheme = address.find(':') != address.rfind(':');
  const bool is_dns = has_scheme && absl::ConsumePrefix(&address, "dns:");
  if (is_dns && absl::StartsWith(address, "//")) {
    address.remove_prefix(address.find('/', 2) + 1);  // Any name server comes before the slash.
  } else if (has_scheme && !is_dns && !absl::ConsumePrefix(&address, "ipv4:")) {
    absl::ConsumePrefix(&address, "ipv6:");
  }
  LANEWISE_ASSIGN_OR_RETURN(
      const HostAndPort split,
      SplitHostAndPort(address, "HOST:PORT, unix:PATH, dns:///HOST:PORT or a list of HOST:PORT"));
  return Target{.uri = target, .has_replicas = is_dns, .is_direct = IsThisMachine(split.host)};
}

}  // namespace lanewise
