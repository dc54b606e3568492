"""Changing a running server's models."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from harness import serve, wait_for, write_manifest
from rpcs import Connection, failure

ONES = np.ones((4, 4), np.float32)


def test_admin_rpcs_are_off_by_default(server):
    with Connection(server.address) as connection:
        for outcome in [
            failure(connection.upload, "m", ONES),
            failure(connection.rpc("Admin.Reload"), {}),
            failure(connection.rpc("Admin.UnloadModel"), {"name": "codes"}),
        ]:
            assert outcome.startswith("PERMISSION_DENIED: the admin RPCs are off")


def test_reloads_and_pinned_fingerprints(tmp_path):
    np.save(tmp_path / "w.npy", ONES)
    manifest = write_manifest(tmp_path, {"name": "m", "file": "w.npy", "dense": {}})
    with serve(manifest, "--admin") as server, Connection(server.address) as connection:
        first = connection.models()["m"].fingerprint
        (tmp_path / "w.npy").write_bytes(b"")
        assert "the file is empty" in failure(connection.rpc("Admin.Reload"), {})
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: server.read_log().count("reload failed, so the old models stay") == 2)
        assert (connection.dense("m", ONES, first) == 4).all()
        reply = server.infer("m", {"fingerprint": first}, x=ONES).get_response()
        assert reply.parameters["fingerprint"].string_param == first

        np.save(tmp_path / "w.npy", 2 * ONES)
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "reloaded the manifest" in server.read_log())
        assert (connection.dense("m", ONES) == 8).all()
        assert failure(connection.dense, "m", ONES, first).startswith("FAILED_PRECONDITION")
        with pytest.raises(InferenceServerException, match="FAILED_PRECONDITION"):
            server.infer("m", {"fingerprint": first}, x=ONES)


@pytest.fixture(scope="module")
def empty():
    with (
        serve("", "--admin", "--model-memory=40MB") as server,
        Connection(server.address) as connection,
    ):
        yield connection


def test_an_upload_of_8_mib(empty):
    info = empty.upload("large", np.full((2048, 1024), 3, np.float32))
    assert info.uploaded
    assert (empty.dense("large", np.ones(1024), info.fingerprint) == 3072).all()
    assert empty.dense("large", np.ones((640, 1024))).nbytes == 5 * 2**20
    empty.rpc("Admin.UnloadModel")({"name": "large"})
    assert empty.models() == {}


@pytest.mark.parametrize(
    ("message", "outcome"),
    [
        ({"size": 10**8}, "RESOURCE_EXHAUSTED: the server has "),
        ({"size": 9, "chunk": b"1234"}, "INVALID_ARGUMENT: the upload ended after 4 of its 9"),
        ({"size": 3, "chunk": b"1234"}, "INVALID_ARGUMENT: chunk: goes past the 3 bytes"),
        ({"chunk": b"1234"}, "INVALID_ARGUMENT: size: got 0"),
        ({"size": 4, "chunk": b"GGUF"}, "INVALID_ARGUMENT: the upload: is a GGUF file"),
        ({"model": {"name": "m", "file": "w.npy"}}, 'INVALID_ARGUMENT: file: got "w.npy"'),
        ({"model": None}, "INVALID_ARGUMENT: model: missing"),
    ],
)
def test_a_bad_upload_changes_nothing(empty, message, outcome):
    messages = iter([{"model": {"name": "m", "dense": {}}} | message])
    assert failure(empty.rpc("Admin.UploadModel"), messages).startswith(outcome)
    assert empty.models() == {}


def test_every_reply_is_one_version_while_a_model_flips(empty):
    seen, stop = set(), False

    def call():
        while not stop:
            outcome = failure(lambda: seen.add(tuple(np.unique(empty.dense("flip", ONES)))))
            seen.add(outcome.split(":")[0])

    expected = {(4,), (8,), "OK", "NOT_FOUND"}
    with ThreadPoolExecutor(8) as threads:
        callers = [threads.submit(call) for _ in range(8)]
        try:
            for flip in range(1000):
                empty.upload("flip", ONES)
                empty.upload("flip", 2 * ONES)
                empty.rpc("Admin.UnloadModel")({"name": "flip"})
                if flip > 20 and seen >= expected:
                    break
        finally:
            stop = True
    assert [caller.exception() for caller in callers] == [None] * 8
    assert seen == expected
