"""The codecs that the benchmarks run, and their exports, which are kept in build/codecs."""

import functools
import math
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from native import BUILD, Tensor
from timing import Work
from voice_layers import Layer

sys.path.insert(0, str(BUILD.parent / "tests" / "reference"))
from codec_references import Codec, Mimi, Qwen, published_mimi, seeded_qwen

__all__ = ["Codec", "Mimi"]

FOLDER = BUILD / "codecs"
FRAME_RATE = 12.5


@functools.cache
def mimi() -> Mimi:
    return Mimi(published_mimi())


def qwen() -> Qwen:
    """Returns Qwen3-TTS's codec at its published shapes, but with seeded random weights."""
    folder = FOLDER / "qwen"
    return Qwen(folder if folder.exists() else seeded_qwen(folder))


def cached(name: str, write: Callable[[Path], object]) -> Path:
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        write(unfinished := FOLDER / f"unfinished-{name}")
        unfinished.replace(path)
    return path


class _Module(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, model: Any, forward: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.forward = model, forward


def export(
    path: Path,
    model: Any,
    forward: Callable[..., Any],
    inputs: Mapping[str, Tensor],
    batched: Sequence[str] = (),
) -> None:
    """Exports `forward`, which uses the weights of `model`, to an ONNX file.

    All shapes are fixed, except the first axis of the inputs that `batched` names.
    """
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Module(model, forward).eval(),
            tuple(map(torch.from_numpy, inputs.values())),
            path,
            input_names=list(inputs),
            dynamic_axes={name: {0: "batch"} for name in batched},
            opset_version=20,  # This is the first opset that has Gelu as one operator.
            dynamo=False,
        )


def whole_export(codec: Codec, codes: Tensor) -> Path:
    """Exports the codec's own code for this shape of codes, so that a runtime knows every shape."""

    def ready_made_mask(transformer: Any, args: Any, kwargs: Any) -> Any:
        """Supplies Qwen's attention mask, since the code that usually makes it cannot be traced."""
        rows = torch.arange(codes.shape[2])
        age = rows[:, None] - rows
        mask = torch.where((age >= 0) & (age < transformer.window_size), 0.0, -math.inf)
        return args, kwargs | {"attention_mask": {"sliding_attention": mask[None, None]}}

    def write(path: Path) -> None:
        hooks = [
            each.register_forward_pre_hook(ready_made_mask, with_kwargs=True)
            for name, each in codec.model.named_children()
            if name == "pre_transformer"
        ]
        export(path, codec.model, codec.forward, {"codes": codes})
        for hook in hooks:
            hook.remove()

    return cached(f"{type(codec).__name__.lower()}-{codes.shape[1]}x{codes.shape[2]}.onnx", write)


def work_of(codec: Codec, frames: int) -> Work:
    """Counts the least work that the codec's convolutions and dense layers need for `frames`.

    Each convolution is counted with the algorithm that needs the fewest multiplies.
    """
    work = Work(0, 0)

    def count(layer: Any, inputs: Any, y: Any) -> None:
        weight = layer.weight.numpy()
        taps, stride, rows = 1, 1, y.shape[1]
        if isinstance(layer, torch.nn.Conv1d):
            taps, rows = weight.shape[2], y.shape[2]
        elif isinstance(layer, torch.nn.ConvTranspose1d):
            taps, stride, rows = weight.shape[2], layer.stride[0], inputs[0].shape[2]
        sizes = Layer("", 0, 0, taps, stride, 1, (), rows, weight, None)
        work.bytes_read += weight.nbytes
        work.multiply_adds += sizes.multiply_adds(rows * frames)

    kinds = torch.nn.Linear | torch.nn.Conv1d | torch.nn.ConvTranspose1d
    hooks = [x.register_forward_hook(count) for x in codec.model.modules() if isinstance(x, kinds)]
    codec.decode(codec.random_codes(1))
    for hook in hooks:
        hook.remove()
    return work
