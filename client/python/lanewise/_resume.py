"""What a call in parts remembers, so that another replica can take over from a lost one.

Nothing here waits or touches the network, so the blocking and the asyncio iterators share it.
"""

import math
import time
from typing import Any

from . import _envelope
from ._connection import Connection
from ._method import Call
from ._settings import LOST, backoff
from .errors import CancelledError, DeadlineExceededError, LanewiseError
from .ops import RunResult


class Progress:
    """Each attempt computes the same output from its start, and drops what was delivered before.

    The output is the same because every attempt has the same seed, and is pinned to the first
    part's fingerprint. The server may cut the parts differently each time, so progress is counted
    in samples.
    """

    def __init__(self, connection: Connection, call: Call[RunResult]) -> None:
        assert isinstance(call.request, bytes)
        self._connection, self._settings = connection, connection.settings
        self._call, self._request = call, call.request
        seconds = self._settings.seconds(call.timeout)
        self._deadline = math.inf if seconds is None else time.monotonic() + seconds
        self._fingerprint = ""
        self._delivered = 0
        self._received = 0  # In this attempt.
        self._failures = 0  # Since the last new sample.
        self.is_complete = False

    def start_attempt(self, stubs: Any) -> Any:
        """Starts the RPC on a blocking or an asyncio channel, and returns it."""
        self._received = 0
        # A timeout of 0 would mean none to the server.
        left = max(self._deadline - time.monotonic(), 1e-6)
        request = self._request
        if self._fingerprint:
            request += self._call.method.request(fingerprint=self._fingerprint).SerializeToString()
        return stubs[_envelope.STREAM_OF_ONE_CALL](
            _envelope.wrap(1, self._call.method, request, left),
            timeout=None if left == math.inf else left,
            metadata=self._settings.metadata,
        )

    def take(self, data: bytes) -> RunResult | None:
        """Returns the part of a reply that has not been delivered yet, or None if all of it has.

        If the reply is an error, this raises it.
        """
        _, reply = _envelope.unwrap(data)
        if isinstance(reply, LanewiseError):
            raise reply
        result = self._call.decode(reply, data)
        name, piece = next(iter(result.outputs.items()))
        if (repeated := self._delivered - self._received) > 0:
            result.outputs[name] = piece[..., repeated:].copy()
        if not reply.more:
            self.is_complete = True
            return result
        self._received += piece.shape[-1]
        if self._received <= self._delivered:
            return None
        self._delivered, self._fingerprint, self._failures = self._received, result.fingerprint, 0
        return result

    def wait_after(self, error: LanewiseError) -> float:
        """The seconds until the next attempt. Raises if there is to be none."""
        if self._connection.closed:
            raise CancelledError("the client is closed") from None
        self._failures += 1
        if error.code not in LOST or self._failures >= self._settings.max_attempts:
            raise error from None
        seconds = backoff(self._failures)
        if time.monotonic() + seconds >= self._deadline:
            raise DeadlineExceededError(f"no time is left for another attempt: {error}") from None
        return seconds
