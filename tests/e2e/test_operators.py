"""ONNX's operators through a server: its own conformance cases, and graphs beside its reference."""

import contextlib
import itertools
import re
from pathlib import Path

import grpc
import numpy as np
import pytest
from onnx import numpy_helper
from scipy import stats

from graphs import FLOAT, OPERATORS, Graph, conformance_cases, evaluate, tangle
from harness import NATIVE_SERVER, gaussian, serve, write_manifest
from routes import RUN, Call, ask
from rpcs import Connection

# ONNX's cases for these are 2-D or pass their weights as inputs, or there are none.
TESTED_BELOW = {"Conv", "ConvTranspose", "RandomNormalLike"}


@contextlib.contextmanager
def runner(folder, *flags, **options):
    """Gives a function that uploads a model and calls it."""
    with (
        serve(write_manifest(folder), "--admin", *flags, **options) as server,
        Connection(server.address) as connection,
    ):

        def upload(model):
            connection.upload_file({"name": "m", "graph": {}}, model.SerializeToString())

        def run(model, inputs, **parameters):
            upload(model)
            call = Call("graph", "m", inputs, parameters)
            return RUN.answer(connection.rpc("Lanewise.Run")(RUN.request(call).SerializeToString()))

        run.upload, run.channel = upload, connection.channel
        yield run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with runner(tmp_path_factory.mktemp("operators"), "--threads=3") as running:
        yield running


@pytest.fixture(scope="module")
def run_plainly(tmp_path_factory):
    flags = ["--isa=scalar", "--threads=1"]
    with runner(tmp_path_factory.mktemp("plain"), *flags, command=NATIVE_SERVER) as running:
        yield running


def assert_close(answer, expected, label="", **tolerances):
    found = answer.arrays()
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert (found[name].dtype, found[name].shape) == (values.dtype, values.shape), label
        if values.dtype.kind in "iub":
            np.testing.assert_array_equal(found[name], values, label)
        else:
            wide = [each.astype(np.float64) for each in (found[name], values)]
            np.testing.assert_allclose(*wide, err_msg=label, **tolerances)


def as_array(value):
    return numpy_helper.to_array(value) if hasattr(value, "raw_data") else np.asarray(value)


@pytest.mark.parametrize("op", sorted(set(OPERATORS) - TESTED_BELOW))
def test_each_conformance_case_passes_or_is_refused_at_load(run, op):
    passed = 0
    for case in conformance_cases()[op]:
        graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
        try:
            run.upload(case.model)
        except grpc.RpcError as error:
            refusal = error.details()
        else:
            refusal = None
        if refusal is not None:
            assert "needs what Lanewise lacks: " in refusal or "has opset" in refusal, case.name
            continue
        feed = {v.name: as_array(x) for v, x in zip(graph.input, inputs, strict=True)}
        if any(x.dtype in (np.float32, np.float64) and np.isnan(x).any() for x in feed.values()):
            assert ask(run.channel, Call("graph", "m", feed, {})) == "INVALID_ARGUMENT"
            continue
        expected = {v.name: as_array(y) for v, y in zip(graph.output, outputs, strict=True)}
        assert_close(run(case.model, feed), expected, case.name, rtol=1e-5, atol=1e-6)
        passed += 1
    assert passed > 0


def test_the_manual_lists_every_operator():
    page = (Path(__file__).parents[2] / "docs" / "graphs.md").read_text()
    rows = re.findall(r"^\| (`.*?) \|", page.split("## Operators")[1], re.MULTILINE)
    assert sorted(re.findall(r"\w+", " ".join(rows))) == OPERATORS


def convolutions():
    """Every rule for padding, with and without groups, strides and dilation."""
    rules = [
        {"pads": [2, 1]},
        {},
        *({"auto_pad": k} for k in ["SAME_UPPER", "SAME_LOWER", "VALID"]),
    ]
    for op, rule, (group, stride, dilation, taps) in itertools.product(
        ["Conv", "ConvTranspose"], rules, [(1, 1, 2, 4), (1, 3, 1, 4), (2, 2, 1, 5), (12, 2, 1, 3)]
    ):
        yield op, taps, rule | {"group": group, "strides": [stride], "dilations": [dilation]}
    for more in [{"output_padding": [1]}, {"output_shape": [37]}, {"output_shape": [41]}]:
        yield "ConvTranspose", 4, more | {"group": 1, "strides": [3], "dilations": [1]}


def by_definition(op, x, weight, bias, attributes):
    """In f64, from the text of ONNX's specification."""
    [stride], [dilation], group = (attributes[key] for key in ["strides", "dilations", "group"])
    length, span = x.shape[2], (weight.shape[2] - 1) * dilation + 1
    rule, (start, end) = attributes.get("auto_pad", ""), attributes.get("pads", [0, 0])
    full = (length - 1) * stride + span + attributes.get("output_padding", [0])[0]
    if "SAME" in rule or "output_shape" in attributes:
        total = max((-(-length // stride) - 1) * stride + span - length, 0)
        if op == "ConvTranspose":
            total = full - attributes.get("output_shape", [length * stride])[0]
        start = max(total, 0) // 2 if rule == "SAME_UPPER" else (max(total, 0) + 1) // 2
        end = total - start
    xs = np.stack(np.split(x.astype(np.float64), group, 1))
    ws = np.stack(np.split(weight, group))
    if op == "Conv":
        padded = np.pad(xs, [(0, 0)] * 3 + [(start, end)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, span, 3)
        y = np.einsum("gbctk,gnck->bgnt", windows[..., ::stride, ::dilation], ws)
    else:
        y = np.zeros((len(x), group, weight.shape[1], full + stride))
        for k in range(weight.shape[2]):
            at = slice(k * dilation, k * dilation + (length - 1) * stride + 1, stride)
            y[..., at] += np.einsum("gbct,gcn->bgnt", xs, ws[..., k])
        y = y[..., start : full - end]
    return (y.reshape(len(x), len(bias), -1) + bias[:, None]).astype(np.float32)


@pytest.mark.parametrize(("op", "taps", "attributes"), list(convolutions()))
def test_convolutions_follow_the_specification(run, op, taps, attributes):
    group, x, bias = attributes["group"], gaussian(1, 2, 12, 13), gaussian(2, 24)
    weight = gaussian(3, *((24, 12 // group) if op == "Conv" else (12, 24 // group)), taps)
    g = Graph()
    y = getattr(g, op)(g.input("x", FLOAT, "n", 12, "t"), weight, bias, **attributes)
    expected = by_definition(op, x, weight, bias, attributes)
    assert_close(run(g.model(y=y), {"x": x}), {"y": expected}, atol=1e-4)


@pytest.mark.parametrize("seed", range(60))
def test_any_wiring_agrees_with_the_reference_and_has_the_same_bits(run, run_plainly, seed):
    model, feed = tangle(seed, 1 + seed % 2, [1, 9, 40, 7001][3 if seed > 55 else seed // 2 % 3])
    answer = run(model, feed)
    assert_close(answer, evaluate(model, feed), rtol=1e-3, atol=3e-4)
    assert answer == run_plainly(model, feed)


def test_old_opsets_give_their_axes_as_attributes(run):
    g, x = Graph(opset=11), gaussian(4, 2, 1, 6)
    rows = g.Squeeze(g.input("x", FLOAT, 2, 1, 6), axes=[1])
    parts = g.Split(g.Unsqueeze(rows, axes=[0]), axis=2, split=[2, 4], outputs=2)
    model = g.model(sums=g.ReduceSum(parts[0], axes=[2]), shares=g.Softmax(parts[1], axis=1))
    shares = np.exp(x[None, :, 0, 2:]) / np.exp(x[..., 2:]).sum()
    expected = {"sums": x[None, :, 0, :2].sum(2, keepdims=True), "shares": shares}
    assert_close(run(model, {"x": x}), expected, rtol=1e-5)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pads_may_be_negative_or_longer_than_the_axis(run, mode):
    g, x = Graph(opset=19), gaussian(5, 3, 5)
    model = g.model(y=g.Pad(g.input("x", FLOAT, 3, 5), [7, -1, 2, 9], mode=mode))
    assert_close(run(model, {"x": x}), {"y": np.pad(x[:, 1:], [(7, 2), (0, 9)], mode)}, rtol=0)


@pytest.mark.parametrize("spoiler", [1.0, np.inf])
def test_zeros_around_a_table_change_no_product(run, spoiler):
    g, x, table = Graph(), gaussian(6, 2, 5, 30), np.pad(gaussian(7, 4, 3), [(9, 17), (11, 6)])
    x[1, 2, 0] = spoiler
    model = g.model(y=g.MatMul(g.input("x", FLOAT, 2, 5, 30), table[None]))
    with np.errstate(invalid="ignore"):
        assert_close(run(model, {"x": x}), {"y": x @ table}, atol=1e-6)


def test_random_values_are_independent_and_normal(run, run_plainly):
    g, count = Graph(), 200_001
    like = g.ConstantOfShape([count])
    model = g.model(a=g.RandomNormalLike(like), b=g.RandomNormalLike(like, mean=3.0, scale=0.5))
    answer = run(model, {}, seed=1)
    assert answer == run_plainly(model, {}, seed=1)
    a, b = answer.arrays()["a"], (answer.arrays()["b"] - 3) / 0.5
    other = run(model, {}, seed=2).arrays()["a"]
    for values in (a, b, other):
        assert stats.kstest(values, "norm").pvalue > 1e-3
        assert 4 < np.abs(values).max() < 6
    for one, two in [(a, b), (a, other), (a[1:], a[:-1]), (a[1::2] ** 2, a[:-1:2] ** 2)]:
        assert abs(np.corrcoef(one, two)[0, 1]) < 4 / len(one) ** 0.5
