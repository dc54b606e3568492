"""Small models of every op, with calls to them and the expected answers.

The soak test, the stored requests in tests/compat and the container images' tests all use them.
"""

import json
import math

import ml_dtypes
import numpy as np

from chains import convolve, convolve_fully, gelu, layer_norm, rms_norm, sigmoid
from codecs_made import Mimi, Qwen
from draws import draw
from graphs import evaluate, sentence, small_voice
from harness import gaussian, head_scores
from predictors import CODES, VOCAB, Predictor
from samples import Case, Sample

DRAW = {"seed": 7, "temperature": 0.9, "top_k": 12, "top_p": 0.95}


class Maker:
    """Makes the samples' shapes, inputs and weights.

    `seed` changes the weights but not the inputs. The shapes grow roughly in proportion to `size`.
    """

    def __init__(self, seed, size):
        self.seed = seed
        # The sizes are odd, so that the kernels' loops have tails.
        self.rows, self.width, self.height = 2 * size + 1, 20 * size - 1, 12 * size + 1
        self.x = gaussian(1, self.rows, self.width)

    def weight(self, number, *shape):
        return gaussian([self.seed, number], *shape) / np.float32(math.sqrt(shape[-1]))


def heads(make):
    vocab, x = 3 * make.height, make.x
    weight, bias = make.weight(1, 3, vocab, make.width), make.weight(2, 3, vocab)
    table = make.weight(3, 3, vocab, 5)
    scores = head_scores(weight, x) + bias

    def picked(scores, index):
        score = np.take_along_axis(scores, index.reshape(*scores.shape[:2], -1), -1)
        return {"index": index, "score": score.reshape(index.shape)}

    chosen, banned = np.array([2, 0], np.int32), np.arange(0, vocab, 4, dtype=np.int32)
    each = np.stack([x, x[::-1]], 1)
    allowed = head_scores(weight[chosen], each) + bias[chosen]
    allowed[..., banned] = -np.inf

    counter, history = np.arange(make.rows) + 40, np.arange(0, vocab, 3)
    penalised = scores.copy()
    penalised[..., history] *= np.where(scores[..., history] > 0, 1 / 1.25, 1.25)
    drawn, best = draw(penalised, counter, **DRAW), scores.argmax(-1)
    forced = np.where(np.eye(make.rows, 3), 1, -1)
    rows = table[np.arange(3), np.where(forced < 0, best, forced)]
    cases = {
        "best": Case({"x": x}, {}, picked(scores, best)),
        "top-k": Case(
            {"x": each, "heads": chosen, "banned": banned},
            {"top_k": 3},
            picked(allowed, np.argsort(-allowed)[..., :3]),
        ),
        "draw": Case(
            {"x": x, "counter": counter, "history": history},
            DRAW | {"repetition_penalty": 1.25, "embed": "sum"},
            picked(penalised, drawn) | {"embedding": table[np.arange(3), drawn].sum(1)},
        ),
        "logits": Case(
            {"x": x, "forced": forced},
            {"logits": True, "embed": "rows"},
            picked(scores, best) | {"logits": scores, "embedding": rows},
        ),
    }
    tensors = {"weight": weight, "bias": bias, "embedding": table}
    yield Sample("heads", "heads", cases, {name: name for name in tensors}, tensors)


def through_int8(rows):
    step = np.abs(rows).max(-1, keepdims=True) / np.float64(127)
    return np.rint(rows / step) * step


def through_int8_but_for_outliers(rows):
    sizes = np.sort(np.abs(rows))[:, [-math.ceil(rows.shape[-1] / 32) - 2]]
    fraction, exponent = np.frexp(sizes)
    outlying = np.abs(rows) >= 1.5 * np.ldexp(np.floor(16 * fraction) / 16, exponent)
    return np.where(outlying, rows, through_int8(rows * ~outlying))


def dense(make):
    tensors = {"weight": make.weight(4, make.height, make.width)}
    tensors |= {"bias": make.weight(5, make.height), "scale": make.weight(6, make.height)}
    residual, halves = gaussian(2, make.rows, make.height) / 8, make.x.astype(np.float16)
    types = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
    for precision in [*types, "int8"]:
        x, weight = make.x.astype(np.float64), tensors["weight"]
        if precision == "int8":
            x, weight = through_int8_but_for_outliers(x), through_int8(weight)
        else:
            weight = weight.astype(types[precision]).astype(np.float64)
        y = gelu(x @ weight.T + tensors["bias"]) * tensors["scale"]
        # A value that is nearly halfway between two integers may be rounded to either.
        tolerance = 2e-3 if precision == "int8" else Case.tolerance
        inputs = {"x": make.x, "residual": residual}
        cases = {"residual": Case(inputs, {}, {"y": y + residual}, tolerance)}
        if precision == "f16":
            cases["f16-in"] = Case({"x": halves}, {"output_dtype": "f32"}, {"y": y}, 2e-3)
            cases["f16-out"] = Case({"x": make.x}, {"output_dtype": "f16"}, {"y": y}, 2e-3)
        options = {name: name for name in tensors} | {"activation": "gelu", "precision": precision}
        yield Sample(f"dense-{precision}", "dense", cases, options, tensors)


def whole_and_chunks(x, y, axis):
    """Returns cases that send x whole and in three chunks.

    The model must be causal, so that each step of input gives one step of output.
    """
    xs, ys = (np.split(each, [2, 5], axis) for each in (x, y))
    return {
        "whole": Case({"x": x}, {}, {"y": y}),
        "first": Case({"x": xs[0]}, {"stream": True}, {"y": ys[0]}),
        "middle": Case({"x": xs[1]}, {}, {"y": ys[1]}, continues=True),
        "last": Case({"x": xs[2]}, {"final": True}, {"y": ys[2]}, continues=True),
    }


def depthwise(make):
    x = gaussian(3, 1, make.height, make.rows + 6)
    tensors = {"weight": make.weight(7, make.height, 1, 7), "bias": make.weight(8, make.height)}
    y = convolve(x.swapaxes(1, 2).astype(np.float64), tensors["weight"], (6, 0)) + tensors["bias"]
    cases = whole_and_chunks(x, (y * sigmoid(y)).swapaxes(1, 2), 2)
    options = {"weight": "weight", "bias": "bias", "pads": [6, 0], "activation": "silu"}
    yield Sample("depthwise", "depthwise", cases, options, tensors)


def sparse(make):
    random, shape = np.random.default_rng([make.seed, 9]), (make.height, make.width)
    kept = (random.random(shape) < 0.3).repeat(4, 1)[:, : make.width]
    kept[:, 0] = True
    weight = random.integers(-128, 128, shape, np.int8) * kept
    x = np.random.default_rng(4).integers(0, 256, make.x.shape, np.uint8)
    raw = x.astype(np.int64) @ weight.T
    sums = np.arange(raw.size, dtype=np.int32).reshape(raw.shape)
    cases = {
        "raw": Case({"x": x}, {}, {"y": raw}),
        "sums": Case({"x": x, "sums": sums}, {}, {"y": raw + sums}),
    }
    yield Sample("sparse", "sparse", cases, {"weight": "weight"}, {"weight": weight})

    tensors = {"weight": make.weight(10, *shape) * kept, "bias": make.weight(11, make.height)}
    x = np.rint(make.x * 16) / 16
    y = x @ through_int8(tensors["weight"]).T + tensors["bias"]
    cases = {"floats": Case({"x": make.x}, {"x_zero_point": 128}, {"y": y}, 2e-3)}
    options = {"weight": "weight", "bias": "bias", "x_scale": 1 / 16}
    yield Sample("sparse-floats", "sparse", cases, options, tensors)


def chain(make):
    channels = make.height
    x, filters = gaussian(5, 1, make.rows + 6, channels), make.weight(12, channels, 1, 4)
    up = make.weight(13, 2 * channels, channels)
    steps = [
        {"depthwise": {"weight": "filters", "pads": [3, 0]}},
        {"layer_norm": {}},
        {"dense": {"weight": "up"}},
        {"gate": {"activation": "sigmoid"}},
        {"residual": "x"},
        {"rms_norm": {}},
    ]
    gate, by = np.split(layer_norm(convolve(x.astype(np.float64), filters, (3, 0))) @ up.T, 2, -1)
    cases = whole_and_chunks(x, rms_norm(sigmoid(gate) * by + x), 1)
    yield Sample("chain", "chain", cases, {"steps": steps}, {"filters": filters, "up": up})


class CoarsePredictor(Predictor):
    """A predictor with few distinct weights, so that its file compresses well enough to store."""

    def add(self, name, *shape):
        values = np.rint(super().add(name, *shape) * 4) / 4
        self.tensors[name] = values.astype(np.float16) + 0
        return values


def predictor(make):
    model = CoarsePredictor("qwen", seed=make.seed)
    x = gaussian(6, make.rows, model.input_width)
    first, counter = np.arange(make.rows, dtype=np.int32) % VOCAB, np.arange(make.rows) + 9
    forced = np.arange(CODES - 1)[None] + 3

    # Each pick depends on those before it. So the reference is fed the server's codes, and must
    # then draw the same codes.
    def drawn(found):
        logits, embedding = model.frame(x, first, found["codes"])
        return {"codes": draw(logits, counter, **DRAW, first_head=2**16), "embedding": embedding}

    logits, embedding = model.frame(x[:1], first[:1], forced)
    cases = {
        "draw": Case({"x": x, "first_code": first, "counter": counter}, DRAW, drawn),
        "forced": Case(
            {"x": x[:1], "first_code": first[:1], "forced": forced},
            {"temperature": 0.0, "logits": True},
            {"codes": logits.argmax(-1), "embedding": embedding, "logits": logits},
        ),
    }
    options = {"config": json.dumps(model.config), "generation_config": "{}"}
    yield Sample("predictor", "predictor", cases, options, model.tensors, "npz")


def conv_chain(make):
    """Yields a chain with a layer for each fast convolution algorithm.

    Their tiles decide which rows a stream's state holds.
    """
    x, taps = gaussian(9, 1, 60 + make.rows, 8), {"winograd": 3, "fft16": 7, "fft32": 11}
    tensors = {name: make.weight(20 + k, 8, 8, k) / 3 for name, k in taps.items()}
    steps = [{"conv": {"weight": name, "pads": [k - 1, 0]}} for name, k in taps.items()]
    y = x.astype(np.float64)
    for name, k in taps.items():
        y = convolve_fully(y, tensors[name], (k - 1, 0))
    # A layer gives only whole tiles. The three layers' tiles have 6, 12 and 24 rows, so after 57
    # rows of input they have given 54, 48 and 48.
    cases = {
        "whole": Case({"x": x}, {}, {"y": y + x}),
        "first": Case({"x": x[:, :57]}, {"stream": True}, {"y": (y + x)[:, :48]}),
        "last": Case({"x": x[:, 57:]}, {"final": True}, {"y": (y + x)[:, 48:]}, continues=True),
    }
    yield Sample("conv-chain", "chain", cases, {"steps": [*steps, {"residual": "x"}]}, tensors)


def graph(make):
    model, inputs = small_voice(make.seed, width=8), sentence(make.rows, 2)
    expected = evaluate(model, inputs)
    noisy = sentence(make.rows, 2, noise=1e-3)
    cases = {"plain": Case(inputs, {"seed": 1}, expected)}
    cases["noisy"] = Case(noisy, {"seed": 7}, expected, tolerance=0.05)
    yield Sample("graph", "graph", cases, {}, model.SerializeToString(), "onnx")


def codec(make):
    for name, family in {"mimi": Mimi, "qwen-codec": Qwen}.items():
        model = family(make.seed, coarse=True)
        codes = model.codes(make.rows + 6)
        cases = {"whole": Case({"codes": codes}, {}, {"y": model.decode(codes)}, tolerance=1e-4)}
        options = {"config": json.dumps(model.config)}
        yield Sample(name, "codec", cases, options, model.tensors, "npz")


def built_in(make):
    a, b = make.x, gaussian(7, *make.x.shape)
    wide, long = a.astype(np.float64), gaussian(8, 1, a.size)
    errors = ((a > 0.25) != (b > 0.25)).sum(-1)
    ops = {
        "elementwise": {
            "multiply": Case({"a": a, "b": b}, {"op": "multiply"}, {"y": a * b}, 0),
            "scalar": Case({"a": wide[0]}, {"op": "add", "scalar": 0.1}, {"y": wide[0] + 0.1}, 0),
        },
        "reduce": {
            "squares": Case({"a": long}, {"op": "sum_squares"}, {"y": (long * long).sum(-1)}),
            "argmax": Case({"a": a}, {"op": "argmax", "whole": True}, {"y": a.argmax()}),
            "errors": Case(
                {"a": a, "b": b}, {"op": "error_count", "threshold": 0.25}, {"y": errors}
            ),
        },
        "matmul": {"by-rows": Case({"a": a, "b": b}, {"transpose_b": True}, {"y": wide @ b.T})},
    }
    for op, cases in ops.items():
        yield Sample(f"lanewise.{op}", op, cases)


def every_op(seed=0, size=1):
    make = Maker(seed, size)
    ops = [heads, dense, depthwise, sparse, chain, conv_chain, predictor, graph, codec, built_in]
    return [sample for op in ops for sample in op(make)]
