"""Writes an ONNX model's weights under their layers' names, and in PyTorch's layout."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._arrays import Array
from ._checkpoint import Checkpoint, ConvertError, one_line
from ._onnx_file import OnnxFile
from ._onnx_layers import Layer, Uses

# What exporters call a weight that they have transposed or folded.
_ANONYMOUS = re.compile(r"(onnx::\w+_|val_|_v_)?[0-9]+")
# What they call the output of a Constant node.
_ANONYMOUS_CONSTANT = re.compile(r"(.*/)?Constant(_[0-9]+)?_output_0")
_WEIGHT_INPUT = {"Conv": 1, "ConvTranspose": 1, "Gather": 0, "Gemm": 1, "MatMul": 1}


def read_onnx(path: Path) -> Checkpoint:
    try:
        converter = _Converter(OnnxFile(path))
        converter.add_graph(converter.file.graph, {}, {})
    except (ConvertError, MemoryError):
        raise
    except Exception as error:  # onnx has no common class for its errors.
        raise ConvertError(f"cannot be read as ONNX: {one_line(error)}") from None
    return converter.checkpoint


class _Converter:
    def __init__(self, file: OnnxFile) -> None:
        self.file = file
        self.checkpoint = Checkpoint()
        # The names in the output, and those that are kept for tensors which are yet to be written.
        self._taken: set[str] = set()

    def add_graph(self, graph: Any, outer: dict[str, Array], outer_names: dict[str, str]) -> None:
        """Adds a graph's weights.

        `outer` has the enclosing graphs' tensors, and `outer_names` their names in the output.
        """
        constants = dict(self.file.constants(graph))
        own = self.file.initialisers(graph) | constants
        # PyTorch stores equal weights once, and names the others through Identity nodes.
        for node in graph.node:
            if node.op_type == "Identity" and node.input[0] in own:
                own[node.output[0]] = own[node.input[0]]
        stored = outer | own
        uses = Uses(graph, stored)
        layers = {original: uses.layers_of(original) for original in own}
        # Most Constant nodes hold sizes, axes and single factors.
        kept = [
            original
            for original, value in own.items()
            if original not in constants
            or any(layer.op for layer in layers[original])
            or (value.size > 1 and value.dtype.name not in ("int32", "int64", "bool"))
        ]
        names = outer_names | self._choose_names(graph, kept, constants, uses)
        for original in kept:
            name = names[original]
            remarks = [f"was {original}"] * (name != original)
            # A tensor that layers use in different ways is written once for each way.
            first = layers[original][0] if layers[original] else None
            self._add(name, own[original], first, remarks, stored, names)
            for layer in (each for each in layers[original][1:] if each.op):
                copy = self._free_name(_names_from(layer.node, 1, uses), name)
                self._add(copy, own[original], layer, [f"a copy of {name}"], stored, names)
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            if attribute.HasField("g"):
                self.add_graph(attribute.g, stored, names)

    def _choose_names(
        self, graph: Any, originals: list[str], constants: dict[str, Array], uses: Uses
    ) -> dict[str, str]:
        # The branches of an If may each have a tensor of one name.
        names = {
            each: self._free_name(iter([each, f"{graph.name}.{each}"]), each) for each in originals
        }
        for each in originals:
            if _ANONYMOUS.fullmatch(each) or (
                each in constants and _ANONYMOUS_CONSTANT.fullmatch(each)
            ):
                better = (name for use in uses.readers[each] for name in _names_from(*use, uses))
                names[each] = next((n for n in better if n not in self._taken), names[each])
                self._taken.add(names[each])
        return names

    def _free_name(self, wanted: Iterator[str], stem: str) -> str:
        """Takes the first of `wanted` that is free, or else `stem` with a number."""
        numbered = (f"{stem}_{number}" for number in itertools.count(2))
        name = next(each for each in itertools.chain(wanted, numbered) if each not in self._taken)
        self._taken.add(name)
        return name

    def _add(
        self,
        name: str,
        value: Array,
        layer: Layer | None,
        remarks: list[str],
        stored: dict[str, Array],
        names: dict[str, str],
    ) -> None:
        if layer is None or not layer.op:
            if layer and value.ndim > 1:
                self.checkpoint.records[name] = {"what": layer.what}
            self.checkpoint.add(name, value, *remarks)
            return
        options = dict(layer.options)
        if layer.bias:
            bias = stored[layer.bias]
            options["bias"] = names.get(layer.bias)
            if not options["bias"] or layer.beta != 1 or bias.shape != (layer.outputs,):
                wanted = name.removesuffix(".weight") + ".bias"
                options["bias"] = self._free_name(iter([wanted]), wanted)
                whole = np.broadcast_to(_scaled(bias, layer.beta).ravel(), layer.outputs)
                self.checkpoint.add(options["bias"], whole, f"made from {layer.bias}")
        record: dict[str, Any] = {"op": layer.op, "options": options}
        if layer.is_transposed:
            value, record["transposed"] = value.swapaxes(0, 1), True
            remarks = [*remarks, "transposed to [N, K]"]
        if layer.alpha != 1:
            value, remarks = _scaled(value, layer.alpha), [*remarks, "multiplied by alpha"]
        self.checkpoint.records[name] = record
        self.checkpoint.add(name, value, *remarks)


def _scaled(value: Array, factor: float) -> Array:
    """Multiplies in f32 at least, so that a 16-bit weight is not rounded a second time."""
    if factor == 1:
        return value
    return np.asarray(np.multiply(value, factor, dtype="f8" if value.itemsize == 8 else "f4"))


def _names_from(node: Any, position: int, uses: Uses) -> Iterator[str]:
    """Names for an input of a node, best first.

    A weight is named after its layer's bias, which keeps its PyTorch name, and then after the node.
    """
    is_weight = _WEIGHT_INPUT.get(node.op_type) == position
    layer, _, last = node.name.strip("/").replace("/", ".").rpartition(".")
    if is_weight:
        adds = [after for after, _ in uses.readers[node.output[0]] if after.op_type == "Add"]
        for name in [*node.input[2:], *(name for add in adds for name in add.input)]:
            if name.endswith(".bias"):
                yield name.removesuffix("bias") + "weight"
        if layer:
            yield f"{layer}.weight"
    if last:
        yield ".".join(filter(None, [layer, last, "weight" if is_weight else str(position)]))
