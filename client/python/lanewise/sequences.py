"""Feeds a codec live. The server keeps the state, on a stream that is the sequence's own."""

import asyncio
import concurrent.futures
from typing import Any

from numpy.typing import ArrayLike

from ._arrays import Array
from ._connection import Connection
from ._method import Call
from ._pipe import SequencePipe
from .ops import run_call
from .streams import AsyncStream, Stream


class _BaseSequence:
    def __init__(self, model: str) -> None:
        self._model = model
        self._opening: Any = None  # The future of the last chunk that asked for the start.

    def _send(
        self, stream: Stream | AsyncStream, codes: ArrayLike, final: bool, timeout: float | None
    ) -> Any:
        # A first chunk that was refused has started nothing, so the next one is the first.
        opening = self._opening
        starts = opening is None or (
            opening.done() and not opening.cancelled() and opening.exception() is not None
        )
        place = {"sequence_id": 1, "sequence_start": starts, "sequence_end": bool(final)}
        chunk = run_call(self._model, {"codes": codes}, place, None, timeout)

        def samples(reply: Any, data: bytes) -> Array:
            return chunk.decode(reply, data).outputs["y"]

        future = stream._start(Call(chunk.method, chunk.request, timeout, samples))
        if starts:
            self._opening = future
        return future


class CodecSequence(_BaseSequence):
    """From `Client.sequence`: one signal through a codec, fed by one thread at a time.

    The chunks' samples, joined, are the bits of the whole signal's. A chunk that the server refuses
    changes nothing. The state is on one replica, so if that is lost or a chunk times out, that
    chunk and all later ones fail. None is ever sent twice.
    """

    def __init__(self, connection: Connection, model: str) -> None:
        super().__init__(model)
        self._stream = Stream(SequencePipe(connection))

    def push(self, codes: ArrayLike, *, final: bool = False, timeout: float | None = None) -> Array:
        """All the samples [B, 1, samples] of `codes` [B, Q, frames], which may have no frames.

        `final` ends the sequence, as closing it does.
        """
        return self.submit(codes, final=final, timeout=timeout).result()

    def submit(
        self, codes: ArrayLike, *, final: bool = False, timeout: float | None = None
    ) -> concurrent.futures.Future[Array]:
        """As `push`, without waiting. Chunks run in the order that they were given in."""
        future: concurrent.futures.Future[Array] = self._send(self._stream, codes, final, timeout)
        return future

    def close(self, *, wait: bool = True) -> None:
        """Frees the server's state, after the chunks in flight or, without `wait`, at once."""
        self._stream.close(wait=wait)

    def __enter__(self) -> "CodecSequence":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self.close(wait=error is None)


class AsyncCodecSequence(_BaseSequence):
    """From `AsyncClient.sequence`. As `CodecSequence`."""

    def __init__(self, connection: Connection, model: str) -> None:
        super().__init__(model)
        self._stream = AsyncStream(SequencePipe(connection))

    def push(
        self, codes: ArrayLike, *, final: bool = False, timeout: float | None = None
    ) -> asyncio.Future[Array]:
        """As `CodecSequence.submit`: the chunk is sent at once, even before it is awaited."""
        future: asyncio.Future[Array] = self._send(self._stream, codes, final, timeout)
        return future

    async def close(self, *, wait: bool = True) -> None:
        """Frees the server's state, after the chunks in flight or, without `wait`, at once."""
        await self._stream.close(wait=wait)

    async def __aenter__(self) -> "AsyncCodecSequence":
        return self

    async def __aexit__(self, error: type[BaseException] | None, *_: object) -> None:
        await self.close(wait=error is None)
