"""From the addresses that a caller gives to the one string that gRPC takes."""

import contextlib
import ipaddress
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass

from .errors import InvalidArgumentError, UnavailableError


@dataclass(frozen=True)
class Target:
    addresses: tuple[str, ...]  # As given.
    uri: str
    names_replicas: bool  # It is a list, or a name that the caller marked with "dns:".
    avoids_proxy: bool

    def __str__(self) -> str:
        return ",".join(self.addresses)


def parse_target(given: str | Sequence[str]) -> Target:
    text = given if isinstance(given, str) else ",".join(given)
    addresses = tuple(address.strip() for address in text.split(","))
    if len(addresses) > 1:
        # A list avoids any HTTP proxy, which would be asked to connect to all of it as one name.
        return Target(addresses, _list_uri(addresses), names_replicas=True, avoids_proxy=True)
    (address,) = addresses
    if re.fullmatch(r"unix:.+", address):
        return Target(addresses, address, names_replicas=False, avoids_proxy=True)
    scheme = re.match(r"dns:(//[^/]*/)?(?=.*:)", address)
    host, _ = _split(address[scheme.end() :] if scheme else address)
    uri = address if scheme else f"dns:///{address}"
    return Target(addresses, uri, names_replicas=bool(scheme), avoids_proxy=_is_local(host))


def _split(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([^\]\s]+)\]|([^:/\s\[\]]+)):([0-9]{1,5})", address)
    if not match or not 0 < int(match[3]) < 65536:
        raise InvalidArgumentError(
            f"target: got {address!r}, expected HOST:PORT, unix:PATH, dns:///HOST:PORT "
            "or a list of HOST:PORT"
        )
    return match[1] or match[2], int(match[3])


def _is_local(host: str) -> bool:
    """Whether the host means this machine. An HTTP proxy would take such a name for itself."""
    with contextlib.suppress(OSError, ValueError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # Short forms, such as 127.1 and 0.
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower().removesuffix(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _list_uri(addresses: Sequence[str]) -> str:
    found: dict[tuple[str, int], None] = {}
    for host, port in [_split(address) for address in addresses]:
        try:
            entries = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise UnavailableError(f"target: cannot resolve {host!r}: {error}") from None
        found |= {(str(entry[4][0]), port): None for entry in entries}
    if not any(":" in ip for ip, _ in found):
        return "ipv4:" + ",".join(f"{ip}:{port}" for ip, port in found)
    # A list has one scheme, so IPv4 addresses take their mapped form.
    return "ipv6:" + ",".join(
        f"[{'' if ':' in ip else '::ffff:'}{ip}]:{port}" for ip, port in found
    )
