"""Kokoro, as it is published.

Its phases are chaotic, so no two runtimes give the same waveform. Each stage is therefore compared
alone, on ONNX Runtime's values. tests/reference/hear_kokoro.py listens to the whole.
"""

import os
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from kokoro_onnx import Kokoro

import lanewise
from cpus import ROOT, other_cpus
from harness import SERVER, run, serve
from kokoro_model import RATE, STAGES, download, in_stages, inputs_for, inputs_of, styles
from piper_voices import decibels

SENTENCES = ["Oh.", "Is this the train to Aberdeen?"]


@pytest.fixture(scope="module")
def server():
    with serve(None, download(), "--threads=2") as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with lanewise.Client(server.address, timeout=600) as connected:
        yield connected


def test_each_stage_and_the_length_are_onnx_runtimes(client, tmp_path):
    theirs = onnxruntime.InferenceSession(in_stages(apart=False).SerializeToString())
    onnx.save(in_stages(apart=True), tmp_path / "stages.onnx")
    names = ["waveform", *STAGES]
    with (
        serve(None, tmp_path / "stages.onnx") as server,
        lanewise.Client(server.address, timeout=600) as other,
    ):
        for text, speed in zip(SENTENCES, [0.7, 1.0], strict=True):
            feed = inputs_for(text, speed)
            expected = dict(zip(names, theirs.run(names, feed), strict=True))
            given = {f"given {stage}": expected[stage] for stage in STAGES}
            found = other.session("stages").run(names, feed | given)
            with np.errstate(divide="ignore"):
                ratios = {k: decibels(expected[k], y) for k, y in zip(names, found, strict=True)}
            print(text, {stage: round(ratio, 1) for stage, ratio in ratios.items()})
            assert all(ratio >= 70 for ratio in ratios.values()), ratios
            [whole] = client.session("model").run(None, feed)
            assert whole.shape == expected["waveform"].shape
            assert 0.5 < whole.std() / expected["waveform"].std() < 2


def test_every_cpu_gives_the_same_bits(client):
    for command, is_quick in other_cpus(client):
        feed = inputs_for(SENTENCES[1]) if is_quick else inputs_of([31], speed=20)
        with (
            serve(None, download(), command=command) as other,
            lanewise.Client(other.address, timeout=800) as its_client,
        ):
            [found] = its_client.session("model").run(None, feed)
        assert np.isfinite(found).all()
        assert found.tobytes() == client.session("model").run(None, feed)[0].tobytes(), command


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input_ids": np.ones((1, 513), np.int64)}, r"input_ids: .*512.*513"),
        ({"input_ids": [[0, 178, 0]]}, "input_ids: .* index 178"),
        ({"style": np.zeros(256, np.float32)}, r"style: got shape \[256\], expected \[1, 256\]"),
        ({"speed": [0.0]}, "speed: .* got 0, expected a speed above 0"),
        ({"speed": [-1.0]}, "speed: .* got -1, expected a speed above 0"),
        ({"speed": [np.nan]}, "speed: got nan"),
    ],
)
def test_a_bad_call_fails_alone_with_the_inputs_name(client, change, message):
    session, feed = client.session("model"), inputs_of([31], speed=20)
    [before] = session.run(None, feed)
    with pytest.raises(lanewise.InvalidArgumentError, match=message):
        session.run(None, feed | change)
    np.testing.assert_array_equal(session.run(None, feed)[0], before)


def test_an_absurd_length_is_refused(client):
    with pytest.raises(lanewise.ResourceExhaustedError, match="the limit is"):
        client.session("model").run(None, inputs_of([31], speed=1e-6))


def test_kokoro_onnx_speaks_through_a_session(server, client, tmp_path):
    np.savez(voices := tmp_path / "voices.npz", some=styles())
    session = client.session("model")
    audio, rate = Kokoro.from_session(session, voices).create(SENTENCES[1], "some", trim=False)
    assert rate == RATE
    np.testing.assert_array_equal(audio, session.run(None, inputs_for(SENTENCES[1]))[0][0])

    example = [sys.executable, ROOT / "client" / "python" / "examples" / "kokoro_voice.py"]
    styles().tofile(tmp_path / "some.bin")
    arguments = [
        tmp_path / "some.bin",
        SENTENCES[0],
        tmp_path / "out.wav",
        "--target",
        server.address,
    ]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert run(*example, *arguments, env=environment).returncode == 0
    assert (tmp_path / "out.wav").stat().st_size > RATE // 2


def test_the_quantised_file_is_refused_with_advice():
    result = run(*SERVER, download("model_quantized"), "--listen=127.0.0.1:0")
    assert (result.returncode, "use the model's f32 file" in result.stderr) == (1, True)
