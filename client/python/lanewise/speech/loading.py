"""From the command line's voices to a server that has their models."""

import argparse
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .._private_server import PrivateServer
from ..clients import AsyncClient
from ..sessions import AsyncRemoteSession
from ..tls import Tls
from .problems import SpeechError, unexpected
from .sources import Source, find
from .voice import Voice

# The time limit for one sentence. Its audio is read as fast as it comes, whatever the listener
# does.
_TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class LoadedVoice:
    voice: Voice
    session: AsyncRemoteSession


@dataclass(frozen=True)
class Backend:
    voices: list[LoadedVoice]
    client: AsyncClient
    server: PrivateServer | None  # None if it is remote.


def _front_end(source: Source, language: str | None) -> Voice:
    # Piper's and Kokoro's libraries are slow to import, so only those in use are imported.
    if source.styles:
        from .kokoro_voice import KokoroVoice

        return KokoroVoice(source.name, source.settings, source.styles, language)
    from .piper_voice import PiperVoice

    return PiperVoice(source.name, source.settings)


def _remote_client(args: argparse.Namespace) -> AsyncClient:
    files = {"ca": args.tls_ca, "cert": args.tls_cert, "key": args.tls_key}
    tls = Tls(**files) if args.tls or any(files.values()) else None
    token = args.token_file and Path(args.token_file).read_text("utf-8-sig", "replace").strip()
    token = token and token.splitlines()[0].strip()
    return AsyncClient(args.target, timeout=_TIMEOUT_SECONDS, tls=tls, token=token)


def _check_inputs(voice: Voice, session: AsyncRemoteSession) -> None:
    names = sorted(each.name for each in session.get_inputs())
    if set(names) != voice.input_names:
        raise unexpected(f"{voice.name}: the model's inputs", names, str(sorted(voice.input_names)))


@contextlib.asynccontextmanager
async def load(names: Sequence[str], args: argparse.Namespace) -> AsyncIterator[Backend]:
    """Loads the voices on the server at `--target`, or else on a private one that ends on exit."""
    sources = [find(name, args.style, bool(args.target)) for name in names]
    if len({source.name for source in sources}) < len(sources):
        raise SpeechError("VOICE", "two have the same name; give their files different ones")
    if args.style and not any(source.styles for source in sources):
        raise SpeechError("--style", "is only for Kokoro; a Piper voice takes --speaker")
    async with contextlib.AsyncExitStack() as stack:
        if args.target:
            server, client = None, _remote_client(args)
        else:
            # A file's name may have characters that a model's may not.
            graphs = {f"voice{n}": each.model for n, each in enumerate(sources) if each.model}
            server = PrivateServer(graphs, [f"--threads={args.threads}"] if args.threads else [])
            stack.callback(server.close)
            client = AsyncClient(server.address, timeout=_TIMEOUT_SECONDS)
        await stack.enter_async_context(client)
        voices = [_front_end(source, args.language) for source in sources]
        if server:
            server.wait()
        loaded = []
        for number, voice in enumerate(voices):
            session = await client.session(f"voice{number}" if server else voice.name)
            _check_inputs(voice, session)
            loaded.append(LoadedVoice(voice, session))
        yield Backend(loaded, client, server)
