"""Every op and a voice give the same bits in a container and from both images under qemu."""

import types

import numpy as np
import pytest

from every_op import every_op
from graphs import evaluate, sentence, small_voice
from harness import output, serve
from images import container
from open_stream import OpenStream, assert_same_bits, joined
from rpcs import Connection
from samples import all_ops, save_samples
from voice_files import SAMPLE_RATE, write_voice

SAMPLES = every_op(size=9)
# An architecture, qemu's names for it and for a CPU, and that CPU's best instruction set.
CPUS = [
    ("arm64", "aarch64", "cortex-a53", "neon"),
    ("arm64", "aarch64", "neoverse-n1", "neondot"),
    ("arm64", "aarch64", "max", "neoni8mm"),
    ("amd64", "x86_64", "Nehalem", "scalar"),
]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ops")
    path = save_samples(folder, SAMPLES)
    output("chmod", "-R", "a+rX", folder)
    return path


def answers(address):
    """Makes every sample's calls, and returns each one's fingerprint and output bytes."""
    with Connection(address) as connection:
        assert {sample.op for sample in SAMPLES} == all_ops(connection)
        return {
            (sample.name, case): answer
            for sample in SAMPLES
            for case, (_, answer) in sample.answers(connection.channel).items()
        }


@pytest.fixture(scope="module")
def expected(manifest):
    with container(f"--volume={manifest.parent}:/models:ro") as running:
        return answers(running.address)


@pytest.fixture(params=CPUS, ids=lambda cpu: f"{cpu[0]}-{cpu[2]}")
def emulated(request, unpacked):
    """Returns commands that run an image's two programs on an emulated CPU, and its best ISA."""
    arch, machine, cpu, isa = request.param
    root = unpacked[arch].root
    emulator = [f"qemu-{machine}", "-cpu", cpu, "-L", root]
    server, cli = ([*emulator, root / "usr/bin" / name] for name in ["lanewise-server", "lanewise"])
    return types.SimpleNamespace(server=server, cli=cli, isa=isa)


def test_the_images_own_files_agree(emulated, manifest, expected):
    with serve(manifest, command=emulated.server) as server:
        assert f"(isa {emulated.isa}," in server.log
        assert answers(server.address) == expected
        assert "heads" in output(*emulated.cli, "models", "--target", server.address)


@pytest.fixture(scope="module")
def voice(tmp_path_factory):
    """Returns the path of a voice's ONNX file, which has its config beside it but no manifest."""
    path = write_voice(tmp_path_factory.mktemp("voice") / "voice.onnx")
    output("chmod", "-R", "a+rX", path.parent)
    return path


def speech(server):
    """Returns a noisy sentence's fingerprint and audio, after checking that its parts match it."""
    with Connection(server.address) as connection:
        assert connection.models()["voice"].properties["sample_rate"] == str(SAMPLE_RATE)
    quiet, noisy = sentence(9), sentence(24, noise=0.3, length_scale=70)
    with OpenStream(server) as stream:
        reference = evaluate(small_voice(), quiet)["output"]
        np.testing.assert_allclose(stream.call("voice", quiet), reference, 0, 2e-5)
        whole, parts = stream.call("voice", noisy, seed=7), stream.parts("voice", noisy, seed=7)
    assert len(parts) > 1
    assert_same_bits(joined(parts), whole)
    return parts[0].fingerprint, whole.tobytes()


@pytest.fixture(scope="module")
def expected_speech(voice):
    with container(f"--volume={voice.parent}:/models:ro", arguments=[voice.name]) as running:
        return speech(running)


def test_both_images_speak_with_the_same_bits(emulated, voice, expected_speech):
    with serve(None, voice, command=emulated.server) as server:
        assert f"(isa {emulated.isa}," in server.log
        assert speech(server) == expected_speech
