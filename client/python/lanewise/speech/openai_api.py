"""OpenAI's speech endpoint and its lists, and the page that uses them."""

import asyncio
import base64
import contextlib
import json
import logging
import secrets
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus
from importlib import resources
from typing import Any

from aiohttp import web

from ..clients import AsyncClient
from ..errors import LanewiseError, ResourceExhaustedError
from .access import Access, RefusedError
from .catalog import BusyError, Catalog, Choice
from .encoding import Encoder, Outbox
from .formats import FORMATS, Format
from .problems import SpeechError, check_length, not_one_of, nothing_to_say, unexpected
from .sentences import split
from .utterance import Utterance
from .voice import checked_seed, checked_speed

_LOG = logging.getLogger(__name__)
_MODELS = ["tts-1", "tts-1-hd", "gpt-4o-mini-tts"]
_STREAM_FORMATS = ["audio", "sse"]
_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_HEALTH = "/health"
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# A caller who takes longer over a request or over one piece of audio is taken to be gone. Sockets
# can hold minutes of compressed audio, which a listener reads no faster than it plays.
_BODY_SECONDS, _WRITE_SECONDS = 30, 600
_JSON_BYTES_FOR_A_CHARACTER = len(json.dumps("\N{GRINNING FACE}")) - 2


@dataclass(frozen=True)
class _Order:
    """A speech request that has been checked."""

    text: str
    choice: Choice
    kind: Format
    as_events: bool
    speed: float
    seed: int | None


def _read_order(body: bytes, catalog: Catalog) -> _Order:
    try:
        given = json.loads(body)
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise SpeechError("body", "expected a JSON object")
    fields = {"response_format": "mp3", "stream_format": "audio", "speed": 1}
    fields |= {name: value for name, value in given.items() if value is not None}
    text, voice = fields.get("input"), fields.get("voice")
    if not isinstance(text, str):
        raise unexpected("input", text, "the text to speak")
    check_length("input", len(text), catalog.max_characters)
    for name, choices in ("response_format", list(FORMATS)), ("stream_format", _STREAM_FORMATS):
        if fields[name] not in choices:
            raise not_one_of(name, fields[name], choices)
    name_of_voice = voice.get("id", voice) if isinstance(voice, dict) else voice
    return _Order(
        text,
        catalog.choose(name_of_voice, fields.get("speaker")),
        FORMATS[str(fields["response_format"])],
        fields["stream_format"] == "sse",
        checked_speed(fields["speed"]),
        checked_seed(fields.get("seed")),
    )


async def _encoded(utterance: Utterance, order: _Order) -> AsyncGenerator[bytes, None]:
    outbox = Outbox()
    encoder = Encoder(outbox, order.kind, utterance.sample_rate)
    async with contextlib.aclosing(utterance.speak(split(order.text))) as speech:
        async for samples in speech:
            # Compressing seconds of audio would hold up other callers' first pieces.
            if order.kind.codec.startswith("pcm"):
                encoder.write(samples)
            else:
                await asyncio.to_thread(encoder.write, samples)
            if data := outbox.take():
                yield data
    if not utterance.has_spoken:
        raise nothing_to_say("input")
    encoder.finish()
    if data := outbox.take():
        yield data


def _event(kind: str, **fields: object) -> bytes:
    return f"data: {json.dumps({'type': kind, **fields})}\n\n".encode()


def _describe(error: Exception) -> tuple[int, dict[str, Any]]:
    """The status and the error object that OpenAI's API would give."""
    message, field, code = str(error), None, None
    if isinstance(error, SpeechError):
        status, field = 400, error.field
    elif isinstance(error, RefusedError):
        status = error.status.value
        code = "invalid_api_key" if error.status == HTTPStatus.UNAUTHORIZED else None
    elif isinstance(error, web.HTTPException):
        status, message = error.status, error.text or error.reason
    elif isinstance(error, BusyError | ResourceExhaustedError):
        status, code = 429, "rate_limit_exceeded"
    else:
        # The cause may name the addresses of replicas, so it goes only to the log.
        _LOG.error("the voice's server failed: %s", error)
        status, message = 503, "the voice's server failed; the log has the cause"
    kind = {429: "rate_limit_error", 503: "server_error"}.get(status, "invalid_request_error")
    return status, {"message": message, "type": kind, "param": field, "code": code}


class _Routes:
    def __init__(self, catalog: Catalog, client: AsyncClient) -> None:
        self._catalog, self._client = catalog, client

    async def speech(self, request: web.Request) -> web.StreamResponse:
        start = time.perf_counter()
        try:
            body = await asyncio.wait_for(request.read(), _BODY_SECONDS)
        except asyncio.TimeoutError:
            raise web.HTTPRequestTimeout from None
        except web.RequestPayloadError:
            raise SpeechError("body", "is not encoded as its headers say") from None
        order = _read_order(body, self._catalog)
        utterance = self._catalog.utterance(order.choice, order.speed, order.seed)
        with self._catalog.one_request():
            async with contextlib.aclosing(_encoded(utterance, order)) as audio:
                # The status waits for the first audio, so that it can tell of a failure.
                first = await anext(audio)
                _LOG.info(
                    "%s: %d characters, first audio after %.0f ms",
                    order.choice.loaded.voice.name,
                    len(order.text),
                    (time.perf_counter() - start) * 1e3,
                )
                return await self._send(request, order, first, audio)

    async def _send(
        self, request: web.Request, order: _Order, first: bytes, rest: AsyncGenerator[bytes, None]
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers={"X-Accel-Buffering": "no"})
        response.content_type = "text/event-stream" if order.as_events else order.kind.media_type

        async def send(data: bytes) -> None:
            if order.as_events:
                data = _event("speech.audio.delta", audio=base64.b64encode(data).decode())
            await response.write(data)

        try:
            await response.prepare(request)
            await send(first)
            async for data in rest:
                await asyncio.wait_for(send(data), _WRITE_SECONDS)
            if order.as_events:
                count = len(order.text)
                usage = {"input_tokens": count, "output_tokens": 0, "total_tokens": count}
                await response.write(_event("speech.audio.done", usage=usage))
            return response
        except LanewiseError as error:
            described = _describe(error)[1]
            if order.as_events:
                await response.write(_event("error", error=described))
        except (ConnectionError, asyncio.TimeoutError):
            pass
        # The connection is cut without HTTP's last chunk, so the caller cannot take the audio for
        # whole.
        if request.transport:
            request.transport.abort()
        return response

    async def voices(self, _: web.Request) -> web.Response:
        voices = [
            {"id": name, "name": name, "language": choice.loaded.voice.language}
            for name, choice in self._catalog.listed.items()
        ]
        return web.json_response({"voices": voices})

    async def models(self, _: web.Request) -> web.Response:
        """OpenAI's clients read "data", and Open WebUI reads "models"."""
        models = [
            {"id": x, "object": "model", "created": 0, "owned_by": "lanewise"} for x in _MODELS
        ]
        return web.json_response({"object": "list", "data": models, "models": models})

    async def health(self, _: web.Request) -> web.Response:
        await self._client.list_models(timeout=2)
        return web.json_response({"status": "ok"})

    async def page(self, request: web.Request) -> web.Response:
        name, kind = _PAGE[request.path]
        body = (resources.files("lanewise.speech") / "page" / name).read_bytes()
        return web.Response(body=body, content_type=kind, charset="utf-8")


def application(catalog: Catalog, client: AsyncClient, access: Access) -> web.Application:
    async def guard(
        request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        try:
            access.check_site(request.headers)
            if request.path not in (*_PAGE, _HEALTH):
                access.check_key(request.headers)
            return await handler(request)
        except (SpeechError, RefusedError, BusyError, LanewiseError, web.HTTPException) as error:
            status, described = _describe(error)
            return web.json_response({"error": described}, status=status)

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS | {"X-Request-Id": f"req_{secrets.token_hex(12)}"})

    most_bytes = catalog.max_characters * _JSON_BYTES_FOR_A_CHARACTER + (64 << 10)
    app = web.Application(middlewares=[web.middleware(guard)], client_max_size=most_bytes)
    app.on_response_prepare.append(add_headers)
    routes = _Routes(catalog, client)
    app.router.add_post("/v1/audio/speech", routes.speech)
    app.router.add_get("/v1/audio/voices", routes.voices)
    app.router.add_get("/v1/audio/models", routes.models)
    app.router.add_get("/v1/models", routes.models)
    app.router.add_get(_HEALTH, routes.health)
    for path in _PAGE:
        app.router.add_get(path, routes.page)
    return app
