"""ONNX's operators through a server, on what test_conformance.py leaves out."""

import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from graph_runner import assert_close
from graphs import FLOAT, Graph, evaluate, tangle
from harness import gaussian


def convolutions():
    """Yields convolutions for each padding rule, with and without groups, strides and dilation."""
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
    """A reference in f64, written from the text of ONNX's specification."""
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


def test_uniform_values_fill_their_range_and_any_shape_may_be_given(run, run_plainly):
    g, shape = Graph(), [50, 1001]
    model = g.model(
        a=g.RandomUniform(shape=shape, low=-1.0, high=3.0),
        b=g.RandomUniformLike(g.ConstantOfShape(shape)),
        c=g.RandomNormal(shape=shape),
    )
    answer = run(model, {}, seed=1)
    assert answer == run_plainly(model, {}, seed=1)
    a, b, c = (answer.arrays()[name] for name in "abc")
    for values, kind in [((a + 1) / 4, "uniform"), (b, "uniform"), (c, "norm")]:
        assert values.shape == tuple(shape)
        assert stats.kstest(values.ravel(), kind).pvalue > 1e-3
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 4 / a.size**0.5


def lstm_by_definition(x, weights, recurrences, biases, lengths, state):
    """A reference in f64. The second direction goes backwards from each item's own end."""
    y = np.zeros((len(x), 2, *state.shape[2:]))
    hidden, cell = state.astype(np.float64)
    for side, item in itertools.product(range(2), range(len(lengths))):
        for step in range(lengths[item])[:: 1 - 2 * side]:
            sums = weights[side] @ x[step, item] + recurrences[side] @ hidden[side, item]
            entry, out, forget, new = np.split(sums + sum(np.split(biases[side], 2)), 4)
            cell[side, item] = expit(forget) * cell[side, item] + expit(entry) * np.tanh(new)
            y[step, side, item] = hidden[side, item] = expit(out) * np.tanh(cell[side, item])
    return {k: v.astype(np.float32) for k, v in {"y": y, "h": hidden, "c": cell}.items()}


@pytest.mark.parametrize("width", [1, 19, 64])
def test_an_lstm_goes_both_ways_from_its_state_and_within_each_length(run, run_plainly, width):
    shapes = [(2, 4 * width, 7), (2, 4 * width, width), (2, 8 * width)]
    weights = [gaussian(i, *shape) / 4 for i, shape in enumerate(shapes)]
    g, x, state = Graph(), gaussian(4, 30, 3, 7), gaussian(5, 2, 2, 3, width)
    lengths = np.int32([30, 1, 17])
    operands = [g.input("x", FLOAT, "t", 3, 7), *weights, lengths, *state]
    usual = ["Sigmoid", "Tanh", "Tanh"] * 2
    y, h, c = g.LSTM(
        *operands, direction="bidirectional", activations=usual, hidden_size=width, outputs=3
    )
    answer = run(model := g.model(y=y, h=h, c=c), {"x": x})
    assert_close(answer, lstm_by_definition(x, *weights, lengths, state), atol=2e-5)
    assert answer == run_plainly(model, {"x": x})


@pytest.mark.parametrize("length", [1, 20, 97, 360, 1024])
def test_spectra_of_any_length_are_numpys(run, run_plainly, length):
    g, x, window = Graph(opset=20), gaussian(8, 3, 3 * length + 4, 1), gaussian(9, length)
    frames = g.STFT(g.input("x", FLOAT, *x.shape), 3, window)
    model = g.model(frames=frames, back=g.DFT(frames, length, 2, inverse=1, onesided=1))
    cut = np.lib.stride_tricks.sliding_window_view(x[..., 0], length, 1)[:, ::3] * window
    bins = np.fft.rfft(cut.astype(np.float64))
    expected = {
        "frames": np.stack([bins.real, bins.imag], -1, dtype=np.float32),
        "back": cut[..., None],
    }
    assert_close(answer := run(model, {"x": x}), expected, atol=1e-6 * length**0.5, rtol=1e-6)
    assert answer == run_plainly(model, {"x": x})


def test_a_norm_over_time_sees_a_small_spread_under_a_large_mean_in_any_batch(run):
    g, x = Graph(), gaussian(10, 3, 21, 5003) / 8 + np.float32(1000)
    rows = g.Conv(g.input("x", FLOAT, "n", 21, "t"), np.eye(21, dtype=np.float32)[..., None])
    scale, bias = gaussian(11, 2, 21)
    model = g.model(y=g.InstanceNormalization(rows, scale, bias))
    wide = x.astype(np.float64)
    normal = (wide - wide.mean(2, keepdims=True)) / np.sqrt(wide.var(2, keepdims=True) + 1e-5)
    answer = run(model, {"x": x})
    # The tolerance is loose because the mean is rounded to f32, by up to 3e-5, and the error is
    # then divided by a standard deviation of 1/8.
    assert_close(answer, {"y": np.float32(normal * scale[:, None] + bias[:, None])}, atol=1e-3)
    np.testing.assert_array_equal(
        run(model, {"x": x[1:2]}).arrays()["y"], answer.arrays()["y"][1:2]
    )


def test_a_negative_real_bin_has_the_angle_that_pytorch_gives_it(run):
    g = Graph()
    bins = g.STFT(g.input("x", FLOAT, 1, 4, 1), 1, "", 4)
    [[found]] = run(g.model(y=bins), {"x": np.float32([[[-2], [-1], [-2], [-1]]])}).arrays()["y"]
    np.testing.assert_allclose(found, [[-6, 0], [0, 0], [-2, 0]], atol=1e-10)
    assert (found[:, 1] > 0).tolist() == [True, False, True]


@pytest.mark.parametrize("read_again", [False, True])
def test_a_residual_is_written_over_only_if_nothing_else_reads_it(run, read_again):
    g, x = Graph(), gaussian(13, 1, 20, 3500)
    rows = first = g.Conv(g.input("x", FLOAT, *x.shape), gaussian(14, 20, 20, 1) / 4)
    for seed, taps in [(15, 11), (16, 3)]:
        weight, pads = gaussian(seed, 20, 20, taps) / 16, [taps // 2] * 2
        inner = g.instance_norm(g.Conv(g.instance_norm(rows), weight, pads=pads))
        rows = g.Add(g.Conv(inner, weight, pads=pads), rows)
    model = g.model(y=g.Sub(rows, first) if read_again else rows)
    assert_close(run(model, {"x": x}), evaluate(model, {"x": x}), atol=1e-4)


def test_overlapping_frames_are_added(run):
    g, frames, expected = (
        Graph(opset=18),
        gaussian(12, 2, 3, 16, 9),
        np.zeros((2, 3, 1, 48), np.float32),
    )
    y = g.Col2Im(g.input("x", FLOAT, 2, 48, 9), [1, 39], [1, 16], strides=[1, 4], pads=[0, 6, 0, 3])
    for i in range(9):
        expected[..., 0, 4 * i : 4 * i + 16] += frames[..., i]
    answer = run(g.model(y=y), {"x": frames.reshape(2, 48, 9)})
    assert_close(answer, {"y": expected[..., 6:-3]}, atol=1e-6)
