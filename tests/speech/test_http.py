"""`lanewise-speech serve` over HTTP, request by request."""

import base64
import http.client
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from echo_voices import ids_in, pipers_ids
from harness import METRICS, serve, wait_for
from program import KEY, MEDIUM, decoded, likeness, refusal, run, serving, wav_samples

SPEECH = "/v1/audio/speech"
TEXT = "Good morning. The harbour is quiet."
LONG = {"input": "The long train rolled through the valley. " * 450, "response_format": "pcm"}


def error_of(service, body, path=SPEECH, headers=None):
    with service.request(path, body, headers) as reply:
        assert reply.getheader("Content-Type").startswith("application/json")
        error = json.load(reply)["error"]
    assert list(error) == ["message", "type", "param", "code"]
    return reply.status, error["param"], error["message"]


@pytest.fixture(scope="module")
def spoken(service):
    return wav_samples(service.speak(TEXT, seed=3))


@pytest.mark.parametrize("kind", ["mp3", "opus", "aac", "flac", "wav"])
def test_each_format_is_chunked_and_sounds_the_same(service, spoken, kind):
    with service.request(SPEECH, {"input": TEXT, "seed": 3, "response_format": kind}) as reply:
        assert reply.chunked
        assert reply.getheader("Content-Type") == f"audio/{kind.replace('mp3', 'mpeg')}"
        codec, found = decoded(reply.read())
    assert codec == kind.replace("wav", "pcm_s16le")
    assert likeness(spoken, found) > 0.95
    # Lossy codecs pad both ends.
    assert 0 <= found.size - spoken.size <= (0 if kind in ("flac", "wav") else 2500)


def test_pcm_is_at_24_khz(service, spoken):
    pcm = service.speak(TEXT, seed=3, response_format="pcm")
    expected = decoded(service.speak(TEXT, seed=3), 24_000)[1]
    assert abs(len(pcm) / 2 - spoken.size * 24_000 / 22_050) <= 1
    assert pcm == expected.tobytes()


def test_events_carry_the_same_bytes(service):
    body = {"input": TEXT, "seed": 3, "stream_format": "sse"}
    with service.request(SPEECH, body) as reply:
        assert reply.getheader("Content-Type") == "text/event-stream"
        lines = reply.read().decode().removesuffix("\n\n").split("\n\n")
    *deltas, done = (json.loads(line.removeprefix("data: ")) for line in lines)
    assert len(deltas) > 1
    assert {each["type"] for each in deltas} == {"speech.audio.delta"}
    assert (done["type"], done["usage"]["input_tokens"]) == ("speech.audio.done", len(TEXT))
    audio = b"".join(base64.b64decode(each["audio"]) for each in deltas)
    assert audio == service.speak(TEXT, seed=3, response_format="mp3")


def test_the_lists(service):
    with service.request("/v1/audio/voices") as reply:
        voices = json.load(reply)["voices"]
    speakers = ["english:ann", "english:bob", "english:<b>cy</b>", "english:dee"]
    assert [each["id"] for each in voices] == [MEDIUM, "english", *speakers, "german"]
    assert voices[0] == {"id": MEDIUM, "name": MEDIUM, "language": "en_US"}
    with service.request("/v1/audio/models") as reply:
        assert json.load(reply)["models"][0]["id"] == "tts-1"


@pytest.mark.parametrize(
    ("fields", "speaker"),
    [
        ({"voice": "english"}, 0),
        ({"voice": "english:3"}, 3),
        ({"voice": {"id": "english:bob"}}, 1),
        ({"voice": "english", "speaker": 3}, 3),
        ({"voice": "nova", "model": "any", "instructions": "Ignored.", "speed": None}, 3),
    ],
)
def test_ways_to_name_a_speaker(service, echoes, fields, speaker):
    found = wav_samples(service.speak(TEXT, **fields))
    assert ids_in(found, speaker) == pipers_ids(echoes[0], TEXT)


def test_openais_names_mean_the_first_voice(service, spoken):
    assert_array_equal(wav_samples(service.speak(TEXT, seed=3, voice="alloy")), spoken)


def test_callers_in_two_languages_get_what_each_would_alone(service, echoes):
    text = "Die Winter in Berlin sind lang. " * 12
    expected = [pipers_ids(path, text) for path in echoes]
    assert expected[0] != expected[1]
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda path: service.speak(text, voice=path.stem), echoes * 8)
        assert [ids_in(wav_samples(each)) for each in replies] == expected * 8


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        *[("input", x, "nothing to say") for x in ("", "   ", "...", "\N{GRINNING FACE}")],
        ("input", None, "expected the text to speak"),
        ("input", "a" * 200_001, "the limit is 200,000"),
        ("voice", "nobody", f"expected one of {MEDIUM}, english, english:ann"),
        ("voice", "en_GB-cori-high", "expected one of"),
        ("voice", "../german.onnx", "expected one of"),
        ("voice", ["english"], "expected one of"),
        *[("speaker", x, "expected one of ann, bob") for x in (-1, 4, "nobody", True)],
        ("response_format", "midi", "expected one of mp3, opus, aac, flac, wav, pcm"),
        ("response_format", {}, "expected one of mp3"),
        ("stream_format", "ws", "expected one of audio, sse"),
        *[("speed", x, "from 0.25 to 4") for x in (0, 4.5, "1", True, float("nan"))],
        ("seed", 2**64, "64 bits"),
    ],
    ids=lambda value: ascii(value)[:16],
)
def test_a_mistake_is_named(service, field, value, message):
    status, named, text = error_of(service, {"input": "Hi.", "voice": "english", field: value})
    assert (status, named) == (400, field)
    assert message in text


def test_other_failures_have_openais_form(service):
    for body in b"{", b"[]", b"\xff", b"[" * 100_000:
        assert error_of(service, body)[:2] == (400, "body")
    assert error_of(service, b" " * 3_000_000)[0] == 413
    assert error_of(service, None)[0] == 405
    assert error_of(service, None, "/v1/chat")[0] == 404


def test_a_callers_text_reaches_no_header_or_log(service):
    text = "Secret\r\nX-Injected: yes"
    for body in {"input": text}, {"input": "Hi.", "voice": text}:
        with service.request(SPEECH, body) as reply:
            assert "Injected" not in str(reply.headers)
            assert reply.getheader("X-Content-Type-Options") == "nosniff"
    assert "Secret" not in service.read_log()


def test_a_malformed_request_is_not_quoted_in_the_log(echoes):
    with serving(echoes[0]) as service:
        with service.request("/", headers={"Authorization": f"Bearer {KEY}\x01"}) as reply:
            assert reply.status == 400
        assert error_of(service, b"Hi.", headers={"Content-Encoding": "gzip"})[:2] == (400, "body")
        assert KEY not in service.read_log()
        assert "not valid HTTP" in service.read_log()


def test_the_key_guards_all_but_the_page_and_health(service):
    for wrong in "", "Bearer", "Bearer café", f"Basic {KEY}", f"Bearer {KEY}x":
        for path, body in (SPEECH, {"input": "Hi."}), ("/v1/audio/voices", None):
            assert error_of(service, body, path, {"Authorization": wrong})[0] == 401
    for path in "/", "/health":
        with service.request(path, headers={"Authorization": ""}) as reply:
            assert reply.status == 200
    assert KEY not in service.read_log()


def test_with_no_key_only_our_own_site_may_call(echoes):
    with serving(echoes[0], "--allow-host=speech") as service:
        for headers, status in [
            ({}, 200),
            ({"Origin": service.url}, 200),
            ({"Host": "localhost:80"}, 200),
            ({"Host": "[::1]:80"}, 200),
            ({"Host": "speech:80", "Origin": "https://speech:80"}, 200),
            ({"Origin": "http://other.example"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
            ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ]:
            with service.request(SPEECH, {"input": "Hi."}, headers) as reply:
                assert reply.status == status, headers


def test_a_hang_up_stops_the_work_and_a_lost_server_cuts_the_reply(medium):
    with (
        serve(None, medium, METRICS) as server,
        serving(MEDIUM, "--target", server.address, "--max-requests=1") as service,
    ):
        with service.request(SPEECH, LONG) as reply:
            assert len(reply.read(1000)) == 1000
            assert error_of(service, {"input": "Hi."})[0] == 429
        wait_for(lambda: server.metric("streams") == 0)
        service.speak("Hi.")
        # Of 450 sentences, only those that were made before the hang-up have run.
        assert server.metric("calls_total") < 50

        with service.request(SPEECH, LONG) as reply:
            server.kill()
            with pytest.raises((http.client.IncompleteRead, ConnectionError)):
                reply.read()
        assert error_of(service, {"input": "Hi."})[0] == 503
        assert error_of(service, None, "/health")[0] == 503


def test_a_signal_lets_a_reply_finish(echoes):
    text = "One more. " * 200
    with serving(echoes[0], environment={"LANEWISE_SPEECH_API_KEY": KEY}) as service:
        assert error_of(service, {}, headers={"Authorization": ""})[0] == 401
        with service.request(SPEECH, {"input": text, "response_format": "wav"}) as reply:
            service.process.terminate()
            assert ids_in(wav_samples(reply.read())) == pipers_ids(echoes[0], text)
        service.process.wait()


def test_it_ends_if_its_private_server_does(echoes):
    with serving(echoes[0]) as service:
        pid = service.process.pid
        os.kill(int(Path(f"/proc/{pid}/task/{pid}/children").read_text()), signal.SIGKILL)
        service.exit_status = service.process.wait()
        assert (service.exit_status, "has ended" in service.read_log()) == (1, True)


def test_a_failed_start_is_one_line(service, echoes):
    assert "already in use" in refusal("serve", echoes[0], f"--listen={service.port}")
    assert "got 'x', expected one of english" in refusal("serve", echoes[0], "--alias=nova=x")


def test_a_host_that_is_no_name_is_a_bad_argument(echoes):
    result = run("serve", echoes[0], "--listen=127.0..1:8000")
    assert (result.returncode, b"got '127.0..1'" in result.stderr) == (2, True)
