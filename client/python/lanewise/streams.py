"""Many calls in flight on one RPC, with futures of either kind."""

import asyncio
import concurrent.futures
import contextlib
import functools
import weakref
from typing import Any

from ._caller import AsyncPipelined, Mode, Pipelined
from ._method import Call
from ._pipe import Outcome, Pipe
from .errors import LanewiseError
from .ops import Ops


class _BaseStream(Ops[Mode]):
    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._unanswered: set[Any] = set()
        # Each call in flight refers to this stream, so it is collected only after the last answer.
        weakref.finalize(self, self._pipe.abandon).atexit = False

    def _settle(self, future: Any, call: Call[Any], outcome: Outcome) -> None:
        try:
            if future.cancelled():
                return
            if isinstance(outcome, LanewiseError):
                future.set_exception(outcome)
                return
            try:
                result = call.decode(*outcome)
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(result)
        finally:
            self._unanswered.discard(future)

    def _send(self, future: Any, call: Call[Any], via: Any) -> Any:
        """Sends a call whose outcome will settle `future`.

        `via(function, *arguments)` runs the function on a thread that may settle the future.
        """
        self._unanswered.add(future)
        try:
            self._pipe.send(call, functools.partial(via, self._settle, future, call))
        except BaseException:
            self._unanswered.discard(future)
            raise
        return future


class Stream(_BaseStream[Pipelined]):
    """From `Client.stream()`. Each call is sent at once, and returns a concurrent.futures.Future.

    Replies come as they are ready, and an error ends only its own call. If the stream breaks, it
    reopens and sends its unanswered calls again. Thread-safe. A future's callbacks run on the
    stream's thread, so they may make calls but must not wait for any.
    """

    def _start(self, call: Call[Any]) -> Any:
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        future.set_running_or_notify_cancel()
        return self._send(future, call, lambda settle, *arguments: settle(*arguments))

    def close(self, *, wait: bool = True) -> None:
        """Waits for the calls in flight or, without `wait`, fails them with CancelledError."""
        if self._pipe.is_inherited:
            return
        self._pipe.stop_accepting()
        try:
            if wait:
                concurrent.futures.wait(self._unanswered.copy())
        finally:
            self._pipe.end()
        self._pipe.join()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self.close(wait=error is None)


class AsyncStream(_BaseStream[AsyncPipelined]):
    """From `AsyncClient.stream()`. As `Stream`, but each call returns an asyncio.Future."""

    def _start(self, call: Call[Any]) -> Any:
        loop = asyncio.get_running_loop()

        def on_loop(*arguments: Any) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody waits.
                loop.call_soon_threadsafe(*arguments)

        return self._send(loop.create_future(), call, on_loop)

    async def close(self, *, wait: bool = True) -> None:
        """Waits for the calls in flight or, without `wait`, fails them with CancelledError."""
        if self._pipe.is_inherited:
            return
        self._pipe.stop_accepting()
        try:
            if wait and self._unanswered:
                await asyncio.wait(self._unanswered)
        finally:
            self._pipe.end()
        await asyncio.to_thread(self._pipe.join)

    async def __aenter__(self) -> "AsyncStream":
        return self

    async def __aexit__(self, error: type[BaseException] | None, *_: object) -> None:
        await self.close(wait=error is None)
