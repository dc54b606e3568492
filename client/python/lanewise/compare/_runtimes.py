"""The two runtimes, each opened on a file, and the measure of how well their results agree."""

import contextlib
import math
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from .._arrays import Array
from ..clients import Client
from ..errors import LanewiseError
from ..sessions import RemoteSession

_LONGEST_CALL_SECONDS = 3600


@dataclass(frozen=True)
class Runtimes:
    server: str  # The program.
    threads: int

    def theirs(self, path: Path) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 4
        # Its threads would otherwise spin on the cores while Lanewise is being timed.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        with blaming_onnx_runtime():
            return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    @contextlib.contextmanager
    def ours(self, path: Path) -> Iterator[RemoteSession]:
        """On a server of its own, which only this user can reach."""
        with tempfile.TemporaryDirectory() as folder:
            log, socket = Path(folder, "log"), f"unix:{folder}/socket"
            command = [
                self.server,
                path.absolute(),
                "--listen",
                socket,
                f"--threads={self.threads}",
            ]
            with log.open("w") as errors:
                process = subprocess.Popen(list(map(str, command)), stderr=errors)
            try:
                while "listening on" not in log.read_text(errors="replace"):
                    if process.poll() is not None:
                        raise LanewiseError(log.read_text(errors="replace").strip())
                    time.sleep(0.02)
                with Client(socket, timeout=_LONGEST_CALL_SECONDS) as client:
                    [name] = client.list_models().models
                    yield client.session(name)
            finally:
                process.kill()
                process.wait()


@contextlib.contextmanager
def blaming_onnx_runtime() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its errors have no base class of their own.
        raise LanewiseError(f"ONNX Runtime: {error}") from None


def decibels(expected: Array, found: Array) -> float:
    """The ratio of signal to error. Shapes, integers, NaNs and infinities must be the same."""
    if found.shape != expected.shape:
        return -math.inf
    if expected.dtype.kind in "iub":
        return math.inf if np.array_equal(expected, found) else -math.inf
    signal, other = expected.astype(np.float64), found.astype(np.float64)
    finite = np.isfinite(signal) & np.isfinite(other)
    if not np.array_equal(signal[~finite], other[~finite], equal_nan=True):
        return -math.inf
    power, error = np.sum(signal[finite] ** 2), np.sum((signal[finite] - other[finite]) ** 2)
    return math.inf if error == 0 else 10 * math.log10(power / error) if power else -math.inf


def agreement(expected: Array, found: Array) -> str:
    if found.shape != expected.shape:
        return f"has the shape {list(found.shape)}, and ONNX Runtime's has {list(expected.shape)}"
    ratio = decibels(expected, found)
    return (
        f"agrees to {ratio:.1f} dB"
        if math.isfinite(ratio)
        else "is equal"
        if ratio > 0
        else "differs"
    )
