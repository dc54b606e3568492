"""Who may call over HTTP: holders of the key if there is one, and never another site's page."""

import hmac
import ipaddress
from collections.abc import Collection, Mapping
from http import HTTPStatus
from urllib.parse import urlsplit


class RefusedError(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


def _host_name(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


class Access:
    def __init__(self, key: str | None, host_names: Collection[str]) -> None:
        self._key = key
        self._host_names = {"localhost", *(name.lower() for name in host_names)}

    def check_site(self, headers: Mapping[str, str]) -> None:
        """Refuses a call from another site's page, which cannot hide its Origin header."""
        host, origin = headers.get("Host", ""), headers.get("Origin")
        if origin is not None and origin.partition("://")[2].lower() != host.lower():
            raise RefusedError(HTTPStatus.FORBIDDEN, "another site's page may not call this server")
        # A site can point its own name at this machine, and its page then counts as ours. Such a
        # page would not have the key.
        name = _host_name(host)
        if self._key is None and name not in self._host_names and not _is_address(name):
            raise RefusedError(
                HTTPStatus.FORBIDDEN,
                f"Host: got {name!r:.80}, expected an address, localhost or a name given to "
                "--allow-host",
            )

    def check_key(self, headers: Mapping[str, str]) -> None:
        if self._key is None:
            return
        scheme, _, given = headers.get("Authorization", "").partition(" ")
        matches = hmac.compare_digest(given.encode(errors="replace"), self._key.encode())
        if scheme.lower() != "bearer" or not matches:
            raise RefusedError(
                HTTPStatus.UNAUTHORIZED,
                "the API key is missing or wrong; send it as a bearer token",
            )
