"""Targets, deadlines, retries, balancing, TLS and tokens."""

import contextlib
import math
import pickle
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from numpy.testing import assert_array_equal

import lanewise
from harness import METRICS, gaussian, run, serve, wait_for
from lanewise._target import parse_target
from models import X, calls_served, crash, paused, stop


def test_every_form_of_target(manifest, tmp_path, monkeypatch):
    with serve(manifest, f"--listen=unix:{tmp_path}/s") as server, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.delenv("no_grpc_proxy")
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        named = server.address.replace("127.0.0.1", "localhost")
        mixed = [f"[::ffff:127.0.0.1]:{deaf.getsockname()[1]}", server.address]
        for target in f"unix:{tmp_path}/s", named, f"dns:///{named}", f"{named}, {named}", mixed:
            with lanewise.Client(target) as client:
                assert_array_equal(client.dense("same", X).y, X)


def test_every_name_of_this_machine_avoids_a_proxy():
    local = ["0.0.0.0", "0", "[::]", "127.1", "[::ffff:127.0.0.1]", "LocalHost.", "a.localhost"]
    for host in [*local, "127.example", "localhost.example", "10.0.0.1", "[::2]"]:
        for scheme in "", "dns:///":
            assert parse_target(f"{scheme}{host}:1").avoids_proxy == (host in local), host


def test_a_list_becomes_one_uri():
    assert parse_target("127.0.0.1:1, 127.0.0.2:2").uri == "ipv4:127.0.0.1:1,127.0.0.2:2"
    assert parse_target(["127.0.0.1:1", "[::1]:2"]).uri == "ipv6:[::ffff:127.0.0.1]:1,[::1]:2"
    assert parse_target("dns:1").uri == "dns:///dns:1"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"target": bad}, "target: got") for bad in ["", [], "host", "http://h:1", "h:70000"]],
        ({"target": ["unix:/a", "unix:/b"]}, "target: got 'unix:/a'"),
        ({"timeout": 0}, "timeout: got 0"),
        ({"max_attempts": 6}, "max_attempts: got 6, expected 1 to 5"),
        ({"token": "sec\nret"}, "^token: expected one line of printable ASCII$"),
        ({"tls": lanewise.Tls(ca="absent.pem")}, "tls.ca: .*absent.pem"),
        ({"tls": lanewise.Tls(ca=b"text")}, "tls.ca: expected a certificate"),
        ({"tls": lanewise.Tls(cert=b"")}, "only one of cert and key"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(lanewise.InvalidArgumentError, match=message):
        lanewise.Client(**options)


def test_an_unreachable_server_is_named(way, tmp_path):
    with pytest.raises(lanewise.UnavailableError, match=f"^unix:{tmp_path}/absent: "):
        way.connect(f"unix:{tmp_path}/absent", max_attempts=2).dense("up", X)


def test_deadlines_hold_while_the_server_is_stalled(way, server):
    caller = way.connect(server.address, timeout=0.1)
    caller.dense("up", X, timeout=math.inf)
    with paused(server):
        for timeout in None, 0.02, -1:
            with pytest.raises(lanewise.DeadlineExceededError):
                caller.dense("up", X, timeout=timeout)
    assert_array_equal(caller.dense("same", X, timeout=60).y, X)


def test_a_closed_client_says_so(caller):
    caller.dense("up", X)
    caller.wait(caller.client.close)
    with pytest.raises(lanewise.CancelledError, match="closed"):
        caller.dense("up", X)


def test_channel_options_override_the_clients(server):
    client = lanewise.Client(server.address, channel_options={"grpc.max_send_message_length": 99})
    with client, pytest.raises(lanewise.ResourceExhaustedError):
        client.dense("up", X)


@contextlib.contextmanager
def refusing_server(code):
    """Runs a server that fails each call with `code`. Yields its address and the requests seen."""
    seen = []

    def refuse(request, context):
        seen.append(request if isinstance(request, bytes) else next(request))
        context.abort(code, "refused")

    methods = {
        "Dense": grpc.unary_unary_rpc_method_handler(refuse),
        "Stream": grpc.stream_stream_rpc_method_handler(refuse),
    }
    with ThreadPoolExecutor(2) as threads:
        handler = grpc.method_handlers_generic_handler("lanewise.v1.Lanewise", methods)
        mock = grpc.server(threads, [handler])
        port = mock.add_insecure_port("127.0.0.1:0")
        mock.start()
        try:
            yield f"127.0.0.1:{port}", seen
        finally:
            mock.stop(None).wait()


@pytest.mark.parametrize(
    ("code", "max_attempts", "attempts"),
    [("UNAVAILABLE", 3, 3), ("CANCELLED", 2, 2), ("UNAVAILABLE", 1, 1), ("ABORTED", 5, 1)],
)
def test_attempts_are_counted_even_for_large_calls(way, code, max_attempts, attempts):
    with refusing_server(grpc.StatusCode[code]) as (address, seen):
        with pytest.raises(lanewise.LanewiseError, match="refused") as caught:
            way.connect(address, max_attempts=max_attempts).dense("up", gaussian(30, 16384, 16))
        assert (caught.value.code.name, len(seen)) == (code, attempts)


@pytest.mark.parametrize("way", ["blocking", "async"], indirect=True)
def test_two_replicas_share_the_calls_and_one_may_stop(way, manifest):
    with serve(manifest, METRICS) as first, serve(manifest, METRICS) as second:
        caller = way.connect([first.address, second.address])
        wait_for(lambda: caller.dense("up", X) and calls_served(first) and calls_served(second))
        before = calls_served(first)
        for _ in range(100):
            caller.dense("up", X)
        assert 40 <= calls_served(first) - before <= 60
        first.process.terminate()
        for _ in range(100):
            assert_array_equal(caller.dense("same", X).y, X)
        stop(first)


def test_only_replicas_are_checked_for_health(manifest):
    with serve(manifest, "--drain-delay=600") as server:
        server.process.terminate()
        wait_for(lambda: not server.client.is_server_ready())

        def is_served(target, **options):
            with contextlib.suppress(lanewise.UnavailableError):
                return bool(lanewise.Client(target, max_attempts=1, **options).dense("up", X))
            return False

        assert is_served(server.address)
        assert not is_served(server.address, health_checks=True)
        for replicas in f"dns:///{server.address}", [server.address] * 2:
            assert not is_served(replicas)
            assert is_served(replicas, health_checks=False)
        crash(server)


def test_tokens(way, manifest, tmp_path):
    (tmp_path / "tokens").write_text("secret-one\n")
    with serve(manifest, "--token-file", tmp_path / "tokens") as server:
        assert way.connect(server.address, token="secret-one\n").dense("up", X).y.shape == (2, 24)
        for token in None, "secret-two":
            with pytest.raises(lanewise.UnauthenticatedError) as caught:
                way.connect(server.address, token=token).dense("up", X)
            assert "secret" not in f"{caught.value!r} {way.client!r} {way.client.__getstate__()}"


def test_mutual_tls(way, manifest, tmp_path):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    command += (
        " -subj /CN=x -addext subjectAltName=DNS:voice.test,IP:127.0.0.1 -keyout key -out pem"
    )
    run(*command.split(), cwd=tmp_path)
    pem, key = tmp_path / "pem", tmp_path / "key"
    with serve(manifest, "--tls-cert", pem, "--tls-key", key, "--tls-client-ca", pem) as server:
        files = lanewise.Tls(ca=pem, cert=str(pem), key=key)
        text = lanewise.Tls(
            ca=pem.read_bytes(), cert=pem, key=key.read_text(), server_name="voice.test"
        )
        assert "PRIVATE" not in repr(text)
        named = server.address.replace("127.0.0.1", "localhost")
        for target, tls in (server.address, files), ([server.address, named], files), (named, text):
            assert_array_equal(way.connect(target, tls=tls).dense("same", X).y, X)
        misnamed = lanewise.Tls(ca=pem, cert=pem, key=key, server_name="other.test")
        for tls in None, lanewise.Tls(), lanewise.Tls(ca=pem), misnamed:
            with pytest.raises(lanewise.UnavailableError):
                way.connect(server.address, tls=tls, max_attempts=1).dense("up", X)


def test_a_dropped_copy_gives_its_connection_back(manifest):
    with serve(manifest, METRICS) as server:
        pickled = pickle.dumps(lanewise.Client(server.address))
        for _ in range(10):
            assert_array_equal(pickle.loads(pickled).dense("same", X).y, X)
        wait_for(lambda: server.metric("connections") == 0)
