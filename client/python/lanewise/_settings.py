"""The connection policy, which the C++ client shares."""

import json
import math
import random
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import grpc

from ._target import Target
from ._wire import MAX_MESSAGE_BYTES
from .errors import InvalidArgumentError, LanewiseError, from_status
from .tls import Tls, read_pems

# A proxy may end a call as CANCELLED when it loses the replica.
RETRIED = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
# The codes with which a stream ends when its replica is lost. The server never sends the last two,
# but a proxy does.
LOST = (*RETRIED, grpc.StatusCode.UNKNOWN, grpc.StatusCode.INTERNAL)
FIRST_BACKOFF, BACKOFF_FACTOR, MAX_BACKOFF = 0.02, 3, 1
# gRPC silently lowers a larger number to this.
_MOST_ATTEMPTS = 5
# A timeout of more seconds than this counts as none, since a stream's field holds only 2^32 ms.
_LONGEST_TIMEOUT = 4e6

_CHANNEL_OPTIONS: dict[str, int | str] = {
    "grpc.max_send_message_length": MAX_MESSAGE_BYTES,
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    # A larger request is never retried, and the default is 256 KiB.
    "grpc.per_rpc_retry_buffer_size": 2 * MAX_MESSAGE_BYTES,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 2000,
    "grpc.dns_min_time_between_resolutions_ms": 1000,
    "grpc.keepalive_time_ms": 30_000,
    "grpc.keepalive_timeout_ms": 20_000,
    # Current gRPC waits this long for a ping, by default a minute, whatever the line above says.
    "grpc.http2.ping_timeout_ms": 20_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.enable_channelz": 0,
    # Without this, clients would share connections with each other, and with those from before a
    # fork.
    "grpc.use_local_subchannel_pool": 1,
}


def backoff(failures: int) -> float:
    """The seconds to wait before the next attempt, after one or more have failed."""
    seconds = min(FIRST_BACKOFF * math.pow(BACKOFF_FACTOR, failures - 1), MAX_BACKOFF)
    return seconds * random.uniform(0.8, 1.2)


@dataclass
class Settings:
    """Plain data, checked when it is made, that can be pickled."""

    target: Target
    timeout: float
    max_attempts: int
    health_checks: bool | None
    tls: Tls | None
    token: str | None = field(repr=False)
    channel_options: Mapping[str, int | str]

    def __post_init__(self) -> None:
        if not self.timeout > 0:
            raise InvalidArgumentError(f"timeout: got {self.timeout}, expected seconds above 0")
        if self.max_attempts not in range(1, _MOST_ATTEMPTS + 1):
            raise InvalidArgumentError(
                f"max_attempts: got {self.max_attempts!r}, expected 1 to {_MOST_ATTEMPTS}"
            )
        self.default_seconds = self.seconds(self.timeout)
        self._pems = read_pems(self.tls) if self.tls else None
        self.metadata: tuple[tuple[str, str], ...] | None = None
        if self.token is not None:
            # gRPC's own complaint would quote the token.
            if not re.fullmatch(r"[ -~]+", self.token.strip()):
                raise InvalidArgumentError("token: expected one line of printable ASCII")
            self.metadata = (("authorization", f"Bearer {self.token.strip()}"),)

    def seconds(self, timeout: float | None) -> float | None:
        """Returns how long a call that asks for `timeout` may take, or None if it has no limit."""
        seconds = self.timeout if timeout is None else timeout
        if math.isnan(seconds):
            raise InvalidArgumentError("timeout: got nan, expected seconds")
        return max(seconds, 0) if seconds < _LONGEST_TIMEOUT else None

    def open_channel(self, api: Any) -> Any:
        """Opens a channel through `api`, which is the module grpc or grpc.aio."""
        options = _CHANNEL_OPTIONS | {"grpc.service_config": json.dumps(self._service_config())}
        if self.target.avoids_proxy:
            options["grpc.enable_http_proxy"] = 0
        if self.tls and self.tls.server_name:
            options["grpc.ssl_target_name_override"] = self.tls.server_name
        elif len(self.target.addresses) > 1:
            options["grpc.default_authority"] = self.target.addresses[0]
        pairs = list({**options, **self.channel_options}.items())
        if self._pems is None:
            return api.insecure_channel(self.target.uri, pairs)
        return api.secure_channel(self.target.uri, grpc.ssl_channel_credentials(*self._pems), pairs)

    def _service_config(self) -> dict[str, Any]:
        config: dict[str, Any] = {"loadBalancingConfig": [{"round_robin": {}}]}
        # Health checks are off by default for a single address. It may be a proxy, and one draining
        # replica must not mark the whole proxy as down.
        if self.target.names_replicas if self.health_checks is None else self.health_checks:
            config["healthCheckConfig"] = {"serviceName": ""}
        if self.max_attempts > 1:
            policy = {
                "maxAttempts": int(self.max_attempts),
                "initialBackoff": f"{FIRST_BACKOFF}s",
                "maxBackoff": f"{MAX_BACKOFF}s",
                "backoffMultiplier": BACKOFF_FACTOR,
                "retryableStatusCodes": [code.name for code in RETRIED],
            }
            service = {"service": "lanewise.v1.Lanewise"}
            config["methodConfig"] = [
                {"name": [service], "retryPolicy": policy},
                # A stream counts its calls' attempts itself, and gRPC's would multiply them.
                {"name": [service | {"method": "Stream"}]},
            ]
        return config

    def translate(self, error: grpc.RpcError) -> LanewiseError:
        code, message = error.code(), error.details() or ""
        if code in (*RETRIED, grpc.StatusCode.DEADLINE_EXCEEDED):
            message = f"{self.target}: {message}"
        return from_status(code, message)
