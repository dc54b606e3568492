"""`lanewise-speech serve --wyoming`, with the protocol's own client."""

import asyncio
import socket

import numpy as np
import pytest
from wyoming.audio import AudioStart
from wyoming.client import AsyncTcpClient
from wyoming.event import Event
from wyoming.info import Describe, Info
from wyoming.tts import (
    Synthesize,
    SynthesizeChunk,
    SynthesizeStart,
    SynthesizeStop,
    SynthesizeVoice,
)

from echo_voices import SPEAKERS, ids_in, pipers_ids
from harness import METRICS, serve, wait_for
from program import MEDIUM, serving

TEXT = "Dr. Vale paid 3.50 on Elm St. today. Then she left."
ENGLISH = SynthesizeVoice(name="english")


def converse(service, *turns):
    """Runs the turns on one connection, and returns every event that was read.

    A turn is the messages to send, followed by the type of event to read up to.
    """

    async def main():
        events = []
        async with AsyncTcpClient("127.0.0.1", service.wyoming_port) as client:
            for *messages, last in turns:
                for each in messages:
                    await client.write_event(each if isinstance(each, Event) else each.event())
                events.append(await client.read_event())
                while events[-1].type != last:
                    events.append(await client.read_event())
        return events

    return asyncio.run(main())


def samples_in(events):
    return np.frombuffer(b"".join(each.payload or b"" for each in events), "<i2")


def outline(events):
    return [each.type for each in events if each.type != "audio-chunk"]


def test_it_describes_its_voices(service):
    [event] = converse(service, (Describe(), "info"))
    [program] = Info.from_event(event).tts
    assert (program.installed, program.supports_synthesize_streaming) == (True, True)
    languages = {voice.name: voice.languages for voice in program.voices}
    assert languages == {MEDIUM: ["en_US"], "english": ["en-us"], "german": ["de"]}
    assert [each.name for each in program.voices[1].speakers] == list(SPEAKERS)


def test_the_default_voice_speaks_in_small_chunks(service):
    events = converse(service, (Synthesize("Good morning, everyone."), "audio-stop"))
    start = AudioStart.from_event(events[0])
    assert (start.rate, start.width, start.channels) == (22_050, 2, 1)
    assert max(len(each.payload or b"") for each in events) == 2048
    assert samples_in(events).size > 22_050


def test_a_speaker_or_a_language_chooses_the_voice(service, echoes):
    for voice, path, speaker in [
        (SynthesizeVoice(name="english", speaker="dee"), echoes[0], 3),
        (SynthesizeVoice(language="de-AT"), echoes[1], 0),
    ]:
        events = converse(service, (Synthesize(TEXT, voice), "audio-stop"))
        assert ids_in(samples_in(events), speaker) == pipers_ids(path, TEXT)


def test_a_stream_as_home_assistant_sends_it(service, echoes):
    chunks = [SynthesizeChunk(character) for character in TEXT]
    events = converse(
        service,
        # The first sentence sounds before the rest of the second is sent.
        (SynthesizeStart(ENGLISH), *chunks[:-10], "audio-chunk"),
        (*chunks[-10:], Synthesize(TEXT, ENGLISH), SynthesizeStop(), "synthesize-stopped"),
        (Synthesize("**Done**.", ENGLISH), "audio-stop"),
    )
    pair = ["audio-start", "audio-stop"]
    assert outline(events) == [*pair, "synthesize-stopped", *pair]
    assert ids_in(samples_in(events)) == pipers_ids(echoes[0], f"{TEXT} Done.")


@pytest.mark.parametrize("text", ["", "   ", "...", "\N{GRINNING FACE}"])
def test_nothing_to_say_still_starts_and_stops(service, text):
    events = converse(
        service,
        (Synthesize(text), "audio-stop"),
        (SynthesizeStart(), SynthesizeChunk(text), SynthesizeStop(), "synthesize-stopped"),
    )
    assert [x.type for x in events] == [*["audio-start", "audio-stop"] * 2, "synthesize-stopped"]


@pytest.mark.parametrize(
    ("message", "text"),
    [
        (Synthesize("Hi.", SynthesizeVoice(name="../x.onnx")), f"expected one of {MEDIUM}"),
        (Synthesize("Hi.", SynthesizeVoice(name="english", speaker="4")), "one of ann, bob"),
        (Synthesize("Hi.", SynthesizeVoice(language="fi")), "one of de, en-us, en_US"),
        (Synthesize("<speak/>", text_format="ssml"), "text_format: got 'ssml'"),
        (Synthesize("a" * 200_001), "the limit is 200,000"),
        (Event("synthesize", {"text": 5}), "text: got 5"),
        (SynthesizeChunk("Hi."), "before synthesize-start"),
    ],
)
def test_a_mistake_costs_one_request(service, message, text):
    error, *rest = converse(service, (message, "error"), (Synthesize("Hi.", ENGLISH), "audio-stop"))
    assert text in error.data["text"]
    assert outline(rest) == ["audio-start", "audio-stop"]


def test_a_failed_stream_has_one_error_and_still_stops(service):
    messages = SynthesizeStart(SynthesizeVoice(name="nobody")), SynthesizeChunk(TEXT)
    events = converse(service, (*messages, SynthesizeStop(), "synthesize-stopped"))
    assert outline(events) == ["error", "synthesize-stopped"]


@pytest.mark.parametrize(
    ("data", "reply"),
    [
        (b"POST / HTTP/1.1\r\n", b""),
        (b"[]\n", b"is not one of the Wyoming protocol"),
        (b'{"type": "synthesize", "payload_length": 99999999999}\n', b"bytes of them are waiting"),
        pytest.param(b" " * (2**16 + 1), b"too long a header", id="long"),
    ],
)
def test_what_is_not_wyoming_ends_its_connection(service, data, reply):
    with socket.create_connection(("127.0.0.1", service.wyoming_port)) as connection:
        connection.sendall(data)
        received = connection.makefile("rb").read()
    assert reply in received if reply else not received
    assert outline(converse(service, (Describe(), "info"))) == ["info"]


def test_a_ping_with_half_a_character_gets_an_error(service):
    with socket.create_connection(("127.0.0.1", service.wyoming_port)) as connection:
        connection.sendall(b'{"type": "ping", "data": {"text": "\\ud800"}}\n')
        assert b'"error"' in connection.makefile("rb").readline()


def test_a_hang_up_stops_the_work(medium):
    with (
        serve(None, medium, METRICS) as server,
        serving(MEDIUM, "--target", server.address, "--wyoming=0", "--max-requests=1") as service,
    ):
        converse(
            service, (Synthesize("The train rolled through the valley. " * 500), "audio-chunk")
        )
        wait_for(lambda: server.metric("streams") == 0)
        service.speak("Hi.")
        assert server.metric("calls_total") < 50
