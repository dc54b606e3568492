"""Starts the real programs, and calls them as outside clients do."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import np_to_triton_dtype

NATIVE_BIN = Path(
    os.environ.get("LANEWISE_NATIVE_BIN", Path(__file__).parents[2] / "build" / "bin")
)
BIN = Path(os.environ.get("LANEWISE_BIN", NATIVE_BIN))
ARCH = os.environ.get("LANEWISE_ARCH", os.uname().machine)
EMULATOR = shlex.split(os.environ.get("LANEWISE_EMULATOR", ""))
SERVER = [*EMULATOR, BIN / "lanewise-server"]
NATIVE_SERVER = [NATIVE_BIN / "lanewise-server"]
METRICS = "--metrics-listen=127.0.0.1:0"
os.environ.update(no_grpc_proxy="127.0.0.1")


def write_manifest(folder, *models):
    path = folder / "models.json"
    path.write_text(json.dumps({"models": models}))
    return path


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Server:
    def __init__(self, process, log_file):
        self.process = process
        self.exit_status = 0
        self.read_log = log_file.read_text
        self.log = self.read_log()
        self.address = re.search(r"listening on (\S+)", self.log)[1]
        self.client = triton.InferenceServerClient(self.address)

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.exit_status = -signal.SIGKILL

    def scrape(self):
        url = re.search(r"metrics at (\S+/metrics)", self.log)[1]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
            return reply.read().decode()

    def metric(self, name, **labels):
        """Returns a metric's sum over the series that have these labels.

        At least one must exist.
        """
        values = [
            sample.value
            for family in text_string_to_metric_families(self.scrape())
            for sample in family.samples
            if sample.name == f"lanewise_{name}" and labels.items() <= sample.labels.items()
        ]
        assert values, (name, labels)
        return sum(values)

    def status(self, name):
        """Returns a field of the server's /proc/PID/status. Memory is in KiB."""
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{name}:\s+(\d+)", text)[1])

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def infer(self, model, parameters=None, outputs=None, **tensors):
        inputs = []
        for name, array in tensors.items():
            inputs.append(triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
            inputs[-1].set_data_from_numpy(array)
        return self.client.infer(model, inputs, outputs=outputs, parameters=parameters)


@contextlib.contextmanager
def serve(manifest, *flags, command=SERVER):
    with tempfile.NamedTemporaryFile() as log:
        models = [] if manifest is None else ["--models", manifest]
        arguments = [*command, *models, "--listen", "127.0.0.1:0", *flags]
        process = subprocess.Popen(arguments, stderr=log)
        try:
            deadline = time.monotonic() + 300
            while "listening on" not in (text := Path(log.name).read_text()):
                assert process.poll() is None, text
                assert time.monotonic() < deadline, text
                time.sleep(0.02)
            server = Server(process, Path(log.name))
            with server.client:
                yield server
            process.terminate()
            assert process.wait(60) == server.exit_status, server.read_log()
        finally:
            process.kill()
            process.wait()


def run(*arguments, **options):
    return subprocess.run(
        arguments, capture_output=True, text=True, timeout=300, check=False, **options
    )


def output(*arguments, **options):
    """The standard output of a command that must succeed."""
    result = run(*arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def startup_error(manifest, *flags, command=SERVER):
    result = run(*command, "--models", manifest, "--listen", "127.0.0.1:0", *flags)
    assert result.returncode == 1, result.stderr
    return result.stderr


def gaussian(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def head_scores(weights, x):
    """Returns the f64 scores [B, H, V] of weights [H, V, D] against x, [B, D] or [B, H, D]."""
    spec = "hvd,bd->bhv" if x.ndim == 2 else "hvd,bhd->bhv"
    return np.einsum(spec, weights.astype(np.float64), x.astype(np.float64))


def assert_picks(result, scores):
    np.testing.assert_array_equal(result.as_numpy("index"), scores.argmax(-1))
    np.testing.assert_allclose(result.as_numpy("score"), scores.max(-1), rtol=1e-5)
