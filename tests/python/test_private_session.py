"""`lanewise.Session`, and the life of its private server."""

import gc
import os
import pickle
import select
import stat
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lanewise
from codecs_made import Mimi
from graphs import FLOAT, Graph, evaluate, sentence, small_voice
from harness import BIN, output

VOICE = small_voice()
NOISY = sentence(7, noise=1)
WAITING_PARENT = """
import sys, lanewise
session = lanewise.Session(sys.argv[1])
print(session._server._process.pid, flush=True)
sys.stdin.read()
"""
FORKING_PARENT = """
import os, sys, lanewise
session = lanewise.Session(sys.argv[1])
if os.fork() == 0:
    sys.exit()
os.wait()
feed = {"input": [[1]], "input_lengths": [1], "scales": [0, 2], "sid": [0]}
print(session.run(None, feed)[0].shape)
"""


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Yields the folder in which sessions make their own temporary folders.

    `tmp_path` is too long for a socket's path. It is requested first so that pytest does not create
    it inside this folder.
    """
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
        monkeypatch.setenv("PYTHONPATH", str(Path(lanewise.__file__).parents[1]))
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


@pytest.fixture
def file(tmp_path):
    onnx.save(VOICE, path := tmp_path / "my voice (é).model")
    return path


def test_it_runs_a_file_or_its_bytes_as_onnx_runtime_does(file):
    for source in str(file), file.read_bytes():
        with lanewise.Session(source, None, providers=["CPUExecutionProvider"]) as session:
            assert [each.name for each in session.get_inputs()] == list(sentence(7))
            [found] = session.run(None, sentence(7))
            assert_allclose(found, evaluate(VOICE, sentence(7))["output"], atol=2e-5)


def test_a_seed_holds_in_parts_and_in_a_pickled_copy(file):
    options = SimpleNamespace(intra_op_num_threads=3)
    with lanewise.Session(file, options, seed=5) as session:
        [whole] = session.run(None, NOISY)
        with pickle.loads(pickle.dumps(session)) as copy:
            session.close()
            assert copy._client.list_models().threads == 3
            assert_array_equal(copy.run(None, NOISY)[0], whole)
    # Nothing else refers to this session while its parts are read.
    parts = lanewise.Session(file, seed=5).run_parts(NOISY)
    gc.collect()
    assert_array_equal(np.concatenate(list(parts), -1), whole)


def test_a_copy_finds_its_file_from_another_folder(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    with lanewise.Session(file.name) as session:
        monkeypatch.chdir("/")
        with pickle.loads(pickle.dumps(session)) as copy:
            assert copy.get_inputs() == session.get_inputs()


def test_it_runs_a_codecs_folder(tmp_path):
    codec = Mimi()
    with lanewise.Session(codec.save(tmp_path / "mimi")) as session:
        [found] = session.run(["y"], {"codes": codec.codes(5)})
    assert_allclose(found, codec.decode(codec.codes(5)), atol=1e-4)


def test_only_its_user_can_reach_the_server(file, scratch, monkeypatch):
    monkeypatch.setenv("LANEWISE_METRICS_LISTEN", "127.0.0.1:0")
    with lanewise.Session(file) as session:
        [folder] = scratch.iterdir()
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert (folder / "socket").is_socket()
        process = Path(f"/proc/{session._server._process.pid}")
        sockets = {os.readlink(each) for each in (process / "fd").iterdir()}
        ports = [line.split() for line in (process / "net" / "tcp").read_text().splitlines()]
        assert sockets.isdisjoint(f"socket:[{fields[9]}]" for fields in ports)


@pytest.mark.parametrize("how", ["close", "drop"])
def test_the_server_ends_with_its_session(file, scratch, how):
    session = lanewise.Session(file)
    process = session._server._process
    if how == "close":
        session.close()
        with pytest.raises(lanewise.CancelledError):
            session.run(None, NOISY)
    del session
    gc.collect()
    assert process.returncode is not None
    assert not list(scratch.iterdir())


def test_the_server_ends_with_a_parent_that_is_killed(file):
    command = [sys.executable, "-c", WAITING_PARENT, file]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent,
        # A pidfd becomes readable when the process has ended.
        os.fdopen(os.pidfd_open(int(parent.stdout.readline()))) as server,
    ):
        assert not select.select([server], [], [], 0)[0]
        parent.kill()
        assert select.select([server], [], [], 120)[0]


def test_the_server_outlives_the_thread_that_started_it_and_a_forked_child(file):
    with ThreadPoolExecutor(1) as pool:
        session = pool.submit(lanewise.Session, file).result()
    with session:
        assert session.run(None, NOISY)[0].shape == (1, 1, 56)
    assert output(sys.executable, "-c", FORKING_PARENT, file) == "(1, 1, 8)\n"


def test_a_failed_start_names_its_cause_and_leaves_nothing(file, tmp_path, scratch, monkeypatch):
    g = Graph()
    unsupported = g.model(y=g.Det(g.input("x", FLOAT, 2, 2))).SerializeToString()
    for source, flags, message in [
        (tmp_path / "absent.onnx", [], r"^[^[]*absent\.onnx"),
        (unsupported, [], "Det"),
        (file, ["--no-such-flag"], "--no-such-flag"),
    ]:
        with pytest.raises(lanewise.InvalidArgumentError, match=message):
            lanewise.Session(source, server_flags=flags)
        assert not list(scratch.iterdir())
    (deep := scratch / ("d" * 100)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    with pytest.raises(lanewise.FailedPreconditionError, match="TMPDIR"):
        lanewise.Session(file)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(lanewise.FailedPreconditionError, match="only the client"):
        lanewise.Session(file)
