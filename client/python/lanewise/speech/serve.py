"""`lanewise-speech serve`: voices over HTTP, and over Wyoming if it is asked for."""

import argparse
import asyncio
import contextlib
import ipaddress
import logging
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from .access import Access
from .catalog import Catalog
from .loading import Backend, load
from .openai_api import application
from .problems import SpeechError
from .stopping import call_on_signal
from .wyoming_api import Connection

_LOG = logging.getLogger(__name__)
# After a signal to stop, how long HTTP replies in flight may take.
_DRAIN_SECONDS = 5


def _without_the_request(record: logging.LogRecord) -> bool:
    """Rewrites aiohttp's log of a malformed request, which would quote its key and its text."""
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, HttpProcessingError | web.RequestPayloadError):
        record.msg, record.args = "refused a request that is not valid HTTP", ()
        record.exc_info = None
    return True


def _announce(scheme: str, address: Any, warning: str | None) -> None:
    host, port = address[:2]
    if warning and not ipaddress.ip_address(host).is_loopback:
        _LOG.warning(warning)
    _LOG.info("listening on %s://%s:%d", scheme, f"[{host}]" if ":" in host else host, port)


async def _serve_wyoming(
    stack: contextlib.AsyncExitStack, catalog: Catalog, address: tuple[str, int]
) -> None:
    connections: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.add(task := asyncio.create_task(Connection(catalog, reader, writer).run()))
        task.add_done_callback(connections.discard)

    def stop() -> None:
        server.close()
        for task in connections:
            task.cancel()

    server = await asyncio.start_server(accept, *address)
    stack.callback(stop)
    for each in server.sockets:
        _announce("tcp", each.getsockname(), "Wyoming has no keys, so anyone in reach can call it")


async def _serve_http(
    stack: contextlib.AsyncExitStack, catalog: Catalog, backend: Backend, args: argparse.Namespace
) -> None:
    access = Access(args.api_key, [args.listen[0], *args.allow_host])
    logging.getLogger("aiohttp.server").addFilter(_without_the_request)
    runner = web.AppRunner(
        application(catalog, backend.client, access),
        # A caller who hangs up then stops the work at once, rather than at the next write.
        handler_cancellation=True,
        access_log=None,
        shutdown_timeout=_DRAIN_SECONDS,
    )
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, *args.listen).start()
    warning = None if args.api_key else "with no --api-key, anyone in reach can call"
    for address in runner.addresses:
        _announce("http", address, warning)


async def run(args: argparse.Namespace) -> None:
    """Serves until a signal stops it."""
    async with contextlib.AsyncExitStack() as stack:
        backend = await stack.enter_async_context(load(args.voices, args))
        catalog = Catalog(backend.voices, args)
        stopping = asyncio.Event()
        call_on_signal(stopping.set)
        if args.wyoming:
            await _serve_wyoming(stack, catalog, args.wyoming)
        await _serve_http(stack, catalog, backend, args)
        while not stopping.is_set():
            # Ending with the private server lets whatever supervises this start both again.
            if backend.server and not backend.server.is_running():
                raise SpeechError("lanewise-server", "has ended, so no voice can speak")
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(stopping.wait(), 1)
