"""Layers taken out of ONNX files, served with no hints, against ONNX Runtime's answers."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

from command_line import report_of
from harness import gaussian
from lanewise.convert import ConvertError, convert

C = 8
W, B, ROWS, SIGNAL = gaussian(0, C, C), gaussian(1, C), gaussian(2, 3, C), gaussian(3, 1, C, 11)
TAPS = gaussian(4, C, 1, 3)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def node(kind, inputs, output="y", **attributes):
    return helper.make_node(kind, inputs.split(), [output], f"/_orig_mod/fc/{kind}", **attributes)


def model_of(nodes, tensors, as_constants=False):
    stored = [numpy_helper.from_array(np.asarray(each), name) for name, each in tensors.items()]
    if as_constants:
        nodes = [helper.make_node("Constant", [], [t.name], value=t) for t in stored] + nodes
    x, y = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in "xy")
    graph = helper.make_graph(nodes, "net", x, y, [] if as_constants else stored)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


def initialised(model):
    onnx.save(model, "in.onnx")
    convert("in.onnx", "once.safetensors")
    # A second conversion must keep the notes that the first took from the graph.
    convert("once.safetensors", "out.safetensors")
    return report_of("init --layers .* out.safetensors")


LAYERS = {
    "MatMul": ([node("MatMul", "x 1")], {"1": W}),
    "MatMul, Add": (
        [node("MatMul", "x 1", "a"), node("Add", "module.2 a")],
        {"1": W, "module.2": B},
    ),
    "Transpose": ([node("Transpose", "w", "t"), node("MatMul", "x t")], {"w": W}),
    "Cast": ([node("Cast", "w", "t", to=1), node("MatMul", "x t")], {"w": W.astype(np.float16)}),
    "Gemm": ([node("Gemm", "x w b", transB=1)], {"w": W, "b": B}),
    "Gemm's factors": ([node("Gemm", "x w b", alpha=0.5, beta=3.0)], {"w": W, "b": B[None]}),
    "one bias for all": ([node("Gemm", "x w b")], {"w": W, "b": B[0]}),
    "tied": (
        [node("Gather", "w ids", "unused"), node("MatMul", "x w")],
        {"w": W, "ids": np.array([0])},
    ),
    "1x1": ([node("Conv", "x w b")], {"w": W[..., None], "b": B}),
    "transposed 1x1": ([node("ConvTranspose", "x w")], {"w": W[..., None]}),
    "depthwise": (
        [node("Conv", "x w", "a", group=C, pads=[4, 0], dilations=[2]), node("Add", "a b")],
        {"w": TAPS, "b": B[:, None]},
    ),
    "multiplier": ([node("Conv", "x w", group=C, strides=[2])], {"w": gaussian(5, 2 * C, 1, 3)}),
    "transposed depthwise": (
        [node("ConvTranspose", "x w b", group=C, strides=[2], pads=[1, 1], output_padding=[1])],
        {"w": TAPS, "b": B},
    ),
}


@pytest.mark.parametrize("as_constants", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_answers_as_its_node(server, client, name, as_constants):
    nodes, tensors = LAYERS[name]
    (layer,) = initialised(model_of(nodes, tensors, as_constants))["models"]
    assert "_orig_mod" not in layer["name"]
    report_of("upload models.json --target", server.address)
    x = SIGNAL if nodes[0].op_type.startswith("Conv") else ROWS
    (expected,) = onnxruntime.InferenceSession("in.onnx").run(None, {"x": x})
    if "1x1" in name:
        x, expected = x.swapaxes(1, 2), expected.swapaxes(1, 2)
    assert_allclose(client.run(layer["name"], {"x": x}).outputs["y"], expected, atol=1e-5)


def test_the_graph_says_what_is_no_layer():
    nodes = [
        node("MatMul", "x fc.weight"),
        node("Gather", "sid ids", "a"),
        node("Mul", "x snake.weight", "b"),
        node("Conv", "x strided.weight", "c", strides=[2]),
        node("Gemm", "x gated.weight x", "d"),
    ]
    tensors = dict.fromkeys(["fc.weight", "sid", "snake.weight", "gated.weight"], W)
    report = initialised(model_of(nodes, tensors | {"strided.weight": W[..., None]}))
    assert [model["name"] for model in report["models"]] == ["fc"]
    assert {each["name"]: each["reason"].split(",")[0] for each in report["left_out"]} == {
        "sid": "an embedding table",
        "snake.weight": "an operand of Mul",
        "strided.weight": "a full or grouped convolution",
        "gated.weight": "a layer whose bias is not one stored number for an output",
    }


def test_constants_in_functions_and_branches_are_read():
    def branch(weight):
        return model_of([node("MatMul", "x w")], {"w": weight}, as_constants=True).graph

    model = model_of([node("If", "x", then_branch=branch(W), else_branch=branch(-W))], {})
    model.graph.node.append(helper.make_node("Layer", ["x"], ["z"], domain="own"))
    body = branch(2 * W).node
    model.functions.append(
        helper.make_function("own", "Layer", ["x"], ["y"], body, model.opset_import)
    )
    model.opset_import.append(helper.make_opsetid("own", 1))
    onnx.save(model, "in.onnx")
    found = convert("in.onnx", "out.safetensors").tensors.values()
    assert sorted(each[0, 1] / W[1, 0] for each in found) == [-1, 1, 2]


def test_external_data_in_the_hub_cache_but_none_from_outside():
    snapshot = Path("snapshots/main")
    snapshot.mkdir(parents=True)
    os.mkdir("blobs")
    model = model_of([node("Gemm", "x w", transB=1)], {"w": W})
    onnx.save(model, "blobs/a", save_as_external_data=True, location="data", size_threshold=0)
    os.rename("blobs/data", "blobs/b")
    (snapshot / "model.onnx").symlink_to("../../blobs/a")
    (snapshot / "data").symlink_to("../../blobs/b")
    assert_array_equal(convert(snapshot / "model.onnx", "out.safetensors").tensors["w"], W)

    Path("private").write_bytes(W.tobytes())
    (snapshot / "link").symlink_to("../../private")
    (snapshot / "short").write_bytes(W.tobytes()[:-1])
    outside = ["../../private", "../../blobs/b", os.path.abspath("private"), "link"]
    for location in [*outside, "short"]:
        model.graph.initializer[0].external_data[0].value = location
        Path("blobs/a").write_bytes(model.SerializeToString())
        with pytest.raises(ConvertError, match="outside" if location in outside else "cut off"):
            convert(snapshot / "model.onnx", "out.safetensors")
