"""The Wyoming protocol's text-to-speech, as Home Assistant uses it."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from sentence_stream.util import remove_asterisks
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.error import Error
from wyoming.event import Event, async_read_event, async_write_event
from wyoming.info import Attribution, Info, TtsProgram, TtsVoice, TtsVoiceSpeaker
from wyoming.ping import Pong
from wyoming.tts import SynthesizeStopped

from ..errors import LanewiseError
from .catalog import BusyError, Catalog
from .problems import SpeechError, check_length, unexpected
from .sentences import Splitter, split
from .utterance import Utterance

_LOG = logging.getLogger(__name__)
# Chunks are small, since Home Assistant's satellite speakers have small buffers.
_SAMPLES_IN_A_CHUNK = 1024
# The limit on one connection's events that have been read and not yet answered.
_MOST_WAITING_BYTES = 16 << 20
_BYTES_FOR_AN_EVENT = 256
_WRITE_SECONDS = 600


def _info(catalog: Catalog) -> Info:
    common: dict[str, Any] = {"attribution": Attribution("Lanewise", ""), "installed": True}
    voices = [
        TtsVoice(
            name=voice.name,
            description=voice.name,
            version=None,
            languages=[voice.language],
            speakers=[*map(TtsVoiceSpeaker, voice.speakers)] if len(voice.speakers) > 1 else None,
            **common,
        )
        for voice in (each.voice for each in catalog.voices)
    ]
    program = TtsProgram(
        name="lanewise",
        description="Lanewise",
        version=None,
        voices=voices,
        supports_synthesize_streaming=True,
        **common,
    )
    return Info(tts=[program])


class _MeteredReader:
    """Limits the bytes that wait. Wyoming's own reader would hold as many as a header announces."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader
        self.taken = 0
        self.answered = 0

    def _count(self, size: int) -> None:
        self.taken += size
        if self.taken - self.answered > _MOST_WAITING_BYTES:
            raise SpeechError("events", f"over {_MOST_WAITING_BYTES:,} bytes of them are waiting")

    async def readline(self) -> bytes:
        try:
            line = await self._reader.readline()
        except ValueError:
            raise SpeechError("event", "has too long a header; use data_length") from None
        self._count(len(line) + _BYTES_FOR_AN_EVENT)
        return line

    async def readexactly(self, size: int) -> bytes:
        self._count(size)
        return await self._reader.readexactly(size)


@dataclass
class _TextStream:
    """A text that is arriving in chunks."""

    utterance: Utterance | None = None  # None once it has failed, and the rest is passed over.
    splitter: Splitter = field(default_factory=Splitter)
    characters: int = 0


class Connection:
    """One task reads events and another answers them, so that a hang-up is seen during speech."""

    def __init__(
        self, catalog: Catalog, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._catalog, self._writer = catalog, writer
        self._reader: Any = _MeteredReader(reader)
        # Each event is queued with the number of bytes that had been read when it ended.
        self._events: asyncio.Queue[tuple[Event, int]] = asyncio.Queue()
        self._stream: _TextStream | None = None

    async def run(self) -> None:
        tasks = [asyncio.create_task(work) for work in (self._read_all(), self._answer_all())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            with contextlib.suppress(ConnectionError, asyncio.TimeoutError):
                await asyncio.gather(*done)
        finally:
            for task in tasks:
                task.cancel()
            self._writer.transport.abort()

    async def _read_all(self) -> None:
        try:
            while event := await async_read_event(self._reader):
                self._events.put_nowait((event, self._reader.taken))
        except SpeechError as error:
            await self._report(error)
        except (AttributeError, EOFError, KeyError, RecursionError, TypeError):
            await self._report(SpeechError("event", "is not one of the Wyoming protocol"))

    async def _answer_all(self) -> None:
        while True:
            event, self._reader.answered = await self._events.get()
            try:
                await self._answer(event.type, event.data if isinstance(event.data, dict) else {})
            except (SpeechError, BusyError, LanewiseError) as error:
                if self._stream:
                    self._stream.utterance = None
                await self._report(error)
            if event.type == "synthesize-stop":
                self._stream = None
                await self._write(SynthesizeStopped())

    async def _answer(self, kind: str, data: dict[str, Any]) -> None:
        stream = self._stream
        if kind == "describe":
            await self._write(_info(self._catalog))
        elif kind == "ping":
            try:
                await self._write(Pong(data.get("text")))
            except UnicodeEncodeError:
                raise unexpected("text", data["text"], "valid Unicode") from None
        elif kind == "synthesize" and stream is None:
            # Inside a stream this event is ignored. It only repeats the chunks' text, for servers
            # that cannot stream.
            text = _text_of(data)
            check_length("text", len(text), self._catalog.max_characters)
            utterance = await self._start(data)
            await self._speak(utterance, split(text))
            await self._write(AudioStop())
        elif kind == "synthesize-start":
            self._stream = _TextStream()
            self._stream.utterance = await self._start(data)
        elif kind == "synthesize-chunk":
            if stream is None:
                raise SpeechError(kind, "came before synthesize-start")
            if stream.utterance:
                text = _text_of(data)
                stream.characters += len(text)
                check_length("text", stream.characters, self._catalog.max_characters)
                await self._speak(stream.utterance, stream.splitter.add(text))
        elif kind == "synthesize-stop" and stream and stream.utterance:
            await self._speak(stream.utterance, stream.splitter.finish())
            await self._write(AudioStop())

    async def _start(self, data: dict[str, Any]) -> Utterance:
        voice = data.get("voice") or {}
        if not isinstance(voice, dict):
            raise unexpected("voice", voice, "an object with a name, a language or a speaker")
        if data.get("text_format") not in (None, "text"):
            raise unexpected("text_format", data["text_format"], "text")
        name, language = voice.get("name"), voice.get("language")
        if not name and language:
            name = self._catalog.name_for_language(str(language))
        utterance = self._catalog.utterance(
            self._catalog.choose(name or None, voice.get("speaker"))
        )
        await self._write(AudioStart(utterance.sample_rate, width=2, channels=1))
        return utterance

    async def _speak(self, utterance: Utterance, sentences: Iterable[str]) -> None:
        # Assistants write Markdown, whose asterisks wyoming-piper does not read aloud either.
        if not (plain := [remove_asterisks(each) for each in sentences]):
            return
        with self._catalog.one_request():
            async with contextlib.aclosing(utterance.speak(plain)) as speech:
                async for samples in speech:
                    for start in range(0, samples.size, _SAMPLES_IN_A_CHUNK):
                        audio = samples[start : start + _SAMPLES_IN_A_CHUNK].tobytes()
                        await self._write(AudioChunk(utterance.sample_rate, 2, 1, audio))

    async def _report(self, error: Exception) -> None:
        text = str(error)
        if isinstance(error, LanewiseError):
            _LOG.error("the voice's server failed: %s", error)
            text = "the voice's server failed; the log has the cause"
        await self._write(Error(text, type(error).__name__))

    async def _write(self, message: Any) -> None:
        await asyncio.wait_for(async_write_event(message.event(), self._writer), _WRITE_SECONDS)


def _text_of(data: dict[str, Any]) -> str:
    if not isinstance(text := data.get("text"), str):
        raise unexpected("text", text, "the text to speak")
    return text
