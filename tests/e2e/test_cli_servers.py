"""`lanewise health`, `upload`, `unload` and `reload`; TLS and tokens."""

import json
import os
import socket

import numpy as np
import pytest
import scipy.sparse
from safetensors.numpy import save_file

from command_line import failure_of, lanewise, report_of
from harness import gaussian, serve, wait_for, write_manifest


def test_health_follows_readiness(manifest):
    with serve(manifest, "--drain-delay", "600") as server:
        env = os.environ | {"LANEWISE_TARGET": server.address}
        assert lanewise("health", env=env).stdout == f"{server.address}: ready\n"
        server.process.terminate()
        wait_for(lambda: "stopping" in server.read_log())
        assert "not serving" in failure_of("health", env=env)
        assert lanewise("health --live", env=env).returncode == 0
        server.kill()
        assert "cannot reach" in failure_of("health --live", env=env)


def test_uploads_reach_every_target_with_the_manifests_fingerprints(manifest, tmp_path):
    tensors = {f"h.{i}.w": gaussian(i, 300, 512) for i in range(1, 4)}
    tensors |= {f"h.{i}.b": gaussian(i, 300) for i in range(1, 4)}
    save_file(tensors | {"unused": gaussian(0, 4096, 1024)}, tmp_path / "m.safetensors")
    np.save(tmp_path / "fc.npy", np.asfortranarray(gaussian(5, 6, 7).astype(">f8")))
    np.save(tmp_path / "bias.npy", gaussian(6, 6))
    scipy.sparse.save_npz(tmp_path / "s.npz", scipy.sparse.csr_matrix(np.eye(8, dtype=np.int8)))
    heads = {"weight": "h.*.w", "bias": "h.*.b", "count": 3}
    local = write_manifest(
        tmp_path,
        {"name": "heads", "file": "m.safetensors", "heads": heads},
        {"name": "fc", "file": "fc.npy", "dense": {"bias": "bias.npy", "activation": "relu"}},
        {"name": "sparse", "file": "s.npz", "sparse": {}},
    )
    expected = [model["fingerprint"] for model in report_of("check", local)["models"]][:2]
    # The tensor "unused" alone exceeds this limit, so the upload must leave it out.
    flags = ["--admin", "--model-memory", "15MB"]
    with serve(manifest, *flags) as first, serve(manifest, *flags) as second:
        both = f"--target {first.address} --target {second.address}"
        for report in report_of(f"upload {both}", local):
            assert [model["fingerprint"] for model in report["models"]][:2] == expected
        x = np.arange(8, dtype=np.uint8)[None]
        np.testing.assert_array_equal(second.infer("sparse", x=x).as_numpy("y"), x)
        assert 'no model "absent"' in failure_of(f"upload {both}", local, "absent")
        assert lanewise(f"unload fc --target dns:///{first.address}").returncode == 0
        result = lanewise(f"unload fc {both} --json")
        assert result.returncode == 1
        assert [report["ok"] for report in json.loads(result.stdout)] == [False, True]
        for report in report_of(f"reload {both}"):
            assert [model["name"] for model in report["models"]] == ["codes", "heads", "sparse"]


def test_admin_commands_name_the_flag_that_they_need(manifest, server):
    for words in [f"upload {manifest}", "unload codes", "reload"]:
        assert "--admin" in failure_of(words, "--target", server.address)


@pytest.mark.parametrize("way", ["models", "load codes --duration 0.2 --streaming"])
def test_tls_and_tokens(manifest, keys, tmp_path, way):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    flags = ["--tls-cert", keys / "server.pem", "--tls-key", keys / "server.key"]
    flags += ["--tls-client-ca", keys / "client.pem", "--token-file", tmp_path / "token"]
    with serve(manifest, *flags) as server:
        words = f"{way} --max-attempts 1 --target {server.address}"
        tls = " --tls-ca server.pem --tls-cert client.pem --tls-key client.key"
        token = f" --token-file {tmp_path / 'token'}"
        assert lanewise(words + tls + token, cwd=keys).returncode == 0
        env = os.environ | {"LANEWISE_CLIENT_TOKEN": "secret"}
        assert lanewise(f"{words},{server.address}{tls}", cwd=keys, env=env).returncode == 0
        for flags, message in [
            (tls, "UNAUTHENTICATED"),
            (token, "cannot reach"),
            (tls.replace("server", "stranger") + token, "cannot reach"),
            (tls + token + " --tls-server-name other", "cannot reach"),
            (" --tls-ca absent.pem", "--tls-ca: absent.pem: cannot open"),
            (" --tls-cert client.pem", "both a certificate and its key"),
        ]:
            assert message in failure_of(words + flags, cwd=keys)


def test_a_target_of_another_form_is_refused():
    at = "127.0.0.1:1"
    for target in f"grpc://{at}", f"tcp://{at}", f"{at}/v1", "localhost", f"{at},grpc://{at}":
        assert "expected HOST:PORT" in failure_of("models --target", target)


def test_no_name_of_this_machine_goes_to_a_proxy(server):
    port = server.address.rpartition(":")[2]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        env = os.environ | {"grpc_proxy": proxy, "no_grpc_proxy": "", "no_proxy": ""}
        for host in "0.0.0.0", "dns:///0.0.0.0", "dns:127.0.0.1", "ipv4:127.0.0.1", "LOCALHOST":
            assert report_of("models --target", f"{host}:{port}", env=env)["models"]
