"""HAProxy's configuration, and its policy in front of real servers."""

import contextlib
import queue
import re
import socketserver

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

from haproxy import DEPLOY, HAPROXY, REPLICA_FLAGS, proxy
from harness import BIN, METRICS, gaussian, output, serve, wait_for
from name_server import in_background
from rpcs import Connection, failure, tensor

X = gaussian(1, 60, 256)


def test_the_compose_configuration_is_valid_without_warnings():
    output(*HAPROXY, "-f", DEPLOY / "compose" / "addresses.cfg", "-c", "-dW")


def test_the_policy_knows_every_rpc_that_streams_its_requests():
    policy = (DEPLOY / "haproxy" / "policy.cfg").read_text()
    listed = set(re.search(r"acl streamed path_end (.*)", policy)[1].replace("/", "").split())
    protos = [path for path in (DEPLOY.parent / "proto").rglob("*.proto") if path.stem != "admin"]
    streamed = {n for p in protos for n in re.findall(r"rpc (\w+)\(\s*stream ", p.read_text())}
    assert listed == streamed


def test_one_connections_calls_are_shared_and_follow_readiness(manifest):
    with (
        serve(manifest, METRICS, *REPLICA_FLAGS) as first,
        serve(manifest, METRICS, "--max-connection-age=0") as second,
        proxy(first.address, second.address) as front,
        Connection(front.address) as connection,
    ):
        for _ in range(100):
            connection.dense("dense", X)
        assert all(each.metric("calls_total", model="dense") >= 40 for each in [first, second])
        first.process.terminate()
        while first.process.poll() is None:
            connection.dense("dense", X)
        assert re.search(r'lanewise/r0 is DOWN.*"not ready"', front.read_log())


class DyingReplica(socketserver.BaseRequestHandler):
    """Passes health checks, and hangs up once a call has reached it."""

    def handle(self):
        received = b""
        with contextlib.suppress(ConnectionError):
            self.request.sendall(bytes.fromhex("000000040000000000"))  # HTTP/2's SETTINGS.
            while more := self.request.recv(65536):
                received += more
                if b"Health/Check" in received:
                    self.request.sendall(bytes.fromhex("00000000020801"))  # SERVING.
                    received = b""
                elif X[0].tobytes() in received:
                    self.server.dropped_a_call = True
                    return


def test_a_call_that_a_replica_drops_goes_to_another(manifest):
    with (
        in_background(socketserver.ThreadingTCPServer(("127.0.0.1", 0), DyingReplica)) as dying,
        serve(manifest) as healthy,
        proxy(f"127.0.0.1:{dying.server_address[1]}", healthy.address) as front,
        Connection(healthy.address) as direct,
        Connection(front.address) as connection,
    ):
        dying.dropped_a_call = False
        expected = direct.dense("dense", X)

        def call_until_one_is_dropped():
            assert np.array_equal(connection.dense("dense", X), expected)
            return dying.dropped_a_call

        wait_for(call_until_one_is_dropped)


def test_large_calls_streams_and_errors_pass_through(manifest):
    with (
        serve(manifest) as server,
        proxy(server.address) as front,
        Connection(server.address) as direct,
        Connection(front.address) as connection,
    ):
        large = gaussian(2, 20_000, 256)
        assert np.array_equal(connection.dense("dense", large), direct.dense("dense", large))
        assert failure(connection.dense, "absent", X) == failure(direct.dense, "absent", X)

        requests = queue.Queue()
        replies = connection.rpc("Lanewise.Stream")(iter(requests.get, None), timeout=30)
        for i in range(3):
            requests.put({"id": i, "dense": {"model": "dense", "x": tensor(X[:1])}})
            assert next(replies).id == i
        requests.put(None)
        assert not list(replies)

        health = health_pb2_grpc.HealthStub(connection.channel)
        assert health.Check(health_pb2.HealthCheckRequest()).status == 1
        assert health.Watch(health_pb2.HealthCheckRequest()).code() == grpc.StatusCode.UNIMPLEMENTED
        # A dns:/// target makes the client call Health.Watch, which the proxy has just refused.
        assert "dense" in output(BIN / "lanewise", "models", f"--target=dns:///{front.address}")

        server.process.terminate()
        wait_for(lambda: "no server available" in front.read_log())
        assert failure(connection.dense, "dense", X).startswith("UNAVAILABLE")
