"""The different ways in which ONNX exporters write the same computation, run on a server."""

import itertools

import grpc
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from command_line import failure_of, report_of
from graph_runner import assert_close
from graphs import FLOAT, Graph, evaluate, styled_sentence, styled_voice
from harness import gaussian


def kinds_in(model, folder, **inputs):
    """Loads a model, and returns how many nodes of each kind are left after optimisation."""
    onnx.save(model, folder / "m.onnx")
    for name, array in inputs.items():
        np.save(folder / f"{name}.npy", array)
    flags = [f"--input={name}={folder / name}.npy" for name in inputs]
    report = report_of("bench --seconds 0.001 --threads 1", folder / "m.onnx", *flags)
    return {row["kind"]: row["nodes"] for row in report["kinds"] if row["nodes"]}


def sorted_by_depth(model):
    depths = {}
    for node in model.graph.node:
        depths.update(dict.fromkeys(node.output, 1 + max(depths.get(v, 0) for v in node.input)))
    model.graph.node.sort(key=lambda node: depths[node.output[0]])
    return model


@pytest.mark.parametrize(("length", "speed"), [(1, 1.0), (5, 3.0), (16, 0.1)])
def test_a_styled_voice_is_right_in_either_order(run, run_plainly, length, speed):
    model, feed = styled_voice(), styled_sentence(length, speed)
    answer = run(model, feed)
    assert_close(answer, evaluate(model, feed), atol=2e-4)
    assert answer == run_plainly(model, feed)
    assert_close(run(sorted_by_depth(model), feed), answer.arrays(), rtol=0)


def test_its_written_out_norms_and_snakes_are_single_steps(tmp_path):
    kinds = kinds_in(styled_voice(), tmp_path, **styled_sentence())
    assert (kinds["CentredNorm"], kinds["Snake"]) == (4, 4)
    assert not kinds.keys() & {"ReduceMean", "Sin", "Pow", "Mul"}


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        (styled_sentence(17), "ids: Add .* do not broadcast"),
        (styled_sentence() | {"style": gaussian(0, 8)}, r"style: got shape \[8\], expected"),
        (styled_sentence(speed=0), "speed: .* got 0, expected a speed above 0"),
        (styled_sentence(speed=-1), "speed: .* got -1, expected a speed above 0"),
        (styled_sentence(speed=np.nan), "speed: got nan"),
    ],
)
def test_a_bad_input_is_named(run, feed, message):
    with pytest.raises(grpc.RpcError, match=message):
        run(styled_voice(), feed)


def test_gelu_with_tanh_is_one_step(run, tmp_path):
    g, x = Graph(), gaussian(0, 300) * 3
    v = g.input("x", FLOAT, 300)
    inner = g.Mul(g.Add(v, g.Mul(g.Pow(v, 3.0), 0.044715)), (2 / np.pi) ** 0.5)
    model = g.model(y=g.Mul(g.Mul(v, 0.5), g.Add(g.Tanh(inner), 1.0)))
    assert_close(run(model, {"x": x}), evaluate(model, {"x": x}), atol=1e-6)
    assert kinds_in(model, tmp_path) == {"Gelu": 1, "Identity": 1}


def vocoder(g, x, idle_axis=None, dtype=np.float32):
    """Adds a small vocoder.

    With an `idle_axis`, 2 or 3, its convolutions are written as 2-D, with one tap along that axis.
    """

    def layer(op, x, seed, shape, **along):
        weight = (gaussian(seed, *shape) / 8).astype(np.float16).astype(dtype)
        if idle_axis is not None:
            weight = np.expand_dims(weight, idle_axis)
            for name, values in along.items():
                pairs = [[int(name != "pads"), v][:: 5 - 2 * idle_axis] for v in values]
                along[name] = np.ravel(pairs).tolist()
        return op(x, weight, **along)

    x = layer(g.ConvTranspose, x, 1, (12, 16, 8), strides=[4], pads=[2, 2])
    x = g.Add(layer(g.Conv, g.LeakyRelu(x), 2, (16, 16, 7), dilations=[2], pads=[5, 7]), x)
    return g.Tanh(layer(g.Conv, g.Mul(x, np.array(0.5, dtype)), 3, (2, 16, 1)))


def flat_answer(run, x):
    g = Graph()
    model = g.model(y=vocoder(g, g.input("x", FLOAT, "n", 12, "t")))
    return run(model, {"x": x}).arrays()["y"]


@pytest.mark.parametrize(("axis", "lines"), list(itertools.product([2, 3], [1, 3])))
def test_a_convolution_written_as_2d_has_the_same_bits(run, axis, lines):
    g, x = Graph(), gaussian(4, 2, 12, lines, 50).swapaxes(2, axis).copy()
    model = g.model(y=vocoder(g, g.input("x", FLOAT, *x.shape), axis))
    expected = [flat_answer(run, x.take(line, axis)) for line in range(lines)]
    np.testing.assert_array_equal(run(model, {"x": x}).arrays()["y"], np.stack(expected, axis))


@pytest.mark.parametrize("batch", [1, 2])
def test_so_has_one_with_its_channels_last_around_it(run, batch):
    g, x = Graph(), gaussian(5, batch, 12, 50)
    rows = g.Transpose(
        g.Conv(g.input("x", FLOAT, *x.shape), np.eye(12, dtype=np.float32)[..., None]),
        perm=[0, 2, 1],
    )
    image = vocoder(g, g.Transpose(g.Unsqueeze(rows, [1]), perm=[0, 3, 1, 2]), 2)
    model = g.model(y=g.Squeeze(g.Transpose(image, perm=[0, 2, 3, 1]), [1]))
    found = run(model, {"x": x}).arrays()["y"]
    np.testing.assert_array_equal(found, flat_answer(run, x).swapaxes(1, 2))


def test_a_model_in_f16_is_computed_in_f32(run):
    g, x = Graph(), gaussian(6, 1, 12, 50).astype(np.float16)
    y = vocoder(g, g.input("x", np.float16, *x.shape), dtype=np.float16)
    ends = np.zeros((1, 2, 1), np.float16)
    model = g.model(y=g.Concat(ends, y, axis=2), wide=g.Cast(y, to=TensorProto.FLOAT))
    found, expected = run(model, {"x": x}).arrays(), flat_answer(run, np.float32(x))
    np.testing.assert_array_equal(found["wide"], expected, strict=True)
    np.testing.assert_array_equal(found["y"][..., 1:], np.float16(expected), strict=True)


def test_weight_norm_on_f16_weights_is_worked_out_at_load(run, tmp_path):
    g, x = Graph(opset=18), gaussian(7, 1, 12, 50)
    direction = g.Cast(gaussian(8, 16, 12, 5).astype(np.float16), to=TensorProto.FLOAT)
    weight = g.Mul(g.Div(direction, g.ReduceL2(direction, [1, 2])), gaussian(9, 16, 1, 1))
    model = g.model(y=g.Conv(g.input("x", FLOAT, *x.shape), weight))
    assert_close(run(model, {"x": x}), evaluate(model, {"x": x}), atol=1e-5)
    assert kinds_in(model, tmp_path) == {"Conv": 1, "Identity": 1}


def branch(make):
    """Builds a branch of an If node.

    `make` takes a Graph and returns the name of its result. All branches use the same inner names,
    so the loader must keep them apart.
    """
    g = Graph()
    model = g.model(result=make(g))
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [f"inner_{v}" if v[:1] in "cv" and v[1:2].isdigit() else v for v in names]
    for constant in model.graph.initializer:
        constant.name = f"inner_{constant.name}"
    return model.graph


def test_only_the_taken_branch_of_a_constant_if_is_loaded(run, tmp_path):
    g, x = Graph(), gaussian(10, 4, 4)
    g.input("x", FLOAT, 4, 4)
    never, always = branch(lambda g: g.Det("x")), branch(lambda g: g.Add("x", 2.0))
    model = g.model(y=g.If(g.Greater(1, 2), then_branch=never, else_branch=always))
    assert_close(run(model, {"x": x}), {"y": x + 2}, rtol=0)
    assert kinds_in(model, tmp_path).keys() == {"Add", "Identity"}


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 3), (2, 1), (2, 3)])
def test_a_call_runs_only_the_branches_that_it_takes(run, rows, columns):
    def squeezed(g, axis, then):
        is_one = g.Equal(g.Gather(g.Shape("x"), axis), 1)
        return g.If(is_one, then_branch=branch(then), else_branch=branch(lambda g: g.Neg("x")))

    g, x = Graph(), gaussian(11, rows, columns)
    g.input("x", FLOAT, "rows", "columns")
    model = g.model(y=squeezed(g, 0, lambda g: squeezed(g, 1, lambda g: g.Squeeze("x", [0, 1]))))
    assert_close(run(model, {"x": x}), {"y": x[0, 0] if x.size == 1 else -x}, rtol=0)


def function(name, *nodes, outputs=("out",), **more):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["in"], outputs, nodes, opsets, **more)


def passing(node, name, source):
    node.attribute.add(name=name, ref_attr_name=source, type=onnx.AttributeProto.FLOAT)
    return node


def calling(*nodes, functions):
    x, y = helper.make_tensor_value_info("x", TensorProto.FLOAT, [3]), onnx.ValueInfoProto(name="y")
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    graph = helper.make_graph(nodes, "test", [x], [y])
    return helper.make_model(graph, opset_imports=opsets, functions=functions)


def test_local_functions_nest_and_have_attributes_defaults_and_overloads(run):
    def call(name, x, *y, **more):
        return helper.make_node(name, [x], y, domain="local", **more)

    leaky = passing(helper.make_node("LeakyRelu", ["in"], ["out"]), "alpha", "slope")
    inner = passing(call("Leaky", "in", "x"), "slope", "first")
    functions = [
        function("Leaky", leaky, attribute_protos=[helper.make_attribute("slope", 0.5)]),
        function("Leaky", helper.make_node("Neg", ["in"], ["out"]), overload="other"),
        function(
            "Twice", inner, call("Leaky", "x", "out"), outputs=["out", "in"], attributes=["first"]
        ),
    ]
    model = calling(
        call("Twice", "x", "a", "same", first=0.25),
        call("Twice", "same", "b"),
        call("Leaky", "b", "c", overload="other"),
        helper.make_node("Concat", ["a", "c"], ["y"], axis=0),
        functions=functions,
    )
    assert run(model, {"x": np.float32([-8, 0, 3])}).arrays()["y"].tolist() == [-1, 0, 3, 2, 0, -3]


@pytest.mark.parametrize(("levels", "message"), [(1, "calls itself"), (25, "over 400000 nodes")])
def test_functions_that_never_end_are_refused(tmp_path, levels, message):
    def calls(level):
        return [helper.make_node(f"F{level}", ["in"], [], domain="local")] * 2

    functions = [function(f"F{i}", *calls((i + 1) % levels), outputs=[]) for i in range(levels)]
    if levels > 1:
        del functions[-1].node[:]
    first = helper.make_node("F0", ["x"], [], domain="local")
    onnx.save(calling(first, functions=functions), tmp_path / "m.onnx")
    assert message in failure_of("check", tmp_path / "m.onnx")


@pytest.mark.parametrize("op", ["DequantizeLinear", "ConvInteger", "MatMulNBits"])
def test_a_quantised_file_is_refused_with_advice(tmp_path, op):
    g = Graph()
    y = getattr(g, op)(g.input("x", np.uint8, 1, 2, 3), np.ones((2, 2, 1), np.uint8))
    onnx.save(g.model(y=y), tmp_path / "m.onnx")
    refusal = failure_of("check", tmp_path / "m.onnx")
    assert "is quantised, so use the model's f32 file" in refusal
    assert op in refusal


@pytest.mark.parametrize("written_out", [False, True])
def test_a_norm_over_time_has_the_same_bits_in_any_batch(run, written_out):
    g = Graph()
    shared = g.Conv(g.input("shared", FLOAT, 1, 16, "t"), gaussian(1, 16, 16, 1))
    x = g.Add(shared, g.input("x", FLOAT, "batch", 16, "t"))
    affine = gaussian(2, 16), gaussian(3, 16)
    model = g.model(y=g.instance_norm(x) if written_out else g.InstanceNormalization(x, *affine))
    feed = {"x": gaussian(4, 2, 16, 300), "shared": gaussian(5, 1, 16, 300)}
    together = run(model, feed)
    assert_close(together, evaluate(model, feed), atol=1e-4)
    alone = run(model, feed | {"x": feed["x"][:1]})
    assert alone.arrays()["y"].tobytes() == together.arrays()["y"][:1].tobytes()


def test_a_steep_wave_is_not_taken_for_a_snake(run):
    g = Graph()
    x = g.input("x", FLOAT, 1, 4, "t")
    wave = g.Pow(g.Sin(g.Mul(np.full((4, 1), 1e7, np.float32), x)), 2.0)
    model = g.model(y=g.Add(x, g.Mul(np.ones((4, 1), np.float32), wave)))
    feed = {"x": gaussian(0, 1, 4, 500)}
    assert_close(run(model, feed), evaluate(model, feed), atol=1e-5)


def test_corner_cases_are_as_in_onnx_runtime(run):
    g = Graph()
    x = g.input("x", FLOAT, 3, 2, 4)
    weights = gaussian(0, 1, 12, 4), gaussian(1, 1, 12, 3)
    start = gaussian(2, 1, 2, 3), gaussian(3, 1, 2, 3)
    _, hidden, cell = g.LSTM(x, *weights, "", np.int32([0, 2]), *start, hidden_size=3, outputs=3)
    same = g.Resize(x, "", np.float32([1, 1, 1.2]), mode="linear")
    feed = {"x": gaussian(4, 3, 2, 4)}
    found = run(g.model(hidden=hidden, cell=cell, same=same), feed).arrays()
    np.testing.assert_array_equal(found["same"], feed["x"])
    for name in ["hidden", "cell"]:
        assert found[name][0].any(-1).tolist() == [False, True]


def test_nothing_outside_a_branch_can_read_its_values(run):
    def branch(op):
        result = helper.make_empty_tensor_value_info("t")
        return helper.make_graph([helper.make_node(op, ["x"], ["t"])], op, [], [result])

    for name in ["t", "t #2", "t\x012"]:
        g = Graph()
        g.input("x", FLOAT, 2)
        y = g.If(g.input("c", bool), then_branch=branch("Relu"), else_branch=branch("Neg"))
        with pytest.raises(grpc.RpcError, match="INVALID_ARGUMENT"):
            run.upload(g.model(y=y, inner=name))


def test_a_function_that_repeats_a_long_name_is_refused_at_once(run):
    count, name = 30000, "n" * 100_000
    opsets = [helper.make_opsetid("", 17)]
    g = Graph()
    g.nodes.append(helper.make_node("Relu", [g.input("x", FLOAT, 2)], [name]))
    g.nodes.append(helper.make_node("F", [name], [f"o{i}" for i in range(count)], domain="f"))
    model = g.model(y="o0")
    model.functions.append(helper.make_function("f", "F", ["a"], ["a"] * count, [], opsets))
    with pytest.raises(grpc.RpcError, match="too many inputs or outputs"):
        run.upload(model)
