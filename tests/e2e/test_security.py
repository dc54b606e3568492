"""TLS and tokens, on every protocol."""

import contextlib
import queue
import signal

import grpc
import pytest
import tritonclient.grpc as triton
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from tritonclient.utils import InferenceServerException

from harness import gaussian, serve, startup_error, wait_for
from rpcs import Connection, failure, tensor

X = gaussian(50, 1, 72)


def bearer(token):
    return [("authorization", f"Bearer {token}")] if token else []


def triton_calls(client, headers):
    x = triton.InferInput("x", X.shape, "FP32").set_data_from_numpy(X)

    def stream():
        replies = queue.Queue()
        client.start_stream(lambda result, error: replies.put(error), headers=headers)
        with contextlib.suppress(InferenceServerException):  # A refusal may have closed it already.
            client.async_stream_infer("codes", [x])
        error = replies.get(timeout=120)
        client.stop_stream()
        if error:
            raise error

    yield lambda: client.infer("codes", [x], headers=headers)
    yield lambda: client.get_model_metadata("codes", headers=headers)
    yield lambda: client.is_model_ready("codes", headers=headers)
    yield lambda: client.get_server_metadata(headers=headers)
    yield stream


def outcomes(server, token):
    """Calls every kind of guarded RPC except the admin ones, and gives their statuses."""
    request, metadata = {"model": "codes", "x": tensor(X)}, bearer(token)
    with Connection(server.address) as connection:
        stream = connection.rpc("Lanewise.Stream")
        found = {
            failure(connection.rpc("Lanewise.HeadArgmax"), request, metadata=metadata),
            failure(list, stream(iter([{"head_argmax": request}]), metadata=metadata)),
            failure(connection.models, metadata=metadata),
        }
    codes = {outcome.split(":")[0] for outcome in found}
    for call in triton_calls(server.client, dict(metadata)):
        try:
            call()
            codes.add("OK")
        except InferenceServerException as error:
            codes.add(error.status().removeprefix("StatusCode."))
    return codes


def test_tokens(manifest, tmp_path):
    (tmp_path / "callers").write_bytes(b"\xef\xbb\xbfsecret-one\r\n\r\n secret-two \r\n")
    (tmp_path / "admins").write_text("secret-root")
    flags = ["--admin", "--token-file", tmp_path / "callers", "--log-level=debug"]
    assert "needs --admin-token-file" in startup_error(manifest, *flags)
    assert "shares a token" in startup_error(manifest, *flags, "--admin-token-file", flags[2])
    flags += ["--admin-token-file", tmp_path / "admins"]
    with serve(manifest, *flags) as server, Connection(server.address) as connection:
        for token in ["secret-one", "secret-two", "secret-root"]:
            assert outcomes(server, token) == {"OK"}
        for token in [None, "secret-on", "secret-one1"]:
            assert outcomes(server, token) == {"UNAUTHENTICATED"}
        for token, code in [(None, "UNAUTHENTICATED"), ("secret-one", "PERMISSION_DENIED")]:
            for name, request in [("Reload", {}), ("UnloadModel", {}), ("UploadModel", iter([]))]:
                call = connection.rpc(f"Admin.{name}")
                assert failure(call, request, metadata=bearer(token)).startswith(code)
        assert failure(connection.rpc("Admin.Reload"), {}, metadata=bearer("secret-root")) == "OK"
        reflect = reflection_pb2_grpc.ServerReflectionStub(connection.channel).ServerReflectionInfo
        question = [reflection_pb2.ServerReflectionRequest(list_services="")]
        assert failure(list, reflect(iter(question))).startswith("UNAUTHENTICATED")
        assert "lanewise.v1.Admin" in str(*reflect(iter(question), metadata=bearer("secret-one")))
        health = health_pb2_grpc.HealthStub(connection.channel)
        assert health.Check(health_pb2.HealthCheckRequest()).status == 1
        assert server.client.is_server_live()
        assert server.client.is_server_ready()

        # An empty token file must not let everyone in.
        for reloads, text in [(2, "secret-new\n"), (3, "")]:
            (tmp_path / "callers").write_text(text)
            server.process.send_signal(signal.SIGHUP)
            wait_for(lambda n=reloads: server.read_log().count("reloaded the manifest") == n)
            assert outcomes(server, "secret-new") == {"OK"}
            assert outcomes(server, "secret-one") == {"UNAUTHENTICATED"}
        assert "secret" not in server.read_log()


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(manifest, keys, mutual):
    flags = ["--tls-cert", keys / "server.pem", "--tls-key", keys / "server.key"]
    with serve(manifest, *flags, *["--tls-client-ca", keys / "client.pem"] * mutual) as server:

        def is_let_in(name):
            files = ["server.pem", *[f"{name}.key", f"{name}.pem"] * bool(name)]
            credentials = grpc.ssl_channel_credentials(*[(keys / f).read_bytes() for f in files])
            with Connection(server.address, credentials) as connection:
                return failure(connection.models) == "OK"

        assert is_let_in("client")
        assert is_let_in(None) == is_let_in("stranger") == (not mutual)
        with pytest.raises(InferenceServerException, match="UNAVAILABLE"):
            server.client.is_server_live()


def test_bad_tls_files_stop_start_up(manifest, keys):
    for cert, key, message in [
        ("server.pem", "client.key", "--tls-key: is not the key of"),
        ("server.key", "server.key", "expected a certificate in PEM form"),
        ("server.pem", "absent", "cannot open"),
    ]:
        assert message in startup_error(
            manifest, "--tls-cert", keys / cert, "--tls-key", keys / key
        )
    assert "needs both" in startup_error(manifest, "--tls-client-ca", keys / "client.pem")
