"""Piper's published voices, as they are. A voice that cannot be downloaded fails its tests."""

import os
import sys
import wave
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from piper import SynthesisConfig

import lanewise
from cpus import ROOT, other_cpus
from harness import output, serve
from piper_voices import HIGH, MEDIUM, VOICES, decibels, inputs_for, voice_with
from voices import download

SENTENCES = [
    "Oh.",
    "Good morning, everyone.",
    "Is this the train to Aberdeen?",
    "She sells sixty thistles!",
    "Turn left in 300 metres.",
    "The quiet harbour froze in January.",
    "Why, I never heard of such a thing!",
    "Please leave a message after the tone.",
    "A jovial zebra queued for the next bus.",
    "When the rain stopped, we walked down to the river, and nobody said a word.",
]
NOISY = (0.667, 1.0, 0.8)


@pytest.fixture(scope="module")
def files():
    return {name: download(name) for name in VOICES}


@pytest.fixture(scope="module")
def server(files):
    with serve(None, *files.values(), "--threads=2") as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with lanewise.Client(server.address) as connected:
        yield connected


@pytest.mark.parametrize("name", VOICES)
def test_the_audio_is_onnx_runtimes(client, files, name):
    ours, theirs = client.session(name), onnxruntime.InferenceSession(files[name])
    for kind in ["get_inputs", "get_outputs"]:
        described = [[(v.name, v.type) for v in getattr(s, kind)()] for s in (ours, theirs)]
        assert described[0] == described[1]
    assert [v.shape for v in ours.get_inputs()] == [v.shape for v in theirs.get_inputs()]
    feeds = [inputs_for(files[name], text) for text in SENTENCES]
    ratios = [decibels(theirs.run(None, feed)[0], ours.run(None, feed)[0]) for feed in feeds]
    print(f"{name}: {min(ratios):.1f} to {max(ratios):.1f} dB")
    assert min(ratios) >= 75


def test_a_padded_batch_is_onnx_runtimes(client, files):
    name = MEDIUM[0]
    short, long = (inputs_for(files[name], text) for text in SENTENCES[1:3])
    ids = np.zeros((2, long["input"].size), np.int64)
    ids[0, : short["input"].size], ids[1] = short["input"], long["input"]
    feed = long | {"input": ids, "input_lengths": np.array([short["input"].size, ids.shape[1]])}
    [expected] = onnxruntime.InferenceSession(files[name]).run(None, feed)
    assert decibels(expected, client.session(name).run(None, feed)[0]) >= 75


@pytest.mark.parametrize("name", [MEDIUM[0], HIGH])
def test_a_seed_gives_the_same_bits_on_every_cpu(client, files, name):
    for command, is_quick in other_cpus(client):
        text, length_scale = (SENTENCES[-1], 1.0) if is_quick else (SENTENCES[0], 0.3)
        feed = inputs_for(files[name], text, (NOISY[0], length_scale, NOISY[2]))
        with (
            serve(None, files[name], command=command) as other,
            lanewise.Client(other.address, timeout=800) as its_client,
        ):
            [found] = its_client.session(name).run(None, feed, seed=5)
        [expected] = client.session(name).run(None, feed, seed=5)
        assert found.tobytes() == expected.tobytes(), command


def test_noise_varies_the_audio_as_in_onnx_runtime(client, files):
    name = MEDIUM[0]
    feed = inputs_for(files[name], SENTENCES[1], NOISY)
    sessions = [client.session(name), onnxruntime.InferenceSession(files[name])]
    onnxruntime.set_seed(1)
    ours = [sessions[0].run(None, feed, seed=seed)[0] for seed in range(24)]
    theirs = [sessions[1].run(None, feed)[0] for _ in range(24)]
    for measure in (np.size, np.std):
        a, b = (np.array([measure(y) for y in takes]) for takes in (ours, theirs))
        assert abs(a.mean() - b.mean()) < 5 * np.sqrt((a.var() + b.var()) / 24)
        assert 0.3 < a.std() / b.std() < 3


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input": np.full((1, 9), 256)}, lanewise.InvalidArgumentError, "input: .* index 256"),
        ({"input_lengths": [10]}, lanewise.InvalidArgumentError, "input_lengths: got 10"),
        ({"scales": [0, np.nan, 0]}, lanewise.InvalidArgumentError, "scales: got nan"),
        ({"scales": [0, 1e6, 0]}, lanewise.ResourceExhaustedError, "the limit is"),
        ({"scales": [0, 1e30, 0]}, lanewise.InvalidArgumentError, "int64 cannot hold"),
    ],
)
def test_a_bad_call_fails_alone_before_it_takes_memory(server, client, change, error, message):
    session = client.session(MEDIUM[0])
    feed = {"input": [[1, 0, 20, 0, 59, 0, 24, 0, 2]], "input_lengths": [9], "scales": [0, 1, 0]}
    before = session.run(None, feed)[0]
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
    resident = server.status("VmRSS")
    with pytest.raises(error, match=message):
        session.run(None, feed | change)
    assert server.status("VmHWM") - resident < 32 << 10
    np.testing.assert_array_equal(session.run(None, feed)[0], before)


def test_an_unmodified_piper_voice_speaks_through_a_session(client, files):
    name, config = MEDIUM[0], SynthesisConfig(noise_scale=0, noise_w_scale=0)
    sessions = [onnxruntime.InferenceSession(files[name]), client.session(name)]
    spoken = [
        [chunk.audio_float_array for chunk in voice.synthesize("Hello there. How are you?", config)]
        for voice in (voice_with(files[name], session) for session in sessions)
    ]
    assert [decibels(*pair) >= 75 for pair in zip(*spoken, strict=True)] == [True, True]


def test_the_example_writes_a_wav_file(server, files, tmp_path):
    example = [sys.executable, ROOT / "client" / "python" / "examples" / "piper_voice.py"]
    arguments = [f"{files[MEDIUM[0]]}.json", SENTENCES[2], tmp_path / "out.wav"]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "client" / "python")}
    printed = output(*example, *arguments, "--target", server.address, env=environment)
    assert "times as fast as real time" in printed
    with wave.open(str(tmp_path / "out.wav")) as file:
        assert (file.getframerate(), file.getnframes() > 22_050) == (22_050, True)
