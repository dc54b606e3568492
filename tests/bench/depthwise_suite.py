"""The `depthwise` suite: speech and MobileNet layers, in both layouts, in process."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import torch

from depthwise_peers import Convolution, depthwise_peers, torch_peers
from native import Bench, Handle, Tensor, bind
from timing import Case, Cases, Contender, Work, rotating


@dataclass
class Layer:
    name: str
    channels: int
    taps: int
    size: tuple[int, ...]
    stride: int = 1
    dilation: int = 1
    output_padding: int | None = None  # Given for a transposed convolution.
    # The steps that a causal stream carries. We check and update a state at each call; the peers
    # are handed their input with that history already in front.
    history: int = 0
    bf16: bool = False


LAYERS = [
    *[Layer("Qwen", 1024, 7, (length,), history=6) for length in [2, 4, 100, 1200]],
    *[
        Layer("Vocos", channels, 7, (length,))
        for channels, length in [(512, 94), (512, 938), (384, 750)]
    ],
    *[Layer(f"Piper, dilation {d},", 192, 3, (200,), dilation=d) for d in [1, 3, 9]],
    *[Layer("Mimi", 512, 4, (length,), 2, output_padding=0, history=1) for length in [1, 125]],
    Layer("Kokoro", 1090, 3, (200,), 2, output_padding=1),
    Layer("SNAC", 64, 7, (24000,), dilation=9),
    *[
        Layer("MobileNet", channels, 3, (side, side))
        for channels, side in [(32, 112), (144, 56), (576, 14)]
    ],
    *[
        Layer("MobileNet, stride 2,", channels, 3, (side, side), 2)
        for channels, side in [(32, 112), (144, 56), (576, 14)]
    ],
    Layer("Qwen, bf16,", 1024, 7, (100,), history=6, bf16=True),
    Layer("Vocos, bf16,", 512, 7, (938,), bf16=True),
]


def case(bench: Bench, layer: Layer, channels_last: bool) -> Case:
    random = np.random.default_rng(0)
    dtype = ml_dtypes.bfloat16 if layer.bf16 else np.float32

    def normal(shape: int | tuple[int, ...]) -> Tensor:
        return random.standard_normal(shape).astype(dtype).astype(np.float32)

    weight = normal((layer.channels, 1, *[layer.taps] * len(layer.size)))
    inputs = [normal((1, layer.channels, *layer.size)) for _ in range(3)]
    transposed = layer.output_padding is not None
    pads = [layer.taps // 2 * layer.dilation] * 2
    job = Convolution(
        weight,
        normal(layer.channels),
        inputs,
        layer.stride,
        layer.dilation,
        pads[0],
        layer.output_padding,
        layer.bf16,
    )
    if layer.history:
        # Each chunk follows itself, so that the history is known.
        job.inputs = [
            np.concatenate([x] * 8, -1)[..., -layer.history - x.shape[-1] :].copy() for x in inputs
        ]
        job.pad = layer.taps - layer.stride if transposed else 0
        pads = [0, job.pad] if transposed else [layer.history, 0]
    geometry = np.array(
        [layer.stride, layer.dilation, *pads, layer.output_padding or 0, transposed]
    )
    packed = Handle("Depthwise", bench, weight.astype(dtype), job.bias, geometry, channels_last)
    xs = [np.moveaxis(x, 1, -1 if channels_last else 1).astype(dtype, order="C") for x in inputs]

    def ours(on: Bench, y: Tensor | None = None) -> Contender:
        return rotating(
            [bind("RunDepthwise", on, packed, x, layer.history, y) for x in xs], lambda call: call()
        )

    reference = torch_peers(replace(job, bf16=False), False)["torch: channels first"]
    shape = tuple(reference(0).shape)

    def check(number: int, result: Any) -> None:
        if isinstance(result, int):  # Ours, which keeps its output only on request.
            y = np.empty((1, *shape[2:], shape[1]) if channels_last else shape, dtype)
            for _ in range(1 + layer.history):
                ours(bench, y)(number)
            result = np.moveaxis(y, -1 if channels_last else 1, 1).astype(np.float32)
        found = torch.as_tensor(result).float().numpy().reshape(shape)
        np.testing.assert_allclose(found, reference(number), atol=0.15 if layer.bf16 else 1e-4)

    references = {"copy of the input": rotating(xs, np.copy)}
    if bench.threads > 1:
        references["ours on 1 thread"] = ours(Bench(bench.isa, 1))
    outputs = int(np.prod(shape))
    work = Work(
        xs[0].nbytes + xs[0].itemsize * outputs,
        outputs * weight[0].size // (layer.stride if transposed else 1),
        rotation=2,
    )
    return Case(
        ours(bench), depthwise_peers(job, channels_last, bench.threads), check, work, references
    )


def cases(bench: Bench) -> Cases:
    for channels_last in [True, False]:
        for layer in LAYERS:
            size = "x".join(map(str, layer.size))
            layout = "last" if channels_last else "first"
            name = f"{layer.name} C{layer.channels} {size}, channels {layout}"
            yield name, partial(case, bench, layer, channels_last)
