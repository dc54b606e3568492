import numpy as np
import pytest

from graph_runner import runner
from harness import NATIVE_SERVER, gaussian, run, serve, write_manifest


@pytest.fixture(scope="session")
def weights():
    return gaussian(0, 3, 131, 72)


@pytest.fixture(scope="session")
def manifest(tmp_path_factory, weights):
    folder = tmp_path_factory.mktemp("codes")
    np.save(folder / "w.npy", weights)
    return write_manifest(folder, {"name": "codes", "file": "w.npy", "heads": {}})


@pytest.fixture(scope="session")
def server(manifest):
    with serve(manifest) as running:
        yield running


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    """Returns a folder with a key and a self-signed certificate for each party to a TLS test."""
    folder = tmp_path_factory.mktemp("keys")
    for name in ["server", "client", "stranger"]:
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        command += f" -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
        run(*command.split(), "-keyout", f"{name}.key", "-out", f"{name}.pem", cwd=folder)
    return folder


@pytest.fixture(scope="module", name="run")
def run_a_graph(tmp_path_factory):
    """Yields a function that uploads an ONNX model to a server and calls it."""
    with runner(tmp_path_factory.mktemp("operators"), "--threads=3") as running:
        yield running


@pytest.fixture(scope="module")
def run_plainly(tmp_path_factory):
    """Like `run`, but with the scalar instruction set and one thread. The bits must be the same."""
    flags = ["--isa=scalar", "--threads=1"]
    with runner(tmp_path_factory.mktemp("plain"), *flags, command=NATIVE_SERVER) as running:
        yield running
