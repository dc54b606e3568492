"""pip installs the package outside the checkout, with no compiler or protoc on PATH."""

import os
import shutil
import sys

import pytest

from harness import run

USE = """
import importlib.resources, sys
import numpy as np
import lanewise

assert lanewise.__file__.startswith(sys.prefix)
assert (importlib.resources.files("lanewise") / "py.typed").is_file()
with lanewise.Client(sys.argv[1]) as client, client.stream() as stream:
    client.upload("installed", {"w": 2 * np.eye(2)}, dense={"weight": "w"})
    later = stream.run("installed", {"x": [5.0, 6.0]}, {"output_dtype": "f16"})
    print(client.dense("installed", [3.0, 4.0]).y, later.result().outputs["y"])
"""
TRITON = """
import sys, tritonclient.grpc as triton
assert triton.InferenceServerClient(sys.argv[1]).is_server_ready()
"""


def succeed(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(root, tmp_path_factory):
    """Returns a new git repository of the package's sources, so that no ignored file can help."""
    folder = tmp_path_factory.mktemp("repository")
    for part in "client/python", "proto":
        shutil.copytree(root / part, folder / part)
    shutil.copy(root / ".gitignore", folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in ["init"], ["add", "."], [*identity, "commit", "-m", "Test"]:
        succeed("git", *command, cwd=folder)
    return folder


@pytest.fixture
def in_venv(tmp_path):
    """Returns a function that runs a command with only a new venv and git on PATH."""
    succeed(sys.executable, "-m", "venv", tmp_path)
    (tmp_path / "bin" / "git").symlink_to(shutil.which("git"))
    environment = os.environ | {"PATH": str(tmp_path / "bin"), "PYTHONPATH": ""}
    environment |= {"PIP_ONLY_BINARY": "grpcio,grpcio-tools,numpy,ml_dtypes,safetensors"}
    return lambda *command, how=succeed: how(*command, env=environment, cwd=tmp_path)


def test_from_git_with_current_protobuf_and_then_tritonclient(
    in_venv, repository, server, tmp_path
):
    in_venv("pip", "install", f"git+file://{repository}#subdirectory=client/python")
    assert in_venv("python", "-c", USE, server.address) == "[6. 8.] [10. 12.]\n"
    (tmp_path / "voice.onnx").write_bytes(b"\x08\x09")
    result = in_venv("lanewise-convert", "voice.onnx", "voice.safetensors", how=run)
    assert result.returncode == 1
    assert "needs the extra lanewise[onnx]" in result.stderr
    result = in_venv("lanewise-compare", "voice.onnx", "--server=/bin/true", how=run)
    assert "needs the extra lanewise[compare]" in result.stderr

    # tritonclient may hold protobuf back to a version older than the one that built the package.
    in_venv("pip", "install", "tritonclient[grpc]")
    in_venv("pip", "check")
    for script in TRITON + USE, USE + TRITON:
        assert in_venv("python", "-c", script, server.address) == "[6. 8.] [10. 12.]\n"


def test_from_a_wheel_with_the_oldest_protobuf(in_venv, repository, server, tmp_path):
    in_venv("pip", "install", "build")
    # This makes an sdist, and the wheel from that.
    in_venv("python", "-m", "build", "--outdir=dist", repository / "client/python")
    (wheel,) = tmp_path.glob("dist/lanewise-*-py3-none-any.whl")
    in_venv("pip", "install", wheel, "protobuf==4.25.*", "grpcio==1.76.*")
    assert in_venv("python", "-c", USE, server.address) == "[6. 8.] [10. 12.]\n"
