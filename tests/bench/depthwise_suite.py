"""The `depthwise` suite: speech and MobileNet layers, in both layouts.

Ours is a model on a server, timed by the reply's compute_us.
"""

import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import ml_dtypes
import numpy as np
import torch
from safetensors.numpy import save_file

from depthwise_peers import Convolution, depthwise_peers, torch_peers
from native import Bench, Tensor
from servers import serve_models
from timing import Case, Cases, Row, Work, rotating, same_cores
from voice_suite import lanewise


@dataclass
class Layer:
    name: str
    channels: int
    taps: int
    size: tuple[int, ...]
    stride: int = 1
    dilation: int = 1
    output_padding: int | None = None  # Given for a transposed convolution.
    # For a streamed causal layer, the number of input steps that it keeps between calls. Lanewise
    # checks and updates a state at each call, whereas the peers get their input with that history
    # already in front.
    history: int = 0
    bf16: bool = False

    @property
    def dtype(self) -> Any:
        return ml_dtypes.bfloat16 if self.bf16 else np.float32

    @property
    def transposed(self) -> bool:
        return self.output_padding is not None

    def normal(self, seed: int, *shape: int) -> Tensor:
        """Returns random f32 values, rounded so that the layer's own type holds them exactly."""
        values = np.random.default_rng(seed).standard_normal(shape)
        return values.astype(self.dtype).astype(np.float32)

    def weight(self) -> Tensor:
        return self.normal(0, self.channels, 1, *[self.taps] * len(self.size))

    def bias(self) -> Tensor:
        return self.normal(1, self.channels)

    def pads(self) -> list[int]:
        """Returns the padding at the start and at the end, which is the same for each axis."""
        if not self.history:
            return [self.taps // 2 * self.dilation] * 2
        return [0, self.taps - self.stride] if self.transposed else [self.history, 0]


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


def entry_of(layer: Layer, channels_last: bool, folder: Path, name: str) -> Row:
    tensors = {"weight": layer.weight().astype(layer.dtype), "bias": layer.bias()}
    save_file(tensors, folder / f"{name}.safetensors")
    options: Row = {key: key for key in tensors} | {
        "stride": [layer.stride],
        "dilation": [layer.dilation],
        "pads": [pad for pad in layer.pads() for _ in layer.size],
        "channels_last": channels_last,
        "transposed": layer.transposed,
        "output_padding": layer.output_padding or 0,
    }
    return {"name": name, "file": f"{name}.safetensors", "depthwise": options}


def case(bench: Bench, client: Any, model: str, layer: Layer, channels_last: bool) -> Case:
    inputs = [layer.normal(seed, 1, layer.channels, *layer.size) for seed in range(2, 5)]
    job = Convolution(
        layer.weight(),
        layer.bias(),
        inputs,
        layer.stride,
        layer.dilation,
        layer.pads()[1],
        layer.output_padding,
        layer.bf16,
    )
    if layer.history:
        # The peers' history is the end of the same chunk, as if that chunk were sent repeatedly.
        job.inputs = [
            np.concatenate([x] * 8, -1)[..., -layer.history - x.shape[-1] :].copy() for x in inputs
        ]
    channel_axis = -1 if channels_last else 1
    xs = [np.moveaxis(x, 1, channel_axis).astype(layer.dtype, order="C") for x in inputs]
    state = None

    def ours(number: int) -> Any:
        """Each chunk of a stream continues from the state of the call before."""
        nonlocal state
        x = xs[number % len(xs)]
        result = client.depthwise_conv(model, x, stream=layer.history > 0, state=state)
        state = result.state or None
        return result

    reference = torch_peers(replace(job, bf16=False), False)["torch: channels first"]
    shape = tuple(reference(0).shape)

    def check(number: int, result: Any) -> None:
        if hasattr(result, "compute_us"):
            for _ in range(layer.history):  # Fills the history with this same chunk.
                result = ours(number)
            result = np.moveaxis(result.y, channel_axis, 1).astype(np.float32)
        found = torch.as_tensor(result).float().numpy().reshape(shape)
        np.testing.assert_allclose(found, reference(number), atol=0.15 if layer.bf16 else 1e-4)

    outputs = int(np.prod(shape))
    work = Work(
        xs[0].nbytes + xs[0].itemsize * outputs,
        outputs * job.weight[0].size // (layer.stride if layer.transposed else 1),
        rotation=2,
    )
    return Case(
        ours,
        depthwise_peers(job, channels_last, bench.threads),
        check,
        work,
        {"copy of the input": rotating(xs, np.copy)},
        our_time_us=lambda result: result.compute_us,
    )


def summary(rows: list[Row]) -> str:
    """Reports the mean of the f32 cases alone.

    PyTorch's bf16 is slow on a CPU without bf16 instructions, which flatters our overall mean.
    """
    ratios = [row["peer_us"] / row["ours_us"] for row in rows if "bf16" not in row["case"]]
    mean = f"geometric mean {geometric_mean(ratios):.2f}x" if ratios else "none was run"
    return f"the f32 cases alone: {mean}"


def cases(bench: Bench) -> Cases:
    models = [(layer, channels_last) for channels_last in [True, False] for layer in LAYERS]
    with tempfile.TemporaryDirectory() as folder:
        entries = [entry_of(*model, Path(folder), f"m{i}") for i, model in enumerate(models)]
        with (
            same_cores(bench),
            serve_models(bench, Path(folder), entries) as server,
            lanewise.Client(server.address) as client,
        ):
            for entry, (layer, channels_last) in zip(entries, models, strict=True):
                size = "x".join(map(str, layer.size))
                layout = "last" if channels_last else "first"
                name = f"{layer.name} C{layer.channels} {size}, channels {layout}"
                yield name, partial(case, bench, client, entry["name"], layer, channels_last)
