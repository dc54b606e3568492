"""A requantised int8 layer in FBGEMM's sparse kernel, and in the dense ones of other libraries."""

import ctypes
import functools
import subprocess
import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx.helper import make_node

from native import BUILD, Tensor
from onnx_session import open_session
from timing import Contender

warnings.filterwarnings("ignore", ".*quantized tensor creation")

FBGEMM = "fbgemm: sparse"
X_SCALE, X_ZERO, Y_ZERO = 0.031, 60, 125


@dataclass
class SparseJob:
    layers: list[Tensor]  # int8 [M, K]. Call n uses layer and input n, modulo their counts.
    inputs: list[Tensor]  # uint8 [N, K], at most 127, beyond which the peers may saturate.
    scales: Tensor
    y_scale: float


def in_turn(calls: list[list[Callable[[], Any]]]) -> Contender:
    """Returns a contender that rotates through `calls`, which is indexed [layer][input]."""
    return lambda n: calls[n % len(calls)][n % len(calls[0])]()


@functools.cache
def fbgemm_library() -> ctypes.CDLL:
    root, library = Path(torch.__file__).parent, BUILD / "lib" / "libfbgemm_peer.so"
    source = Path(__file__).with_name("fbgemm_peer.cc")
    flags = ["-O3", "-std=c++20", "-shared", "-fPIC", f"-I{root}/include", f"-L{root}/lib"]
    subprocess.run(["g++", *flags, source, "-ltorch_cpu", "-o", library], check=True)
    loaded = ctypes.CDLL(str(library))
    loaded.OpenLayer.restype = ctypes.c_void_p
    return loaded


class Fbgemm:
    """Runs a job in FBGEMM's sparse kernel, which uses one thread and takes x as [K, N]."""

    def __init__(self, job: SparseJob) -> None:
        library, batch = fbgemm_library(), len(job.inputs[0])
        self.shape = (len(job.scales), batch)
        # FBGEMM's vector loads can read past the end of x, so each input is padded.
        self.inputs = [np.append(x.T, np.zeros(4 * batch + 64, np.uint8)) for x in job.inputs]
        scales = np.float32(X_SCALE) * job.scales
        rule = [scales.ctypes, X_ZERO, ctypes.c_float(job.y_scale), Y_ZERO]
        self.layers = [
            ctypes.c_void_p(library.OpenLayer(w.ctypes, *w.shape, batch, *rule)) for w in job.layers
        ]
        for layer in self.layers:
            weakref.finalize(self, library.CloseLayer, layer)

    def contender(self, y: Tensor | None = None) -> Contender:
        run = fbgemm_library().RunLayer
        out = None if y is None else ctypes.c_void_p(y.ctypes.data)
        xs = [ctypes.c_void_p(x.ctypes.data) for x in self.inputs]
        return in_turn([[functools.partial(run, w, x, out) for x in xs] for w in self.layers])

    def result(self, number: int) -> Tensor:
        y = np.empty(self.shape, np.uint8)
        self.contender(y)(number)
        return y.T


def onnx_peer(job: SparseJob, threads: int) -> Contender:
    def calls(weight: Tensor) -> list[Callable[[], Any]]:
        constants: dict[str, Tensor] = {
            "xs": np.array(X_SCALE, np.float32),
            "xz": np.array(X_ZERO, np.uint8),
            "w": weight.T,
            "ws": job.scales,
            "wz": np.zeros(len(weight), np.int8),
            "ys": np.array(job.y_scale, np.float32),
            "yz": np.array(Y_ZERO, np.uint8),
        }
        node = make_node("QLinearMatMul", ["x", *constants], ["y"])
        session = open_session(
            [node], constants, {"x": job.inputs[0]}, ["y"], threads, len(job.layers) > 1
        )
        return [functools.partial(session.run, None, {"x": x}) for x in job.inputs]

    return in_turn([calls(weight) for weight in job.layers])


def torch_peers(job: SparseJob) -> dict[str, Contender]:
    scales, zeros = torch.tensor(job.scales), torch.zeros(len(job.scales), dtype=torch.long)
    xs = [torch.tensor(x) for x in job.inputs]

    def fbgemm(weight: Tensor) -> list[Callable[[], Any]]:
        w = torch._make_per_channel_quantized_tensor(
            torch.tensor(weight), scales.double(), zeros, 0
        )
        rest = (torch.ops.quantized.linear_prepack(w, None), job.y_scale, Y_ZERO)
        inputs = [torch._make_per_tensor_quantized_tensor(x, X_SCALE, X_ZERO) for x in xs]
        return [functools.partial(torch.ops.quantized.linear.default, x, *rest) for x in inputs]

    def onednn(weight: Tensor) -> list[Callable[[], Any]]:
        w = torch.ops.onednn.qlinear_prepack(torch.tensor(weight), xs[0].shape)
        rest: Any = (
            X_SCALE,
            X_ZERO,
            w,
            scales,
            zeros,
            None,
            job.y_scale,
            Y_ZERO,
            None,
            "none",
            [],
            "",
        )
        return [functools.partial(torch.ops.onednn.qlinear_pointwise.default, x, *rest) for x in xs]

    return {
        "torch: quantized linear": in_turn([fbgemm(weight) for weight in job.layers]),
        "torch: prepacked oneDNN": in_turn([onednn(weight) for weight in job.layers]),
    }


def dense_peers(job: SparseJob, threads: int) -> dict[str, Contender]:
    return {"onnxruntime: QLinearMatMul": onnx_peer(job, threads), **torch_peers(job)}
