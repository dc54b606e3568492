"""A client's side of TLS."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from .errors import InvalidArgumentError

Pem: TypeAlias = str | bytes | os.PathLike[str]

_PEM_START = "-----BEGIN"


@dataclass(frozen=True, kw_only=True)
class Tls:
    """Each of `ca`, `cert` and `key` is a file's path, or the PEM itself."""

    ca: Pem | None = None  # Who signed the server's certificate. By default, gRPC's public roots.
    cert: Pem | None = None  # With `key`, for a server that asks callers for one.
    key: Pem | None = field(default=None, repr=False)
    # The name in the server's certificate. By default, the target's first host.
    server_name: str | None = None


def read_pems(tls: Tls) -> tuple[bytes | None, ...]:
    """Returns the three PEMs, in the order that grpc.ssl_channel_credentials takes them."""
    if (tls.cert is None) != (tls.key is None):
        raise InvalidArgumentError("tls: got only one of cert and key, expected both or neither")
    return (
        _read("ca", tls.ca, "CERTIFICATE"),
        _read("key", tls.key, "PRIVATE KEY"),
        _read("cert", tls.cert, "CERTIFICATE"),
    )


def _read(name: str, source: Pem | None, label: str) -> bytes | None:
    """Reads and checks a PEM, since gRPC would report a wrong file only as a failure to connect."""
    if source is None:
        return None
    if isinstance(source, str) and _PEM_START in source:
        source = source.encode()
    try:
        pem = source if isinstance(source, bytes) else Path(source).read_bytes()
    except OSError as error:
        raise InvalidArgumentError(f"tls.{name}: {error}") from None
    if f"{label}-----".encode() not in pem:
        raise InvalidArgumentError(f"tls.{name}: expected a {label.lower()} in PEM form")
    if b"ENCRYPTED PRIVATE" in pem or b",ENCRYPTED" in pem:
        raise InvalidArgumentError(f"tls.{name}: expected a private key with no password")
    return pem
