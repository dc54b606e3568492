"""The `dense` suite: the layers of speech models, timed by the reply's compute_us."""

import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dense_peers import DenseJob, dense_peers
from native import Bench, Tensor
from served import Served, compute_us
from timing import Case, Cases, Contender, Row, Work, same_cores


@dataclass
class Layer:
    name: str
    inputs: int
    outputs: int
    rows: list[int]
    copies: int  # The model has this many such layers, and calls rotate through them.
    extras: str = ""


QKV = Layer("Qwen QKV", 1024, 4096, [1, 2, 8, 16], 5)
CSM = Layer("CSM gate+up", 1024, 16384, [1, 8], 4)
LAYERS = [
    QKV,
    Layer("Qwen attention out", 2048, 1024, [1, 8], 5, "residual"),
    Layer("Qwen gate+up", 1024, 6144, [1, 8, 16], 5),
    Layer("Qwen down", 3072, 1024, [1, 8, 16], 5, "residual"),
    CSM,
    Layer("Qwen ConvNeXt up", 1024, 4096, [4, 100, 1200], 2, "bias gelu"),
    Layer("Qwen ConvNeXt down", 4096, 1024, [4, 100, 1200], 2, "bias residual"),
    Layer("Vocos up", 512, 1536, [94, 938], 8, "bias gelu"),
    Layer("Vocos down", 1536, 512, [94, 938], 8, "bias residual"),
    Layer("Vocos head", 512, 1026, [94, 938], 1, "bias"),
    Layer("Piper 1x1", 192, 192, [200], 12, "bias"),
    Layer("square", 1024, 1024, [1024], 1),
]
BYTES = {"f32": 4, "f16": 2, "bf16": 2, "int8": 1}
TOLERANCE = {"f32": 1e-4, "f16": 1e-2, "bf16": 0.05, "int8": 0.15}
NEAR_PEAK = 0.7  # A peer is near the peak above this share of the CPU's multiply-add rate.


def make_job(layer: Layer, rows: int, precision: str) -> DenseJob:
    normal: Any = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    return DenseJob(
        layers=[
            normal((layer.outputs, layer.inputs)) / layer.inputs**0.5 for _ in range(layer.copies)
        ],
        inputs=[normal((rows, layer.inputs)) for _ in range(3)],
        precision=precision,
        bias=normal(layer.outputs) if "bias" in layer.extras else None,
        residual=normal((rows, layer.outputs)) if "residual" in layer.extras else None,
        gelu="gelu" in layer.extras,
    )


def expected(job: DenseJob, number: int) -> Tensor:
    y = job.inputs[number % len(job.inputs)] @ job.layers[number % len(job.layers)].T
    y += 0 if job.bias is None else job.bias
    y = torch.nn.functional.gelu(torch.tensor(y)).numpy() if job.gelu else y
    return np.asarray(y if job.residual is None else y + job.residual)


def serve_layers(bench: Bench, job: DenseJob) -> Served:
    weights = {f"w{index}": weight for index, weight in enumerate(job.layers)}
    bias = {} if job.bias is None else {"bias": job.bias}
    options = {"precision": job.precision, "activation": "gelu" * job.gelu} | {k: k for k in bias}
    models = [{"name": name, "dense": {"weight": name} | options} for name in weights]
    return Served(bench, models, weights | bias)


def case(bench: Bench, layer: Layer, rows: int, precision: str) -> Case:
    job = make_job(layer, rows, precision)
    served = serve_layers(bench, job)

    def ours(number: int) -> Any:
        x = job.inputs[number % len(job.inputs)]
        return served.client.dense(f"w{number % len(job.layers)}", x, residual=job.residual)

    def check(number: int, result: Any) -> None:
        found = torch.as_tensor(getattr(result, "y", result)).float().numpy()
        np.testing.assert_allclose(found, expected(job, number), atol=TOLERANCE[precision])

    peers = dense_peers(job, bench.threads)
    references: dict[str, Contender] = {}
    if precision != "f32" and rows == 1:
        references |= {
            f"f32 {name}": peer
            for name, peer in dense_peers(replace(job, precision="f32"), bench.threads).items()
        }
    # On a CPU with bf16 instructions PyTorch also multiplies in bf16, which is a less exact job
    # than ours. Those times become references, and the peers get f32 weights instead.
    if precision == "bf16" and re.search(
        r"\b(avx512_|amx_)?bf16\b", Path("/proc/cpuinfo").read_text()
    ):
        references |= {f"bf16 arithmetic, {name}": peer for name, peer in peers.items()}
        as_f32 = dense_peers(replace(job, precision="f32"), bench.threads)
        peers = {f"{name} (f32 weights)": peer for name, peer in as_f32.items()}
    size = layer.inputs * layer.outputs
    work = Work(size * BYTES[precision], size * rows, precision == "int8", layer.copies)
    return Case(ours, peers, check, work, references, our_time_us=compute_us)


def cases(bench: Bench) -> Cases:
    runs = [(layer, rows, "f32") for layer in LAYERS for rows in layer.rows]
    runs += [(QKV, rows, precision) for precision in ["bf16", "int8"] for rows in QKV.rows]
    runs += [(QKV, 1, "f16"), (CSM, 1, "bf16"), (CSM, 8, "bf16")]
    with same_cores(bench):
        for layer, rows, precision in runs:
            name = f"{layer.name} {rows}x{layer.inputs}->{layer.outputs} {precision}"
            yield name, partial(case, bench, layer, rows, precision)


def comparisons(row: Row) -> dict[str, float]:
    if not row["case"].endswith(" f32"):
        return {}
    ratio = row["peer_us"] / row["ours_us"]
    found = {"the fastest peer, f32 alone": ratio}
    if row["multiply_us"] > NEAR_PEAK * row["peer_us"]:
        found["a peer that is near the FMA peak, f32"] = ratio
    return found
