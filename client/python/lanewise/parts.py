"""A call whose first output comes in parts, as an iterator of either kind.

Each call has an RPC to itself. Ending that is what stops the server's work, and gRPC's flow control
is what holds the server back while the caller is not reading.
"""

import asyncio
import contextlib
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import grpc
from numpy.typing import ArrayLike

from . import _fork
from ._connection import AsyncConnection, Connection
from ._method import Call
from ._resume import Progress
from .errors import CancelledError, ForkError, LanewiseError, UnavailableError
from .ops import Parameter, RunResult, run_call

T = TypeVar("T")
_PARTS_OPEN = "while a call's parts were being read"


def parts_call(
    model: str,
    inputs: Mapping[str, ArrayLike],
    parameters: Mapping[str, Parameter] | None,
    fingerprint: str | None,
    timeout: float | None,
) -> Call[RunResult]:
    return run_call(model, inputs, {**(parameters or {}), "parts": True}, fingerprint, timeout)


class _BaseParts(Generic[T]):
    def __init__(
        self, connection: Connection, call: Call[RunResult], view: Callable[[RunResult], T]
    ) -> None:
        """`view` picks what the iterator gives from each result."""
        self._connection, self._view = connection, view
        self._progress = Progress(connection, call)
        self._generation = _fork.generation
        self._closed = False
        # The failure is raised again at each further read, so that audio which was cut short is
        # never taken for whole.
        self._failure: LanewiseError | None = None

    def _has_more(self) -> bool:
        if self._generation != _fork.generation:
            raise ForkError("parts cannot cross a fork; call again in this process")
        if self._failure:
            raise self._failure
        return not (self._closed or self._progress.is_complete)

    def _wait_after(self, error: Exception) -> float:
        """Returns the seconds until the next attempt. If there is none, `_has_more` will raise."""
        if isinstance(error, grpc.RpcError):
            error = self._connection.settings.translate(error)
        assert isinstance(error, LanewiseError)
        try:
            return 0 if self._closed else self._progress.wait_after(error)
        except LanewiseError as failure:
            self._failure = failure
            return 0

    def _take(self, data: object) -> RunResult | None:
        if not isinstance(data, bytes):
            target = self._connection.settings.target
            raise UnavailableError(f"{target}: the server ended the stream before the last part")
        return self._progress.take(data)


def _end_blocking(rpc: Any, generation: int) -> None:
    if generation != _fork.generation:
        _fork.inherited.append(rpc)
        return
    rpc.cancel()
    _fork.inside_grpc.remove(_PARTS_OPEN)


class Parts(_BaseParts[T]):
    """From `run_parts`, which has already sent the call. One thread at a time may read it.

    If the replica is lost, another goes on from the same sample. To stop early, close it, use it
    in a `with` statement or drop it.
    """

    def __init__(
        self, connection: Connection, call: Call[RunResult], view: Callable[[RunResult], T]
    ) -> None:
        super().__init__(connection, call, view)
        self._attempt()

    def _attempt(self) -> None:
        try:
            self._rpc = self._progress.start_attempt(self._connection.stubs())
        except ValueError:  # Another thread has just closed the channel.
            raise CancelledError("the client is closed") from None
        _fork.inside_grpc.append(_PARTS_OPEN)
        self._end_attempt = weakref.finalize(self, _end_blocking, self._rpc, self._generation)
        self._end_attempt.atexit = False

    def __iter__(self) -> "Parts[T]":
        return self

    def __next__(self) -> T:
        while self._has_more():
            try:
                if not self._end_attempt.alive:
                    self._attempt()
                    continue  # Another thread may have closed this meanwhile.
                result = self._take(next(self._rpc, None))
            except (grpc.RpcError, LanewiseError) as error:
                self._end_attempt()
                time.sleep(self._wait_after(error))
                continue
            if self._progress.is_complete:
                self._end_attempt()
            if result is not None:
                return self._view(result)
        self._end_attempt()
        raise StopIteration

    def close(self) -> None:
        """Stops the server's work, and ends the iteration. Any thread may call it."""
        self._closed = True
        self._end_attempt()

    def __enter__(self) -> "Parts[T]":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _end_on_loop(rpc: Any, loop: asyncio.AbstractEventLoop) -> None:
    """Cancels the RPC on its own loop, since the garbage collector may call this on any thread."""
    with contextlib.suppress(RuntimeError):  # The loop has closed.
        loop.call_soon_threadsafe(rpc.cancel)


class AsyncParts(_BaseParts[T]):
    """As `Parts`, for `async for`. Cancelling a task that waits for a part ends the call."""

    def __init__(
        self, connection: AsyncConnection, call: Call[RunResult], view: Callable[[RunResult], T]
    ) -> None:
        super().__init__(connection.blocking, call, view)
        self._async = connection
        self._attempt()

    def _attempt(self) -> None:
        self._rpc = self._progress.start_attempt(self._async.stubs())
        loop = asyncio.get_running_loop()
        self._end_attempt = weakref.finalize(self, _end_on_loop, self._rpc, loop)
        self._end_attempt.atexit = False

    def __aiter__(self) -> "AsyncParts[T]":
        return self

    async def __anext__(self) -> T:
        while self._has_more():
            try:
                if not self._end_attempt.alive:
                    self._attempt()
                result = self._take(await self._read())
            except (grpc.RpcError, LanewiseError) as error:
                self._end_attempt()
                await asyncio.sleep(self._wait_after(error))
                continue
            if self._progress.is_complete:
                self._end_attempt()
            if result is not None:
                return self._view(result)
        raise StopAsyncIteration

    async def _read(self) -> object:
        try:
            return await self._rpc.read()
        except asyncio.CancelledError:
            # gRPC also raises this when its RPC is cancelled. That must not look as if the caller's
            # task had been.
            if self._closed or self._connection.closed:
                raise CancelledError("the call is closed") from None
            self._failure = CancelledError("a task was cancelled while it waited for a part")
            self._end_attempt()
            raise

    async def close(self) -> None:
        """Stops the server's work, and ends the iteration. Any task may call it."""
        self._closed = True
        self._end_attempt.detach()
        self._rpc.cancel()

    aclose = close  # The name that contextlib.aclosing calls.

    async def __aenter__(self) -> "AsyncParts[T]":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
