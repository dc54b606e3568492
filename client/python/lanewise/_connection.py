"""Channels that open at the first call, and again in each process or event loop."""

from __future__ import annotations

import asyncio
import functools
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import grpc
from grpc.experimental.gevent import init_gevent

from . import _fork
from ._method import Call, Method, R
from ._settings import Settings
from .errors import CancelledError, FailedPreconditionError

_CLOSED = "the client is closed"
_IN_A_CALL = "while another thread was in a call"


@functools.cache
def _prepare_for_gevent() -> None:
    """Lets gRPC work in a process that gevent has patched, as Locust's is.

    There gRPC's Python threads are greenlets, and one that waits for the network would block all
    the others. gRPC can hand such waits to gevent's pool of real threads, if it is told to.
    """
    init_gevent()
    # Each blocking call and each client with a stream keeps one of the pool's threads waiting, so
    # its usual ten would starve the rest. The pool starts threads only as they are needed.
    pool = sys.modules["gevent"].get_hub().threadpool
    pool.maxsize = max(pool.maxsize, 100_000)


class _Stubs(dict[Method[Any], Any]):
    """A channel, and its gRPC callable for each method. The callables take and return bytes."""

    def __init__(self, settings: Settings, api: Any) -> None:
        _fork.before_opening(for_asyncio=api is grpc.aio)
        monkey = sys.modules.get("gevent.monkey")
        if monkey is not None and monkey.is_module_patched("threading"):
            _prepare_for_gevent()
        self.generation = _fork.generation
        self.channel = settings.open_channel(api)

    def __missing__(self, method: Method[Any]) -> Any:
        make = getattr(self.channel, method.kind)
        stub = self[method] = make(method.path, _registered_method=True)
        return stub


def _release(stubs: _Stubs) -> None:
    if stubs.generation != _fork.generation:
        _fork.inherited.append(stubs)
    else:
        stubs.channel.close()


class Connection:
    """The blocking channel. Thread-safe."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.closed = False
        self.keeps_alive: object = None  # A private server, which ends when it is collected.
        # Both are keyed by fork generation. A child makes its own lock, since another thread may
        # have held the parent's at the fork.
        self._locks: dict[int, threading.Lock] = {}
        self._stubs: dict[int, _Stubs] = {}
        self._release: Callable[[], object] = lambda: None

    def stubs(self) -> _Stubs:
        with self._locks.setdefault(_fork.generation, threading.Lock()):
            if self.closed:
                raise CancelledError(_CLOSED)
            if _fork.generation not in self._stubs:
                stubs = self._stubs[_fork.generation] = _Stubs(self.settings, grpc)
                # Closes the channel when this is collected, since a process pool unpickles a client
                # for each task and never closes it.
                self._release = release = weakref.finalize(self, _release, stubs)
                release.atexit = False
            return self._stubs[_fork.generation]

    def call(
        self, call: Call[R], on_start: Callable[[grpc.Future[bytes]], None] | None = None
    ) -> R:
        """Makes a call and waits. `on_start` gets the RPC, so that another thread can cancel it."""
        settings = self.settings
        seconds = (
            settings.default_seconds if call.timeout is None else settings.seconds(call.timeout)
        )
        _fork.inside_grpc.append(_IN_A_CALL)
        try:
            stubs = self._stubs.get(_fork.generation) or self.stubs()
            if on_start is None:
                data = stubs[call.method](call.request, seconds, settings.metadata)
            else:
                rpc = stubs[call.method].future(call.request, seconds, settings.metadata)
                on_start(rpc)
                data = rpc.result()
        except (grpc.RpcError, ValueError) as error:
            if self.closed:
                raise CancelledError(_CLOSED) from None
            if isinstance(error, grpc.RpcError):
                raise settings.translate(error) from None
            raise
        finally:
            _fork.inside_grpc.remove(_IN_A_CALL)
        return call.result(data)

    def close(self) -> None:
        with self._locks.setdefault(_fork.generation, threading.Lock()):
            self.closed = True
            self._release()
            self._stubs.pop(_fork.generation, None)


class AsyncConnection:
    """The asyncio channel, for one event loop at a time.

    When a write meets an RPC that has ended, grpc.aio replaces the server's status with INTERNAL.
    So this channel carries only calls with one request, and the blocking one carries the rest.
    """

    def __init__(self, blocking: Connection) -> None:
        self.blocking = blocking
        self._stubs: _Stubs | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    def stubs(self) -> _Stubs:
        if self.blocking.closed:
            raise CancelledError(_CLOSED)
        loop = asyncio.get_running_loop()
        if self._stubs is not None and self._stubs.generation != _fork.generation:
            _fork.inherited.append(self._stubs)
        elif self._stubs is not None and self._loop is loop:
            return self._stubs
        elif self._loop is not None and self._loop.is_running():
            raise FailedPreconditionError("this AsyncClient is in use by another event loop")
        self._stubs, self._loop = _Stubs(self.blocking.settings, grpc.aio), loop
        return self._stubs

    async def call(self, call: Call[R]) -> R:
        if not isinstance(call.request, bytes):
            return await self._call_in_thread(call)
        settings = self.blocking.settings
        stub = self.stubs()[call.method]
        try:
            timeout = settings.seconds(call.timeout)
            data = await stub(call.request, timeout=timeout, metadata=settings.metadata)
        except grpc.RpcError as error:
            raise settings.translate(error) from None
        except asyncio.CancelledError:
            # Closing a channel cancels its calls. That must not look as if the caller's task had
            # been cancelled.
            if self.blocking.closed:
                raise CancelledError(_CLOSED) from None
            raise
        return call.result(data)

    async def _call_in_thread(self, call: Call[R]) -> R:
        loop = asyncio.get_running_loop()
        started: asyncio.Future[grpc.Future[bytes]] = loop.create_future()

        def on_start(rpc: grpc.Future[bytes]) -> None:
            loop.call_soon_threadsafe(started.set_result, rpc)

        try:
            return await asyncio.to_thread(self.blocking.call, call, on_start)
        except asyncio.CancelledError:
            started.add_done_callback(lambda _: started.result().cancel())
            raise

    async def close(self) -> None:
        self.blocking.close()
        if self._stubs is not None and self._stubs.generation == _fork.generation:
            await self._stubs.channel.close()
