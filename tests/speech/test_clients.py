"""OpenAI's, Pipecat's and LiveKit's own clients, as PyPI has them."""

import asyncio
import io

import numpy as np
import openai
import pytest
from livekit.plugins import openai as livekit_openai
from pipecat.frames.frames import ErrorFrame, TTSAudioRawFrame, TTSSpeakFrame
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.tests.utils import run_test

from program import KEY, decoded, likeness, wav_samples

TEXT = "Good morning, and welcome aboard."


@pytest.fixture(scope="module")
def address(service):
    return {"base_url": f"{service.url}/v1", "api_key": KEY}


@pytest.fixture(scope="module")
def seconds(service):
    """The length of the text's audio, which varies a little from seed to seed."""
    return pytest.approx(wav_samples(service.speak(TEXT)).size / 22_050, rel=0.3)


def test_openai_plain_and_streaming(address):
    order = {"model": "tts-1", "voice": "alloy", "input": TEXT, "extra_body": {"seed": 1}}
    with openai.OpenAI(**address) as client:
        codec, plain = decoded(client.audio.speech.create(**order).content, 24_000)
        streaming, pcm = client.audio.speech.with_streaming_response, io.BytesIO()
        with streaming.create(**order, response_format="pcm") as reply:
            pcm.writelines(reply.iter_bytes())
        assert "tts-1" in [model.id for model in client.models.list()]
    assert codec == "mp3"
    assert likeness(plain, np.frombuffer(pcm.getvalue(), "<i2")) > 0.95


def test_openai_reads_our_errors(address):
    order = {"model": "tts-1", "voice": "nobody", "input": TEXT}
    with openai.OpenAI(**address) as client:
        with pytest.raises(openai.BadRequestError, match="expected one of") as refused:
            client.audio.speech.create(**order)
        assert (refused.value.param, refused.value.type) == ("voice", "invalid_request_error")
        with pytest.raises(openai.AuthenticationError) as refused:
            client.with_options(api_key="wrong").audio.speech.create(**order)
        assert refused.value.code == "invalid_api_key"


def test_pipecat(address, seconds):
    async def main():
        return await run_test(OpenAITTSService(**address), frames_to_send=[TTSSpeakFrame(TEXT)])

    down, up = asyncio.run(main())
    audio = [frame for frame in down if isinstance(frame, TTSAudioRawFrame)]
    assert not [frame for frame in up if isinstance(frame, ErrorFrame)]
    assert sum(frame.num_frames / frame.sample_rate for frame in audio) == seconds


@pytest.mark.parametrize("model", ["tts-1", "gpt-4o-mini-tts"], ids=["chunked", "events"])
def test_livekit(address, seconds, model):
    async def main():
        async with livekit_openai.TTS(model=model, **address) as tts:
            return await tts.synthesize(TEXT).collect()

    frame = asyncio.run(main())
    assert (frame.sample_rate, frame.duration) == (24_000, seconds)
    assert np.std(frame.data) > 300
