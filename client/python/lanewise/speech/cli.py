"""Speaks text with Piper's and Kokoro's voices, once or as a server."""

import argparse
import asyncio
import contextlib
import importlib
import logging
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from ..errors import LanewiseError
from .formats import FORMATS
from .problems import SpeechError
from .stopping import interrupt_on_signal

_PROGRAM = "lanewise-speech"
_VOICE = "an .onnx file, kokoro, or a Piper voice such as en_US-ljspeech-medium"


def _within(kind: type, least: float, most: float) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        with contextlib.suppress(ValueError):
            if least <= (value := kind(text)) <= most:
                return value
        raise argparse.ArgumentTypeError(f"got {text!r}, expected {least:,} to {most:,}")

    return parse


def _address(text: str) -> tuple[str, int]:
    parsed = re.fullmatch(r"(?:\[(.+)\]:|([^:]+):)?([0-9]{1,5})", text)
    if not parsed or int(parsed[3]) > 65535:
        raise argparse.ArgumentTypeError(f"got {text!r}, expected HOST:PORT, or PORT for loopback")
    host = parsed[1] or parsed[2] or "127.0.0.1"
    try:
        host.encode("idna")
    except UnicodeError:
        raise argparse.ArgumentTypeError(f"got {host!r}, expected an address or a name") from None
    return host, int(parsed[3])


def _key(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise argparse.ArgumentTypeError("expected printable ASCII with no spaces, and not empty")
    return text


def _add_common(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--volume", type=_within(float, 0, 100), default=1, help="a gain; by default 1")
    add("--pause", type=_within(float, 0, 10), default=0, help="seconds between sentences")
    add("--style", action="append", default=[], help="for Kokoro: a file, or a name; repeatable")
    add("--language", help="for Kokoro: such as en-gb; by default, from the style's name")
    add("--threads", type=_within(int, 1, 4096), help="by default, one for each core")
    add = parser.add_argument_group("a remote server, in place of a private one").add_argument
    add("--target", metavar="ADDRESS", help="it must have each voice, under the same name")
    add("--token-file", metavar="FILE", help="its first line is sent as the bearer token")
    add("--tls", action="store_true", help="use TLS, as each of the next three implies")
    add("--tls-ca", metavar="FILE", help="trust this, in place of the public roots")
    add("--tls-cert", metavar="FILE", help="a certificate, for mutual TLS")
    add("--tls-key", metavar="FILE", help="its key")


def _say_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"{_PROGRAM} say", description="Speaks a text.")
    add = parser.add_argument
    add("voice", metavar="VOICE", help=_VOICE)
    add("text", metavar="TEXT", nargs="?", help="by default, standard input")
    add("-f", "--file", help="read the text from this UTF-8 file")
    add("-o", "--output", metavar="FILE", default="-", help="by default, standard output")
    add("--format", choices=list(FORMATS), help="by default from the file's name, or else wav")
    add("--speed", type=float, default=1, help="from 0.25 to 4")
    add("--speaker", help="a name or a number")
    add("--seed", type=int, help="for the same audio every time")
    _add_common(parser)
    return parser


def _serve_parser() -> argparse.ArgumentParser:
    about = "Serves voices through OpenAI's speech API, Wyoming and a web page."
    parser = argparse.ArgumentParser(f"{_PROGRAM} serve", description=about)
    add, count = parser.add_argument, _within(int, 1, 1_000_000)
    add("voices", metavar="VOICE", nargs="+", help=f"{_VOICE}; the first is the default")
    add("--listen", metavar="HOST:PORT", type=_address, default="8000", help="by default 8000")
    add("--wyoming", metavar="HOST:PORT", type=_address, help="speak Wyoming too; usually 10200")
    add(
        "--api-key",
        type=_key,
        default=os.environ.get("LANEWISE_SPEECH_API_KEY"),
        help="required of HTTP callers; LANEWISE_SPEECH_API_KEY keeps it out of process lists",
    )
    repeatable: dict[str, Any] = {"action": "append", "default": []}
    add("--allow-host", metavar="NAME", help="a name that callers know us by", **repeatable)
    add("--alias", metavar="NAME=VOICE", help="such as nova=en_GB-cori-high", **repeatable)
    add("--max-characters", metavar="N", type=count, default=20_000, help="by default 20000")
    add("--max-requests", metavar="N", type=count, default=64, help="at once; by default 64")
    _add_common(parser)
    return parser


def _parse(arguments: list[str]) -> tuple[str, argparse.Namespace]:
    """Each command has its own parser, since subparsers would not let TEXT follow an option."""
    parsers = {"say": _say_parser, "serve": _serve_parser}
    first = argparse.ArgumentParser(_PROGRAM, description=__doc__)
    first.add_argument("command", choices=list(parsers), help="each has its own --help")
    command = first.parse_args(arguments[:1]).command
    parser = parsers[command]()
    args = parser.parse_intermixed_args(arguments[1:])
    if command == "say" and args.text is not None and args.file:
        parser.error("give TEXT or --file, not both")
    return command, args


def main() -> int:
    command, args = _parse(sys.argv[1:])
    serves = command == "serve"
    prefix = "%(asctime)s %(levelname)s" if serves else f"{_PROGRAM}:"
    logging.basicConfig(format=f"{prefix} %(message)s")
    logging.getLogger(__package__).setLevel(logging.INFO)
    interrupt_on_signal()
    try:
        asyncio.run(importlib.import_module(f"{__package__}.{command}").run(args))
    except (KeyboardInterrupt, asyncio.CancelledError):
        return 0 if serves else 130
    except BrokenPipeError:
        return 141  # The player has gone, and this is the status that SIGPIPE would give.
    except ModuleNotFoundError as error:
        print(f"{_PROGRAM}: {error}; it needs the extra lanewise[speech]", file=sys.stderr)
        return 1
    except (SpeechError, LanewiseError, OSError) as error:
        print(f"{_PROGRAM}: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    return 0
