"""Weights that are overwritten in place are never served half old and half new."""

import json
import threading

import numpy as np
import pytest
from safetensors.numpy import save

from command_line import failure_of
from harness import serve, startup_error, write_manifest
from rpcs import Connection, failure

X = np.ones(512, np.float32)


def shard(name, value):
    return save({name: np.full((1024, 512) if name == "w" else (1024,), value, np.float32)})


@pytest.fixture
def manifest(tmp_path):
    for name in "wb":
        (tmp_path / f"{name}.safetensors").write_bytes(shard(name, 1))
    index = {"weight_map": {name: f"{name}.safetensors" for name in "wb"}}
    (tmp_path / "index.json").write_text(json.dumps(index))
    entry = {"name": "m", "file": "index.json", "dense": {"weight": "w", "bias": "b"}}
    return write_manifest(tmp_path, entry)


def test_a_file_that_is_still_being_written_is_refused(manifest, tmp_path):
    new = shard("w", 2)
    with serve(manifest, "--admin") as server, Connection(server.address) as connection:
        reload = connection.rpc("Admin.Reload")
        with (tmp_path / "w.safetensors").open("r+b", buffering=0) as file:
            file.write(new[: len(new) // 2])
            errors = [failure(reload, {}), startup_error(manifest), failure_of("check", manifest)]
            errors.append(failure_of(f"upload --target {server.address}", manifest))
            assert all('"w.safetensors": is still being written' in error for error in errors)
            assert set(connection.dense("m", X)) == {513}
            file.write(new[len(new) // 2 :])
        reload({})
        assert set(connection.dense("m", X)) == {1025}


def test_a_writer_that_is_between_two_shards_is_waited_for(manifest, tmp_path):
    with serve(manifest, "--admin") as server, Connection(server.address) as connection:
        stop = threading.Event()

        def keep_writing():
            while not stop.wait(0.2):
                with (tmp_path / "b.safetensors").open("r+b") as file:
                    file.write(shard("b", 2))

        writer = threading.Thread(target=keep_writing)
        (tmp_path / "w.safetensors").write_bytes(shard("w", 2))
        writer.start()
        outcome = failure(connection.rpc("Admin.Reload"), {})
        stop.set()
        writer.join()
        # On a slow machine the reload may have come after both shards were whole.
        assert set(connection.dense("m", X)) == {1026 if outcome == "OK" else 513}
