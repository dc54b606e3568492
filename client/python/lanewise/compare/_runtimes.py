"""The two runtimes, each opened on a file, and the measure of how well their results agree."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from .._arrays import Array
from .._private_server import PrivateServer
from ..clients import Client
from ..errors import LanewiseError
from ..sessions import RemoteSession

_LONGEST_CALL_SECONDS = 3600


@dataclass(frozen=True)
class Runtimes:
    server: str  # The path of lanewise-server.
    threads: int

    def theirs(self, path: Path) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 4
        # ONNX Runtime's threads would otherwise spin on the cores while Lanewise is being timed.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        with blaming_onnx_runtime():
            return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    @contextlib.contextmanager
    def ours(self, path: Path) -> Iterator[RemoteSession]:
        """Opens the file on a private Lanewise server."""
        server = PrivateServer({"model": path}, [f"--threads={self.threads}"], self.server)
        with contextlib.closing(server):
            server.wait()
            with Client(server.address, timeout=_LONGEST_CALL_SECONDS) as client:
                yield client.session("model")


@contextlib.contextmanager
def blaming_onnx_runtime() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no base class of their own.
        raise LanewiseError(f"ONNX Runtime: {error}") from None


def decibels(expected: Array, found: Array) -> float:
    """Returns the ratio of signal to error. Shapes, integers, NaNs and infinities must match."""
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
