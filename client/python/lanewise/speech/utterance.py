"""Speaks sentences one after another, and gives their samples as they are made."""

import asyncio
import collections
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from .._arrays import Array
from .loading import LoadedVoice
from .voice import Feed, Manner

Samples = NDArray[np.int16]

# espeak-ng keeps its language in global state, so one thread reads all text.
_READER = ThreadPoolExecutor(1, "phonemes")


def to_samples(audio: Array, volume: float) -> Samples:
    """Converts to 16 bits with a fixed gain, since a sentence's peak is not known as it starts."""
    scaled = np.nan_to_num(audio.ravel() * np.float32(volume))
    samples: Samples = (scaled.clip(-1, 1) * 32767).round().astype("<i2")
    return samples


class _Run:
    """One run of the model. Its parts are read at once, so a slow listener holds up no server."""

    def __init__(self, loaded: LoadedVoice, feed: Feed, seed: int | None, whole: bool) -> None:
        self._parts: asyncio.Queue[Array | Exception | None] = asyncio.Queue()
        self.task = asyncio.create_task(self._read(loaded, feed, seed, whole))

    async def _read(self, loaded: LoadedVoice, feed: Feed, seed: int | None, whole: bool) -> None:
        try:
            if whole:
                self._parts.put_nowait((await loaded.session.run(None, feed, seed=seed))[0])
            else:
                async with loaded.session.run_parts(feed, seed=seed) as parts:
                    async for part in parts:
                        self._parts.put_nowait(part)
        except Exception as error:  # It is raised again where the audio is read.
            self._parts.put_nowait(error)
        self._parts.put_nowait(None)

    async def next_part(self) -> Array | None:
        part = await self._parts.get()
        if isinstance(part, Exception):
            raise part
        return part


class Utterance:
    """One text in one voice. Its sentences may come in several batches."""

    def __init__(self, loaded: LoadedVoice, manner: Manner, *, is_live: bool = True) -> None:
        """Without `is_live`, sentences are made whole and several at once, which is faster.

        The samples are the same either way.
        """
        self._loaded, self._manner, self._is_live = loaded, manner, is_live
        self.sample_rate = loaded.voice.sample_rate
        self.has_spoken = False

    async def speak(self, sentences: Iterable[str]) -> AsyncGenerator[Samples, None]:
        """Yields the samples. Closing this, or cancelling its reader, stops the server's work."""
        feeds = self._feeds(sentences)
        runs: collections.deque[_Run] = collections.deque()
        # Four at once let a core that ends a short sentence start another, without waiting for a
        # long one.
        at_once = 1 if self._is_live else 4
        try:
            while True:
                while len(runs) < at_once and (feed := await anext(feeds, None)):
                    runs.append(_Run(self._loaded, feed, self._manner.seed, not self._is_live))
                if not runs:
                    return
                if self.has_spoken and (pause := round(self._manner.pause * self.sample_rate)):
                    yield np.zeros(pause, np.int16)
                while (part := await runs[0].next_part()) is not None:
                    if part.size:
                        self.has_spoken = True
                        yield to_samples(part, self._manner.volume)
                runs.popleft()
        finally:
            for run in runs:
                run.task.cancel()

    async def _feeds(self, sentences: Iterable[str]) -> AsyncIterator[Feed]:
        loop, voice = asyncio.get_running_loop(), self._loaded.voice
        for sentence in sentences:
            if any(map(str.isalnum, sentence)):
                for feed in await loop.run_in_executor(
                    _READER, voice.feeds, sentence, self._manner
                ):
                    yield feed
