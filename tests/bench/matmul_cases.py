"""The `vector` suite's matmuls. No library may pack either matrix beforehand."""

from functools import partial
from typing import Any

import numpy as np
import torch
from onnx import helper

from native import Bench
from onnx_session import runner
from served import Served, compute_us
from timing import Case, Cases, Contender, Work

# The batch, M, K and N, and which of a and b are stored transposed.
SHAPES = [
    (1, 64, 64, 64, ""),
    (1, 256, 256, 256, ""),
    *[(1, 1024, 1024, 1024, transposed) for transposed in ("", "a", "b", "ab")],
    (1, 2048, 2048, 2048, ""),
    (1, 938, 512, 1026, "b"),
    (1, 333, 777, 555, ""),
    *[(1, rows, 1024, 4096, transposed) for rows in (1, 8, 64) for transposed in ("", "b")],
    (1, 4096, 1024, 1, ""),
    (1, 4096, 1024, 8, ""),
    (16, 200, 128, 200, "b"),
    (16, 200, 200, 128, ""),
    (16, 1, 128, 1000, "b"),
]


def case(bench: Bench, served: Served, batch: int, m: int, k: int, n: int, transposed: str) -> Case:
    normal: Any = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    lead = (batch,) if batch > 1 else ()
    flip_a, flip_b = "a" in transposed, "b" in transposed
    a = normal((*lead, k, m) if flip_a else (*lead, m, k))
    b = normal((*lead, n, k) if flip_b else (*lead, k, n))
    left, right = a.mT if flip_a else a, b.mT if flip_b else b
    expected = left @ right
    in_torch = torch.from_numpy(left), torch.from_numpy(right)
    node = helper.make_node(
        "FusedMatMul",
        ["a", "b"],
        ["y"],
        domain="com.microsoft",
        transA=int(flip_a),
        transB=int(flip_b),
    )
    feed = {"a": a, "b": b}
    in_onnx = runner("onnxruntime", [node], {}, feed, ["y"], bench.threads)
    in_vino = runner("openvino", [node], {}, feed, ["y"], bench.threads)
    peers: dict[str, Contender] = {
        "NumPy": lambda _: left @ right,
        "PyTorch": lambda _: torch.matmul(*in_torch),
        "ONNX Runtime": lambda _: in_onnx(feed)[0],
        "OpenVINO": lambda _: in_vino(feed)[0],
    }

    def check(_: int, found: Any) -> None:
        np.testing.assert_allclose(getattr(found, "y", found), expected, atol=1e-5 * k)

    work = Work(a.nbytes + b.nbytes + expected.nbytes, batch * m * k * n)
    ours = partial(served.client.matmul, a, b, transpose_a=flip_a, transpose_b=flip_b)
    return Case(lambda _: ours(), peers, check, work, our_time_us=compute_us)


def matmul_cases(bench: Bench, served: Served) -> Cases:
    for batch, m, k, n, transposed in SHAPES:
        name = f"matmul {f'{batch} of ' if batch > 1 else ''}{m}x{k}x{n}"
        name += f", {' and '.join(transposed)} transposed" if transposed else ""
        yield name, partial(case, bench, served, batch, m, k, n, transposed)
