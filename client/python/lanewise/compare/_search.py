"""Finds the first node where two runtimes differ, by running copies that output inner values."""

import math
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import onnx

from .._arrays import Array
from ..errors import ResourceExhaustedError
from ._runtimes import Runtimes, agreement, blaming_onnx_runtime, decibels

_MOST_OUTPUTS = 64  # The most that a graph may have on Lanewise.


@dataclass(frozen=True)
class Difference:
    op: str
    name: str
    agreement: str


def _reads(node: Any) -> list[str]:
    """Lists the values that a node reads. For an If, that includes all that its branches read."""
    names = list(node.input)
    for attribute in node.attribute:
        names += [name for inner in attribute.g.node for name in _reads(inner)]
        names += [output.name for output in attribute.g.output]
    return names


class Search:
    def __init__(self, path: Path, feed: Mapping[str, Array], runtimes: Runtimes) -> None:
        self._model, self._feed, self._runtimes = onnx.load(path), feed, runtimes
        nodes = [node for node in self._model.graph.node if node.op_type != "Constant"]
        self._makers = {name: node for node in nodes for name in node.output if name}
        self._needs = {
            name: [each for each in _reads(node) if each in self._makers]
            for name, node in self._makers.items()
        }

    def first_difference(self, output: str, least_decibels: float) -> Difference | None:
        """The earliest node that differs, among those whose difference reaches `output`."""
        order = list(TopologicalSorter(self._needs).static_order())
        good: set[str] = set()
        bad: dict[str, str] = {}
        most = _MOST_OUTPUTS
        while True:
            reaching = self._before(output, good)
            first = next((name for name in order if name in reaching and name in bad), output)
            unknown = self._before(first, good) - bad.keys()
            if not (suspects := [name for name in order if name in unknown]):
                break
            probes = suspects[:: -math.ceil(len(suspects) / most)]
            try:
                results = self._run(probes)
            except ResourceExhaustedError:
                if len(probes) == 1:
                    raise
                most = len(probes) // 2
                continue
            for name, pair in results.items():
                if decibels(*pair) < least_decibels:
                    bad[name] = agreement(*pair)
                else:
                    good.add(name)
        if first not in bad:
            return None
        return Difference(
            self._makers[first].op_type, self._makers[first].name or first, bad[first]
        )

    def _before(self, last: str, good: set[str]) -> set[str]:
        """Returns `last`, and every value that reaches it by a path with no good value on it."""
        seen, waiting = set(), [last]
        while waiting:
            if (name := waiting.pop()) in self._makers and name not in seen and name not in good:
                seen.add(name)
                waiting += self._needs[name]
        return seen

    def _run(self, names: list[str]) -> dict[str, tuple[Array, Array]]:
        """Runs both runtimes, and returns each value as ONNX Runtime's and Lanewise's."""
        del self._model.graph.output[:]
        self._model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(self._model, path := Path(folder, "probe.onnx"))
            with self._runtimes.ours(path) as session:
                found = session.run(names, self._feed)
            theirs = self._runtimes.theirs(path)
            with blaming_onnx_runtime():
                expected = theirs.run(names, self._feed)
        return dict(zip(names, zip(expected, found, strict=True), strict=True))
