"""The `conv` suite: each distinct layer of three vocoders, with its own weights, for 6 s of audio.

Ours is a chain of one step on a server, timed by the reply's compute_us.
"""

import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file

from native import Bench, Tensor
from servers import serve_models
from timing import Case, Cases, Row, Work, same_cores
from voice_layers import Layer, convolutions
from voice_peers import PEERS
from voice_suite import VOICES, decibels, download, lanewise

FRAMES = 517


def name_of(layer: Layer) -> str:
    step = (
        f"stride {layer.stride}, transposed" if layer.stride > 1 else f"dilation {layer.dilation}"
    )
    shape = f"{FRAMES * layer.rows_per_frame} x {layer.inputs} to {layer.outputs}"
    return f"{shape}, {layer.taps} taps, {step}"


def tensors_of(layer: Layer) -> dict[str, Tensor]:
    return {"weight": layer.weight} | ({} if layer.bias is None else {"bias": layer.bias})


def entry_of(layer: Layer, folder: Path, name: str) -> Row:
    save_file(tensors_of(layer), folder / f"{name}.safetensors")
    step: Row = {key: key for key in tensors_of(layer)} | {"pads": layer.pads}
    step |= {"stride": [layer.stride], "dilation": [layer.dilation]}
    step["transposed"] = layer.op == "ConvTranspose"
    return {"name": name, "file": f"{name}.safetensors", "chain": {"steps": [{"conv": step}]}}


def model_of(layer: Layer, x: Tensor, channels_last: bool) -> bytes:
    """Builds an ONNX model of the layer.

    For channels last it has a transpose on each side. A peer that works in that layout can drop
    them, as it would inside a larger model.
    """
    options = {"strides": [layer.stride], "dilations": [layer.dilation], "pads": layer.pads}
    ends = ("first", "result") if channels_last else ("x", "y")
    nodes = [helper.make_node(layer.op, [ends[0], *tensors_of(layer)], [ends[1]], **options)]
    if channels_last:
        nodes.insert(0, helper.make_node("Transpose", ["x"], ["first"], perm=[0, 2, 1]))
        nodes.append(helper.make_node("Transpose", ["result"], ["y"], perm=[0, 2, 1]))
    graph = helper.make_graph(
        nodes,
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in tensors_of(layer).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 15)], ir_version=8)
    return bytes(model.SerializeToString())


def case(bench: Bench, client: Any, name: str, layer: Layer, uses: int) -> Case:
    rows = FRAMES * layer.rows_per_frame
    last = np.random.default_rng(0).standard_normal((1, rows, layer.inputs), np.float32)
    layouts = {"channels first": last.swapaxes(1, 2).copy(), "channels last": last}
    peers = {}
    for library, make in PEERS.items():
        for layout, x in layouts.items():
            run = make(model_of(layer, x, x is last), bench.threads)
            peers[f"{library}: {layout}"] = partial(lambda run, x, _: run({"x": x}), run, x)
    expected = peers["ONNX Runtime: channels last"](0)

    def check(_: int, result: Any) -> None:
        y = getattr(result, "y", result)
        y = y if y.shape == expected.shape else y.swapaxes(1, 2)
        assert np.array_equal(y, expected) or decibels(expected, y) > 100

    return Case(
        lambda _: client.chain(name, last),
        peers,
        check,
        Work(last.nbytes + expected.nbytes + layer.weight.nbytes, layer.multiply_adds(rows)),
        notes=lambda: {"uses": uses},
        turn_calls=3,
        times_every_library=True,
        our_time_us=lambda result: result.compute_us,
    )


def summary(rows: list[Row]) -> str:
    def total(time: Any) -> float:
        return float(sum(time(row) * row["notes"]["uses"] for row in rows))

    ours = total(lambda row: row["ours_us"])
    text = f"all the layers' time together: {total(lambda row: row['peer_us']) / ours:.2f}x"
    for library in PEERS:
        theirs = total(
            lambda row, name=library: min(us for k, us in row["peers_us"].items() if name in k)
        )
        text += f"; against {library} alone {theirs / ours:.2f}x"
    return text


def cases(bench: Bench) -> Cases:
    paths = map(download, VOICES)
    uses = Counter(layer for path in paths for part, layer in convolutions(path) if part == "dec")
    with tempfile.TemporaryDirectory() as folder:
        entries = [entry_of(layer, Path(folder), f"m{i}") for i, layer in enumerate(uses)]
        with (
            same_cores(bench),
            serve_models(bench, Path(folder), entries) as server,
            lanewise.Client(server.address) as client,
        ):
            for entry, (layer, count) in zip(entries, uses.items(), strict=True):
                yield name_of(layer), partial(case, bench, client, entry["name"], layer, count)
