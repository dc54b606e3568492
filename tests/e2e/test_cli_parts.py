"""Calls in parts against real servers, through `lanewise call` and so through the C++ client."""

import contextlib
import select
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from command_line import failure_of, report_of
from graphs import sentence, small_voice
from harness import serve

FEED = sentence(20000, noise=0.5)
AUDIO_BYTES = 20000 * 8 * 4
CALL = "call voice --output y.npy " + " ".join(f"--input {name}={name}.npy" for name in FEED)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    (folder / "other").mkdir()
    for seed, path in enumerate([folder / "voice.onnx", folder / "other" / "voice.onnx"]):
        path.write_bytes(small_voice(seed).SerializeToString())
    for name, array in FEED.items():
        np.save(folder / f"{name}.npy", array)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serve(None, folder / "voice.onnx") as running:
        yield running


def relay(caller, server, most_bytes):
    """Passes bytes both ways, until either side leaves or `most_bytes` have reached the caller."""
    host, port = server.address.split(":")
    with socket.create_connection((host, port)) as callee, contextlib.suppress(ConnectionError):
        while most_bytes > 0:
            source = select.select([caller, callee], [], [])[0][0]
            data = source.recv(min(most_bytes, 1 << 16) if source is callee else 1 << 16)
            if not data:
                return
            (caller if source is callee else callee).sendall(data)
            most_bytes -= len(data) if source is callee else 0


@contextlib.contextmanager
def handover(mortal, heir):
    """Yields the address of a relay that fails over from one server to another.

    It leads to `mortal` until most of the audio has passed, kills that server, and leads the next
    connection to `heir`.
    """

    def run():
        with listener.accept()[0] as caller:
            relay(caller, mortal, AUDIO_BYTES * 9 // 10)
            mortal.kill()
        with listener.accept()[0] as caller:
            relay(caller, heir, 1 << 30)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        relayed = pool.submit(run)
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)  # This ends any wait for a second connection.
        relayed.result()


def assert_is_the_whole(folder, server, seed):
    whole = server.infer("voice", {"seed": seed}, **FEED).as_numpy("output")
    assert whole.nbytes == AUDIO_BYTES
    np.testing.assert_array_equal(np.load(folder / "y.npy"), whole, strict=True)


def test_joined_parts_are_the_whole(server, folder):
    report = report_of(f"{CALL} --param parts=true --target", server.address, cwd=folder)
    assert report["parts"] > 1
    assert 0 < report["first_part_us"] < report["last_part_us"]
    assert_is_the_whole(folder, server, report["seed"])


def test_a_call_goes_on_when_its_replica_is_killed(server, folder):
    with serve(None, folder / "voice.onnx") as mortal, handover(mortal, server) as address:
        report = report_of(f"{CALL} --param parts=true --target", address, cwd=folder)
    assert_is_the_whole(folder, server, report["seed"])


# The client can learn the first server's fingerprint only from a part, so this test also shows that
# some parts came before the kill.
def test_it_does_not_go_on_in_another_voice(server, folder):
    with (
        serve(None, folder / "other" / "voice.onnx") as mortal,
        handover(mortal, server) as address,
    ):
        message = failure_of(f"{CALL} --param parts=true --target", address, cwd=folder)
    assert "fingerprint" in message


def test_a_file_with_no_name_is_the_first_input(server, folder):
    words = CALL.replace("input=input.npy", "input.npy")
    assert_is_the_whole(
        folder, server, report_of(f"{words} --target", server.address, cwd=folder)["seed"]
    )
    assert "input is given twice" in failure_of(
        f"{CALL} --input input.npy --target", server.address, cwd=folder
    )
