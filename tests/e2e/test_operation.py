"""Starting, stopping, balancing, metrics and logs."""

import itertools
import json
import os
import re
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from harness import (
    METRICS,
    NATIVE_SERVER,
    SERVER,
    gaussian,
    run,
    serve,
    startup_error,
    wait_for,
    write_manifest,
)
from rpcs import Connection, failure, tensor

REQUEST = {"model": "codes", "x": tensor(gaussian(70, 2, 72))}


def slow_manifest(folder):
    np.save(folder / "w.npy", gaussian(10, 2048, 1024))
    return write_manifest(folder, {"name": "slow", "file": "w.npy", "heads": {"screen": False}})


def slow_request(heads):
    return {"model": "slow", "x": tensor(gaussian(11, 1, 1024)), "heads": [0] * heads}


def test_sigterm_goes_not_ready_then_drains(tmp_path):
    hold = threading.Event()
    flags = [METRICS, "--drain-time=600", "--drain-delay=2", "--isa=scalar", "--threads=1"]
    with (
        serve(slow_manifest(tmp_path), *flags, command=NATIVE_SERVER) as server,
        Connection(server.address) as connection,
    ):
        health = health_pb2_grpc.HealthStub(connection.channel)
        watch = health.Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        idle = connection.rpc("Lanewise.Stream")(iter(hold.wait, True))
        call = connection.rpc("Lanewise.HeadArgmax").future(slow_request(500))
        wait_for(lambda: server.metric("streams") == server.metric("calls_in_flight") == 1)

        server.process.terminate()
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert health.Check(health_pb2.HealthCheckRequest(service="liveness")).status == 1
        assert not server.client.is_server_ready()
        assert failure(list, idle).startswith("UNAVAILABLE: the server is stopping")
        assert list(call.result().index.shape) == [1, 500]
        assert server.process.wait(120) == 0
        hold.set()


@pytest.mark.parametrize("attempt", range(4))
def test_under_default_flags_sigterm_ends_no_call_as_cancelled(manifest, attempt):
    def unary(connection):
        call = connection.rpc("Lanewise.HeadArgmax")
        while True:
            calls = [call.future(REQUEST) for _ in range(32)]
            begun.set()
            if outcomes := {failure(each.result) for each in calls} - {"OK"}:
                return outcomes

    def streamed(connection):
        requests = itertools.repeat({"head_argmax": REQUEST})
        return {failure(list, connection.rpc("Lanewise.Stream")(requests))}

    def outcomes_of(caller):
        with Connection(server.address, options=[("grpc.enable_retries", 0)]) as connection:
            return {outcome.split(":")[0] for outcome in caller(connection)}

    begun = threading.Event()
    with serve(manifest) as server, ThreadPoolExecutor(5) as pool:
        callers = pool.map(outcomes_of, [unary] * 4 + [streamed])
        assert begun.wait(120)
        time.sleep(0.02 * attempt)
        server.process.terminate()
        assert set().union(*callers) == {"UNAVAILABLE"}


def test_a_call_that_outlasts_the_drain_time_is_unavailable(tmp_path):
    with (
        serve(slow_manifest(tmp_path), METRICS, "--drain-time=0.1", "--isa=scalar") as server,
        Connection(server.address) as connection,
    ):
        call = connection.rpc("Lanewise.HeadArgmax").future(slow_request(60000))
        wait_for(lambda: server.metric("calls_in_flight") == 1)
        server.process.terminate()
        assert failure(call.result).startswith("UNAVAILABLE")
        assert server.process.wait(60) == 0


def test_sigterm_during_start_up(tmp_path):
    np.save(tmp_path / "w.npy", gaussian(12, 1024, 1024))
    models = [{"name": str(i), "file": "w.npy", "sparse": {}} for i in range(300)]
    flags = ["--listen=0", "--models", write_manifest(tmp_path, *models)]
    with subprocess.Popen([*NATIVE_SERVER, *flags], stderr=subprocess.PIPE, text=True) as process:
        wait_for(lambda: len(os.listdir(f"/proc/{process.pid}/task")) > 1)
        process.terminate()
        assert "listening" not in process.stderr.read()
    assert process.returncode == 0


def test_several_addresses_and_busy_ones(manifest, tmp_path):
    unix = f"unix:{tmp_path}/socket"
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(tmp_path / "socket"))
    with serve(manifest, "--listen", unix) as server:
        for address in [server.address, unix]:
            assert "the address is in use" in startup_error(manifest, "--listen", address)
            with Connection(address) as connection:
                assert list(connection.models()) == ["codes"]
        assert "is in use" in startup_error(manifest, "--metrics-listen", server.address)
    assert not (tmp_path / "socket").exists()


@pytest.mark.parametrize(
    ("address", "host"),
    [("0", "127.0.0.1"), (":0", "127.0.0.1"), ("localhost:0", "localhost"), ("[::1]:0", "::1")],
)
def test_metrics_listen_where_calls_can(manifest, address, host):
    try:
        socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0]).close()
    except OSError:
        pytest.skip(f"this machine has no address {host}")
    with serve(manifest, "--metrics-listen", address) as server:
        assert host in re.search(r"metrics at (\S+)", server.log)[1]
        assert server.metric("ready") == 1


def test_old_connections_are_replaced_without_losing_a_call(manifest):
    with (
        serve(manifest, "--max-connection-age=0.3", "--keepalive=0.1") as server,
        Connection(server.address) as connection,
    ):
        port = f":{int(server.address.split(':')[1]):04X}"
        callers = set()

        def reconnected_twice():
            connection.rpc("Lanewise.HeadArgmax")(REQUEST)
            sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
            callers.update(
                each[2] for each in sockets if each[1].endswith(port) and each[3] == "01"
            )
            return len(callers) >= 3

        wait_for(reconnected_twice)


def test_two_replicas_share_the_calls_and_one_can_stop(manifest):
    with serve(manifest, METRICS, "--drain-delay=2") as first, serve(manifest, METRICS) as second:
        config = {
            "loadBalancingConfig": [{"round_robin": {}}],
            "healthCheckConfig": {"serviceName": ""},
        }
        policy = [("grpc.service_config", json.dumps(config))]
        with Connection(f"ipv4:{first.address},{second.address}", options=policy) as connection:
            call = connection.rpc("Lanewise.HeadArgmax")
            call(REQUEST)
            wait_for(lambda: first.metric("connections") == second.metric("connections") == 1)
            for _ in range(100):
                call(REQUEST)
            assert all(s.metric("calls_total", model="codes") > 0 for s in [first, second])
            first.process.terminate()
            while first.process.poll() is None:
                call(REQUEST)
            call(REQUEST)


def test_metrics_stay_bounded_whatever_callers_send(manifest):
    with serve(manifest, METRICS, "--admin") as server, Connection(server.address) as connection:
        call = connection.rpc("Lanewise.HeadArgmax")
        for number in range(20):
            call(REQUEST)
            failure(call, {"model": "codes"})
            failure(call, {"model": f'junk{number}"\n'})
            failure(connection.channel.unary_unary(f"/junk/{number}"), b"")
        counts = {("codes", "OK"), ("codes", "INVALID_ARGUMENT"), ("", "NOT_FOUND")}
        for model, status in counts:
            assert server.metric("calls_total", model=model, status=status) == 20
        for name in ["queue_seconds", "compute_seconds", "batch_calls"]:
            assert server.metric(f"{name}_count", model="codes") == 20
        assert server.metric("screen_searches_total") == 20 * 2 * 3
        assert (
            server.metric("screen_survivors_total") + server.metric("screen_fallbacks_total") >= 120
        )
        assert server.metric("model_weight_bytes") == connection.models()["codes"].weight_bytes

        connection.upload('odd "name" \\', np.ones((2, 2)))
        assert server.metric("model_info", model='odd "name" \\', op="dense") == 1
        connection.rpc("Admin.UnloadModel")({"name": "codes"})
        assert not re.search("junk|codes", server.scrape())


def test_every_flag_has_a_variable_and_a_place_in_the_manual():
    usage = run(*SERVER, "--help").stdout
    manual = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    flags = set(re.findall(r"^ {2,10}--([\w-]+)", usage, re.MULTILINE)) - {"version"}
    assert len(flags) > 20
    for flag in flags:
        assert f"LANEWISE_{flag.upper().replace('-', '_')})" in usage
        assert f"`--{flag}" in manual


def test_variables_and_json_logs(manifest, monkeypatch):
    for name, value in {"LOG_FORMAT": "json", "THREADS": "3", "ISA": "avx2"}.items():
        monkeypatch.setenv(f"LANEWISE_{name}", value)
    with serve(manifest, "--isa=scalar") as server, Connection(server.address) as connection:
        for _ in range(100):
            failure(connection.rpc("Lanewise.Dense"), b"\x0a\x02\xff\n")
        entries = [json.loads(line) for line in server.read_log().splitlines()]
    assert any("(isa scalar, threads 3)" in entry["message"] for entry in entries)
    assert {tuple(entry) for entry in entries} == {("time", "level", "message")}
    assert len(entries) < 100
    monkeypatch.setenv("LANEWISE_MAX_QUEUE", "0")
    assert run(*SERVER, "absent.onnx").returncode == 2


def test_calls_at_the_frame_rate_leave_the_server_asleep(manifest):
    with serve(manifest, METRICS, "--threads=4", command=NATIVE_SERVER) as server:
        x = gaussian(71, 64, 72)
        server.infer("codes", x=x)
        before = server.cpu_seconds()
        for _ in range(25):
            server.infer("codes", x=x)
            time.sleep(0.08)
        # Threads that spun between the calls would use 2 s of CPU or more.
        assert server.cpu_seconds() - before < 0.5
