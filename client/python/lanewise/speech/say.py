"""`lanewise-speech say`: one text to one file, or to standard output."""

import argparse
import asyncio
import contextlib
import io
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import BinaryIO

from tqdm import tqdm

from .._replace import replacing
from .encoding import Encoder, Outbox
from .formats import FORMATS, Format
from .loading import load
from .problems import SpeechError, check_length, not_one_of, nothing_to_say
from .sentences import split
from .stopping import call_on_signal
from .utterance import Utterance
from .voice import Manner, checked_seed, checked_speed

# Some 16 hours of speech, which a WAV file's 4 GiB can hold.
MOST_CHARACTERS = 1_000_000
_MOST_BYTES = 4 * MOST_CHARACTERS + 3


def _read_text(args: argparse.Namespace) -> str:
    if args.file:
        name = args.file
        with open(name, "rb") as file:
            data = file.read(_MOST_BYTES + 1)
    elif args.text in (None, "-"):
        name, data = "standard input", sys.stdin.buffer.read(_MOST_BYTES + 1)
    else:
        name, data = "TEXT", os.fsencode(args.text)
    if len(data) > _MOST_BYTES:
        raise SpeechError(name, f"is too long; the limit is {MOST_CHARACTERS:,} characters")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise SpeechError(name, f"is not UTF-8 text, from byte {error.start} on") from None
    if "\0" in text:
        raise SpeechError(name, "is not UTF-8 text, since it has zero bytes, as UTF-16 does")
    check_length(name, len(text), MOST_CHARACTERS)
    return text


def _format_of(args: argparse.Namespace) -> Format:
    if args.output == "-" and sys.stdout.isatty():
        raise SpeechError("--output", "missing; name a file, or pipe the audio to a player")
    if args.format or args.output == "-":
        return FORMATS[args.format or "wav"]
    endings = {f".{name}": kind for name, kind in FORMATS.items()} | {".ogg": FORMATS["opus"]}
    if (ending := Path(args.output).suffix.lower()) not in endings:
        raise not_one_of("--output's ending", ending, endings)
    return endings[ending]


@contextlib.contextmanager
def _open_output(name: str) -> Iterator[BinaryIO]:
    """Opens the output. A regular file is replaced only if the `with` statement ends well."""
    if name == "-" or (Path(name).exists() and not Path(name).is_file()):
        with open(os.dup(sys.stdout.fileno()) if name == "-" else name, "wb") as stream:
            yield stream
        return
    with contextlib.ExitStack() as stack:
        try:
            draft = stack.enter_context(replacing(Path(name)))
        except OSError as error:
            raise SpeechError("--output", f"cannot write {name!r}: {error.strerror}") from None
        yield stack.enter_context(draft.open("wb"))


def _with_progress(text: str) -> Iterator[str]:
    """Yields the sentences. On a terminal, it shows a progress bar after the first second."""
    with tqdm(total=len(text), unit="char", unit_scale=True, delay=1, disable=None) as bar:
        for sentence in split(text):
            yield sentence
            bar.update(len(sentence))


def _can_rewind(file: BinaryIO) -> bool:
    """Whether the header can be written again. Standard output may be the end of a longer file."""
    if not file.seekable() or file.tell():
        return False
    if sys.platform == "win32":
        return True
    import fcntl

    return not fcntl.fcntl(file, fcntl.F_GETFL) & os.O_APPEND


async def _send(data: bytes, file: BinaryIO) -> None:
    """Writes on another thread, so that the server's audio is read while a slow player plays.

    The thread is a daemon with its own descriptor, so a player that has stalled holds up no exit.
    """
    if not data:
        return
    descriptor, sent = os.dup(file.fileno()), Future[None]()
    sent.set_running_or_notify_cancel()

    def send() -> None:
        try:
            with open(descriptor, "wb") as stream:
                stream.write(data)
        except OSError as error:
            sent.set_exception(error)
        else:
            sent.set_result(None)

    threading.Thread(target=send, daemon=True).start()
    await asyncio.wrap_future(sent)


async def _write(utterance: Utterance, text: str, kind: Format, file: BinaryIO) -> None:
    # A pipe goes through the outbox, so that the encoder never tries to seek in it.
    outbox = Outbox()
    encoder = Encoder(file if _can_rewind(file) else outbox, kind, utterance.sample_rate)
    async with contextlib.aclosing(utterance.speak(_with_progress(text))) as speech:
        async for samples in speech:
            encoder.write(samples)
            await _send(outbox.take(), file)
    if not utterance.has_spoken:
        raise nothing_to_say("the text")
    encoder.finish()
    await _send(outbox.take(), file)


async def run(args: argparse.Namespace) -> None:
    kind, speed, seed = _format_of(args), checked_speed(args.speed), checked_seed(args.seed)
    text = _read_text(args)
    with _open_output(args.output) as file:
        async with load([args.voice], args) as backend:
            if task := asyncio.current_task():
                call_on_signal(task.cancel)
            [loaded] = backend.voices
            manner = Manner(
                loaded.voice.speaker(args.speaker), speed, seed, args.volume, args.pause
            )
            await _write(Utterance(loaded, manner, is_live=not file.seekable()), text, kind, file)
