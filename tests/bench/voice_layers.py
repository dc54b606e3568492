"""The convolutions of a voice's file, and the least work that they need."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

from native import Tensor

SAMPLES_PER_FRAME = 256
# For each fast convolution algorithm (Winograd and two FFTs), the input rows in a tile and the
# multiplies that a tile takes.
SCHEMES = [(8, 8), (18, 25), (34, 49)]


def multiplies_for_an_output(taps: int) -> float:
    """Returns the fewest multiplies for one output, by direct convolution or by any of SCHEMES."""
    return min([taps, *(planes / (size - taps + 1) for size, planes in SCHEMES if size > taps)])


@dataclass(frozen=True)
class Layer:
    op: str
    inputs: int
    outputs: int
    taps: int
    stride: int
    dilation: int
    pads: tuple[int, ...]
    rows_per_frame: int  # How many rows of input the layer gets for each frame.
    weight: Tensor = field(compare=False)
    bias: Tensor | None = field(compare=False)

    def multiply_adds(self, rows: int) -> int:
        each = multiplies_for_an_output(-(-self.taps // self.stride))
        return round(each * rows * self.stride * self.weight.size / self.taps)


def convolutions(path: Path) -> Iterator[tuple[str, Layer]]:
    """Yields each convolution in order, with its part of the model, such as "dec" (the vocoder)."""
    graph = onnx.load(path).graph
    weights = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    rate = 1
    for node in graph.node:
        if node.op_type not in ("Conv", "ConvTranspose"):
            continue
        options: Any = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        weight, bias = (weights.get(name) for name in [*node.input, ""][1:3])
        assert weight is not None
        channels = weight.shape[:2] if node.op_type == "ConvTranspose" else weight.shape[1::-1]
        steps = options["strides"][0], options["dilations"][0], tuple(options["pads"])
        shape = channels[0], channels[1], weight.shape[2]
        yield node.name.split("/")[1], Layer(node.op_type, *shape, *steps, rate, weight, bias)
        rate *= options["strides"][0]
