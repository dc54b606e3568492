"""Limits, and callers that misbehave."""

import contextlib
import itertools
import os
import socket
import struct
import threading

import grpc
import numpy as np
import pytest

from harness import METRICS, NATIVE_SERVER, SERVER, gaussian, serve, wait_for, write_manifest
from rpcs import Connection, failure, tensor

# The cycles of the leak test. Each loads and unloads 32 MiB, reconnects and makes 500 calls.
CYCLES = int(os.environ.get("LANEWISE_TEST_CYCLES", "20"))
ROW = gaussian(60, 1024)
# This call takes half a minute or more.
SLOW = {"model": "slow", "x": tensor(ROW[None]), "heads": [0] * 60000}


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overload")
    np.save(folder / "w.npy", gaussian(61, 4096, 1024))
    np.save(folder / "wide.npy", gaussian(62, 2**18, 1))  # One float in, and 1 MiB out.
    return write_manifest(
        folder,
        {"name": "slow", "file": "w.npy", "heads": {"screen": False}},
        {"name": "fc", "file": "w.npy", "dense": {}},
        {"name": "wide", "file": "wide.npy", "dense": {}},
    )


@contextlib.contextmanager
def limited(manifest, *flags, command=SERVER):
    with (
        serve(manifest, METRICS, "--threads=1", *flags, command=command) as server,
        Connection(server.address) as connection,
    ):
        yield server, connection
        # Whatever happened, nothing is still held and the next call works.
        for name in ["calls_in_flight", "streams", "call_memory_bytes"]:
            wait_for(lambda name=name: server.metric(name) == 0)
        assert connection.dense("fc", ROW).shape == (4096,)


def test_a_huge_call_starves_nobody_and_stops_when_cancelled(manifest):
    with limited(manifest, "--max-queue=2") as (server, connection):
        heads = connection.rpc("Lanewise.HeadArgmax")
        calls = [heads.future(SLOW)]
        wait_for(lambda: server.metric("call_memory_bytes") > 0 == server.metric("calls_waiting"))
        assert connection.dense("fc", ROW).shape == (4096,)
        assert failure(heads, SLOW, timeout=0.2).startswith("DEADLINE_EXCEEDED")
        stream = connection.rpc("Lanewise.Stream")
        [reply] = stream(iter([{"timeout_ms": 1, "head_argmax": SLOW}]))
        assert "expired before it was computed" in reply.error.message
        wait_for(lambda: server.metric("calls_waiting") == 0)

        calls += [heads.future(SLOW), heads.future(SLOW)]
        wait_for(lambda: server.metric("calls_waiting") == 2)
        assert failure(heads, SLOW).startswith("RESOURCE_EXHAUSTED: the server is overloaded")
        assert all(call.cancel() for call in calls)
        wait_for(lambda: server.metric("calls_in_flight") == 0)
        assert server.metric("calls_total", model="slow", status="OK") == 0


def test_calls_and_streams_are_bounded(manifest):
    hold = threading.Event()
    with limited(manifest, "--max-calls=1", "--max-streams=1") as (server, connection):
        stream = connection.rpc("Lanewise.Stream")
        call = connection.rpc("Lanewise.HeadArgmax").future(SLOW)
        wait_for(lambda: server.metric("calls_in_flight") == 1)
        assert "--max-calls" in failure(connection.dense, "fc", ROW)
        requests = itertools.chain([{"id": 5, "head_argmax": SLOW}], iter(hold.wait, True))
        replies = stream(requests)
        reply = next(replies)
        assert (reply.id, reply.error.code) == (5, grpc.StatusCode.RESOURCE_EXHAUSTED.value[0])
        assert "--max-streams" in failure(list, stream(iter([])))
        hold.set()
        assert list(replies) == []
        call.cancel()


def test_connections_are_bounded(manifest):
    with limited(manifest, "--max-connections=3") as (server, connection):
        connection.models()
        host, port = server.address.split(":")
        with contextlib.ExitStack() as stack:
            for _ in range(5):
                stack.enter_context(socket.create_connection((host, port)))
            wait_for(lambda: server.metric("connections_refused_total") == 3)
            assert connection.dense("fc", ROW).shape == (4096,)
        wait_for(lambda: server.metric("connections") == 1)
        assert server.client.is_server_live()


def test_connections_that_are_reset_at_once_do_no_harm(manifest):
    with limited(manifest) as (server, _):
        server.pause()
        for _ in range(20):
            with socket.create_connection(server.address.split(":")) as caller:
                caller.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        server.resume()
        assert server.client.is_server_live()


# An emulator's or a sanitizer's own memory would count, so tests of memory use the native server.
def test_a_caller_that_stops_reading_holds_little_and_is_cut_off(manifest):
    with limited(manifest, "--transfer-timeout=2", command=NATIVE_SERVER) as (server, connection):
        before = server.status("VmHWM")
        requests = [{"dense": {"model": "wide", "x": tensor(ROW[:1])}}] * 2000
        replies = connection.rpc("Lanewise.Stream")(iter(requests))
        wait_for(lambda: server.metric("streams") == 1)
        assert connection.dense("fc", ROW).shape == (4096,)
        wait_for(lambda: server.metric("streams") == 0)
        assert server.metric("calls_total", model="wide", status="OK") < 200
        assert server.status("VmHWM") - before < 200_000
        assert failure(list, replies).startswith("CANCELLED")


@pytest.mark.parametrize(
    "rpc",
    ["lanewise.v1.Lanewise/Dense", "grpc.health.v1.Health/Check", "lanewise.v1.Admin/UploadModel"],
)
def test_a_request_that_never_comes_is_cut_off(manifest, rpc):
    hold = threading.Event()
    with limited(manifest, "--transfer-timeout=0.5", "--admin") as (_, connection):
        call = connection.channel.stream_unary(f"/{rpc}")
        assert failure(call, iter(hold.wait, True)).startswith("CANCELLED")
        hold.set()
        assert failure(call, iter([])).startswith("INVALID_ARGUMENT")


def test_requests_that_would_swell_are_refused_before_they_do(manifest):
    with limited(manifest, "--call-memory=64MB", command=NATIVE_SERVER) as (server, connection):
        before = server.status("VmHWM")
        call = connection.rpc("Lanewise.Run")
        assert "more than 10000 strings and nested" in failure(call, b"\x12\x00" * 10**6)
        long_shape = {"inputs": [{"tensor": {"shape": [1] * 5 * 10**6}}]}
        assert "--call-memory" in failure(call, long_shape)
        assert "--call-memory" in failure(connection.dense, "wide", np.ones((200, 1)))
        for name in ["ServerLive", "ModelMetadata"]:
            listing = connection.channel.unary_unary(f"/inference.GRPCInferenceService/{name}")
            assert "the limit for this RPC is 4096" in failure(listing, b"\x18\x00" * 3 * 10**6)
        gzip = grpc.Compression.Gzip
        assert "disabled" in failure(connection.dense, "fc", 0 * ROW, compression=gzip)
        assert server.status("VmHWM") - before < 40_000
    with limited(manifest, "--accept-compression") as (_, connection):
        assert not connection.dense("fc", 0 * ROW, compression=gzip).any()


def test_memory_threads_and_descriptors_level_off(manifest):
    weight = np.ones((8192, 1024), np.float32)
    requests = [{"dense": {"model": "tiny", "x": tensor(ROW[:4])}}] * 500
    with limited(manifest, "--admin", command=NATIVE_SERVER) as (server, connection):
        connection.upload("tiny", weight[:4, :4])

        def cycle():
            connection.upload("m", weight)
            connection.rpc("Admin.UnloadModel")({"name": "m"})
            with Connection(server.address) as fresh:
                assert len(list(fresh.rpc("Lanewise.Stream")(iter(requests)))) == 500
                assert fresh.dense("tiny", ROW[:4]).shape == (4,)
            wait_for(lambda: server.metric("connections") == 1)
            return server.status("VmRSS"), server.status("Threads"), server.descriptors()

        # Each reading swings with what malloc happens to hold, but a leak raises the lowest too.
        readings = np.array([cycle() for _ in range(10 + CYCLES)])
        print("MB resident:", readings[::5, 0] // 1000)
        assert (readings[-10:].min(0) - readings[:10].max(0) <= [16_000, 4, 4]).all()
