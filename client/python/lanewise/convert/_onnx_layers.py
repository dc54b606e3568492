"""Works out, from the nodes that read a stored tensor, which layers it is the weight of."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._arrays import Array

# Nodes that hand a weight on to its layer, with its axes as they are.
_PASSES_ON = ("Cast", "DequantizeLinear", "Identity")


@dataclass
class Layer:
    """One use of a weight. Two are equal if one manifest entry would serve for both."""

    node: Any = field(compare=False)
    # The op and its options, as in a manifest. With no op, `what` says what the layer is instead.
    op: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    what: str = ""
    # The stored weight is [K, N], where Lanewise and PyTorch have [N, K].
    is_transposed: bool = False
    # The bias's name in the graph, and Gemm's factors for the weight and the bias.
    bias: str = ""
    alpha: float = 1
    beta: float = 1
    outputs: int = 0


def graphs_within(graph: Any) -> Iterator[Any]:
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from graphs_within(attribute.g)


def _attributes(node: Any) -> dict[str, Any]:
    """Returns the node's attributes that are numbers, lists of integers or text."""
    return {
        each.name: {each.FLOAT: each.f, each.INT: each.i, each.STRING: each.s}.get(
            each.type, list(each.ints)
        )
        for each in node.attribute
    }


def _input(node: Any, position: int) -> str:
    return node.input[position] if position < len(node.input) else ""


class Uses:
    """The readers of each value in a graph and in the graphs within it."""

    def __init__(self, graph: Any, stored: Mapping[str, Array]) -> None:
        self._stored = stored
        self._outputs = {value.name for each in graphs_within(graph) for value in each.output}
        # By a value's name: each node that reads it, and as which input.
        self.readers: dict[str, list[tuple[Any, int]]] = defaultdict(list)
        # By the output of each Cast: its input.
        self._before_cast = {}
        for node in (node for each in graphs_within(graph) for node in each.node):
            for position, name in enumerate(node.input):
                self.readers[name].append((node, position))
            if node.op_type == "Cast":
                self._before_cast[node.output[0]] = node.input[0]

    def layers_of(self, name: str) -> list[Layer]:
        """Lists the distinct layers that use a tensor, first those that need it unchanged."""
        found: list[Layer] = []
        for layer in self._follow(name, self._stored[name], flipped=False):
            if layer not in found:
                found.append(layer)
        return sorted(found, key=lambda each: (each.is_transposed, each.alpha != 1, not each.op))

    def _follow(self, name: str, weight: Array, flipped: bool) -> Iterator[Layer]:
        for node, position in self.readers[name]:
            kind = node.op_type
            if kind == "Identity" and node.output[0] in self._stored:
                continue  # That copy is a tensor of its own.
            if kind == "DequantizeLinear" and not self._is_zero(_input(node, 2)):
                yield Layer(node, what="integers with a zero point")
            elif kind in _PASSES_ON and position == 0:
                yield from self._follow(node.output[0], weight, flipped)
            elif kind == "Transpose" and weight.ndim == 2:
                swaps = _attributes(node).get("perm") != [0, 1]
                yield from self._follow(node.output[0], weight, flipped != swaps)
            elif kind in ("Gemm", "MatMul", "MatMulInteger") and (position, weight.ndim) == (1, 2):
                yield self._product(node, weight, flipped)
            elif kind in ("Conv", "ConvTranspose") and position == 1 and weight.ndim > 2:
                yield self._convolution(node, weight)
            elif kind == "Gather" and position == 0:
                yield Layer(node, what="an embedding table")
            elif kind not in ("Shape", "Size"):
                yield Layer(node, what=f"an operand of {kind}")

    def _is_zero(self, zero_point: str) -> bool:
        return not zero_point or (zero_point in self._stored and not self._stored[zero_point].any())

    def _product(self, node: Any, weight: Array, flipped: bool) -> Layer:
        given = _attributes(node)
        layer = Layer(node, "dense", is_transposed=bool(given.get("transB")) == flipped)
        outputs = weight.shape[layer.is_transposed]
        if node.op_type == "MatMulInteger":
            if weight.dtype != np.int8 or not self._is_zero(_input(node, 3)):
                return Layer(node, what="integers with a zero point")
            layer.op = "sparse"
            return layer
        layer.alpha, layer.beta = given.get("alpha", 1), given.get("beta", 1)
        if weight.dtype.kind in "iu":
            if weight.dtype != np.int8 or layer.alpha != 1:
                return Layer(node, what="integers that no op multiplies")
            layer.op = "sparse"
        return self._with_bias(layer, outputs)

    def _convolution(self, node: Any, weight: Array) -> Layer:
        given, transposed = _attributes(node), node.op_type == "ConvTranspose"
        groups, taps = given.get("group", 1), weight.shape[2:]
        options = {
            key: given[attribute]
            for attribute, key, usual in [
                ("strides", "stride", 1),
                ("dilations", "dilation", 1),
                ("pads", "pads", 0),
            ]
            if any(value != usual for value in given.get(attribute, []))
        }
        if extra := sum(given.get("output_padding", [])):
            options["output_padding"] = extra
        if weight.dtype.kind in "iu" or len(taps) > (1 if transposed else 2):
            return Layer(node, what="a kind of convolution that no op runs")
        if given.get("auto_pad", b"").startswith(b"SAME") or "output_shape" in given:
            return Layer(node, what="a convolution whose pads are worked out for each input")
        sides = weight.shape[0], weight.shape[1] * groups
        inputs, outputs = sides if transposed else sides[::-1]
        if groups == 1 and set(taps) == {1} and options.keys() <= {"dilation"}:
            layer = Layer(node, "dense", is_transposed=transposed)
        elif inputs == groups:
            options |= {"transposed": True} if transposed else {}
            layer = Layer(node, "depthwise", options | {"multiplier": outputs // groups})
        else:
            return Layer(node, what="a full or grouped convolution, which a chain's conv step runs")
        return self._with_bias(layer, outputs, len(taps))

    def _with_bias(self, layer: Layer, outputs: int, later_axes: int = 0) -> Layer:
        """Finds the node's own bias, or else one that an Add puts on all of its result.

        `later_axes` is the number of the result's axes that come after its channels.
        """
        node, layer.outputs = layer.node, outputs
        if own := _input(node, 2):
            layer.bias = self._bias_called(own, outputs, later_axes=0)
            if not layer.bias:
                return Layer(node, what="a layer whose bias is not one stored number for an output")
        elif node.output[0] not in self._outputs and len(self.readers[node.output[0]]) == 1:
            ((after, position),) = self.readers[node.output[0]]
            if after.op_type == "Add":
                layer.bias = self._bias_called(after.input[1 - position], outputs, later_axes)
                layer.beta = 1
        return layer

    def _bias_called(self, name: str, outputs: int, later_axes: int) -> str:
        """Returns the stored tensor's name if `name` has the shape of a bias, or else ""."""
        name = self._before_cast.get(name, name)
        if (bias := self._stored.get(name)) is None or bias.dtype.kind in "iub":
            return ""
        along_channels = bias.ndim > later_axes and bias.shape[-1 - later_axes] == bias.size
        return name if bias.size == 1 or (bias.size == outputs and along_channels) else ""
