"""Small ONNX models for tests."""

import numpy as np
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from harness import gaussian

FLOAT, INT64 = np.dtype(np.float32), np.dtype(np.int64)
LAST = 2**63 - 1


class Graph:
    """Builds an ONNX model.

    `graph.Add(x, 1.0)` adds a node and returns the name of its result. A string operand names a
    value, and any other operand becomes a constant.
    """

    def __init__(self, opset=17):
        self.opset, self.nodes, self.constants, self.inputs = opset, [], [], []

    def input(self, name, dtype, *shape):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def constant(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, op):
        def add(*operands, outputs=1, **attributes):
            names = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
            operands = [self.constant(each) for each in operands]
            self.nodes.append(helper.make_node(op, operands, names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def model(self, **outputs):
        nodes = [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        infos = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes + nodes, "test", self.inputs, infos, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def layer_norm(self, x):
        """A layer norm over the last axis, as exporters write it out."""
        centred = self.Sub(x, self.ReduceMean(x, axes=[-1]))
        variance = self.ReduceMean(self.Pow(centred, 2.0), axes=[-1])
        return self.Div(centred, self.Sqrt(self.Add(variance, 1e-3)))

    def instance_norm(self, x):
        """An instance norm over time, written out as simple operators."""
        centred = self.Sub(x, self.ReduceMean(x, axes=[2]))
        variance = self.ReduceMean(self.Mul(centred, centred), axes=[2])
        return self.Div(centred, self.Sqrt(self.Add(variance, 1e-3)))

    def snake(self, x, alpha):
        return self.Add(x, self.Mul(1 / alpha, self.Pow(self.Sin(self.Mul(alpha, x)), 2.0)))

    def gelu(self, x):
        return self.Mul(self.Mul(x, self.Add(self.Erf(self.Div(x, 2**0.5)), 1.0)), 0.5)


def evaluate(model, inputs):
    """Computes the outputs with ONNX's own reference code."""
    names = [output.name for output in model.graph.output]
    return dict(zip(names, ReferenceEvaluator(model).run(None, inputs), strict=True))


def small_voice(seed=0, width=20, noise=True):
    """Returns a tiny model with the structure of a Piper voice.

    It has phoneme ids, a length mask, a speaker, a length that depends on the data, and a vocoder.
    """
    g, numbers = Graph(), iter(range(100))

    def weight(*shape):
        return gaussian([seed, next(numbers)], *shape) / np.float32(np.prod(shape[1:]) ** 0.5)

    ids = g.input("input", INT64, "batch_size", "phonemes")
    lengths = g.input("input_lengths", INT64, "batch_size")
    scales, speaker = g.input("scales", FLOAT, 2), g.input("sid", INT64, "batch_size")
    x = g.Transpose(g.Gather(weight(30, width), ids), perm=[0, 2, 1])
    places = g.Range(0, g.Gather(g.Shape(x), 2), 1)
    inside = g.Less(g.Unsqueeze(places, [0]), g.Unsqueeze(lengths, [1]))
    mask = g.Cast(g.Unsqueeze(inside, [1]), to=1)
    x = g.Conv(g.Pad(g.Mul(x, mask), [0, 0, 1, 0, 0, 1]), weight(width, width, 3))
    x = g.Transpose(g.layer_norm(g.Transpose(x, perm=[0, 2, 1])), perm=[0, 2, 1])
    # Each id lasts `length_scale` frames.
    scale = g.Gather(scales, 1)
    frames = g.Range(0.0, g.Mul(g.Cast(g.Gather(g.Shape(x), 2), to=1), scale), 1.0)
    x = g.Gather(g.Mul(g.gelu(x), mask), g.Cast(g.Div(frames, scale), to=7), axis=2)
    if noise:
        x = g.Add(x, g.Mul(g.RandomNormalLike(x), g.Gather(scales, 0)))
    voice = g.Conv(g.Unsqueeze(g.Gather(weight(3, 8), speaker), [2]), weight(2 * width, 8, 1))
    both = g.Add(g.Conv(x, weight(2 * width, width, 5), pads=[2, 2]), voice)
    first, second = g.Split(both, axis=1, outputs=2)
    x = g.LeakyRelu(g.Mul(g.Tanh(first), g.Sigmoid(second)), alpha=0.1)
    x = g.ConvTranspose(x, weight(width, 16, 8), weight(16), strides=[4], pads=[2, 2])
    blocks = [
        g.Add(g.Conv(g.LeakyRelu(x), weight(16, 16, k), dilations=[2], pads=[k - 1, k - 1]), x)
        for k in (3, 7, 11)
    ]
    x = g.Div(g.Add(g.Add(blocks[0], blocks[1]), blocks[2]), 3.0)
    return g.model(output=g.Tanh(g.Conv(g.LeakyRelu(x), weight(1, 16, 7), pads=[3, 3])))


def sentence(*lengths, noise=0.0, length_scale=2.0):
    """Inputs for `small_voice`, with an item for each length."""
    ids = np.arange(len(lengths) * max(lengths)).reshape(len(lengths), -1) * 7 % 30
    return {
        "input": ids,
        "input_lengths": np.array(lengths),
        "scales": np.array([noise, length_scale], np.float32),
        "sid": np.arange(len(lengths)) % 3,
    }


def styled_voice(width=24):
    """Returns a tiny model with the structure of a Kokoro voice.

    It has a speed input, an LSTM, and branches of Snake activations and of norms that a style
    vector scales.
    """
    g, numbers = Graph(), iter(range(100))

    def weight(*shape):
        return gaussian(next(numbers), *shape) / np.float32(np.prod(shape[1:]) ** 0.5)

    ids, style = g.input("ids", INT64, 1, "length"), g.input("style", FLOAT, 1, 8)
    places = g.Slice(weight(16, width), [0], g.Shape(ids, start=1), [0])
    x = g.Transpose(g.Add(g.Gather(weight(30, width), ids), places), perm=[1, 0, 2])
    gates = [weight(2, 2 * width, size) * 4 for size in (width, width // 2)]
    x = g.LSTM(x, *gates, weight(2, 4 * width), direction="bidirectional", hidden_size=width // 2)
    x = g.Transpose(g.Reshape(x, [0, 1, -1]), perm=[1, 2, 0])
    frames = g.Clip(g.Round(g.Div(np.float32([20]), g.input("speed", FLOAT, 1))), 1.0)
    x = g.Resize(x, "", g.Concat(np.float32([1, 1]), frames, axis=0), mode="linear")

    def layer(x, taps):
        both = g.Unsqueeze(g.Gemm(style, weight(2 * width, 8), weight(2 * width), transB=1), [2])
        scale, bias = g.Split(both, axis=1, outputs=2)
        x = g.Add(g.Mul(g.Add(scale, 1.0), g.instance_norm(x)), bias)
        x = g.snake(x, 1 + np.abs(weight(1, width, 1)))
        return g.Conv(x, weight(width, width, taps), dilations=[3], pads=[taps // 2 * 3] * 2)

    x = g.Pad(g.Conv(x, weight(width, width, 1)), [0, 0, 1, 0, 0, 0], mode="reflect")
    first, second = (g.Add(layer(layer(x, taps), taps), x) for taps in (3, 11))
    return g.model(y=g.Conv(g.LeakyRelu(g.Add(first, second)), weight(1, width, 7)))


def styled_sentence(length=5, speed=1.0):
    return {
        "ids": np.arange(length)[None] * 7 % 30,
        "style": gaussian(100, 1, 8),
        "speed": np.float32([speed]),
    }


def tangle(seed, batch, length, width=10):
    """Returns a model of randomly wired operators, and inputs for it.

    All its signals have one shape, so any operator can follow any other. That tests the regions of
    fused operators beside every kind of neighbour.
    """
    random, g = np.random.default_rng(seed), Graph()
    shapes = {"x": (batch, width, length), "mask": (batch, 1, length), "item": (batch, width, 1)}
    feed = {name: gaussian([seed, i], *shape) for i, (name, shape) in enumerate(shapes.items())}
    feed["mask"] = (feed["mask"] > -((seed % 3) ** 4)).astype(np.float32)
    x, mask, item = (g.input(name, FLOAT, *shape) for name, shape in shapes.items())

    def pick(choices):
        return choices[random.integers(len(choices))]

    def weight(*shape):
        return random.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)

    def conv(v, outputs=width, group=1):
        taps, dilation = pick([1, 2, 3, 5, 7]), pick([1, 1, 3])
        start = int(random.integers((taps - 1) * dilation + 1))
        shape, pads = (outputs, width // group, taps), [start, (taps - 1) * dilation - start]
        return g.Conv(v, weight(*shape), pads=pads, dilations=[dilation], group=group)

    def swapped(v):
        return g.Transpose(v, perm=[0, 2, 1])

    def gate(v):
        halves = g.Split(conv(v, 2 * width), axis=1, outputs=2)
        return g.Mul(g.Tanh(halves[seed % 2]), g.Sigmoid(halves[1 - seed % 2]))

    def up_and_down(v):
        up = g.ConvTranspose(v, weight(width, 6, 4), strides=[2], pads=[1, 1])
        return g.Conv(g.LeakyRelu(up), weight(width, 6, 2), strides=[2])

    def binary(v):
        zeros = g.ConstantOfShape(g.Shape(v))
        operands = [pick(values), pick(values), mask, item, conv(item), 0.5, weight(width, 1)]
        pair = [v, pick([*operands, zeros, g.Exp(zeros), weight(length), conv(v, 1)])]
        return pick([g.Add, g.Add, g.Sub, g.Mul])(*pair[:: pick([1, -1])])

    steps = [conv, conv, binary, binary, binary, gate, up_and_down, g.gelu, g.Relu, g.Tanh]
    steps += [
        lambda v: conv(v, group=pick([2, width])),
        lambda v: g.LeakyRelu(v, alpha=pick([0.1, 1.5, -0.2])),
        lambda v: g.Div(v, 3.0),
        lambda v: g.Div(v, g.Add(g.Sigmoid(pick(values)), 0.5)),
        lambda v: swapped(g.Add(g.Mul(g.layer_norm(swapped(v)), weight(width)), weight(width))),
        lambda v: g.Slice(v, [-1], [-LAST], [pick([1, 2])], [-1]),
        lambda v: g.Concat(
            g.Slice(v, [0], [3], [1]), g.Slice(pick(values), [3], [LAST], [1]), axis=1
        ),
        lambda v: g.Softmax(v, axis=pick([1, 2])),
    ]
    if seed % 4 > 1:
        steps += [
            lambda v: g.Add(g.Mul(g.instance_norm(v), pick([item, mask, v])), pick([item, v])),
            lambda v: conv(
                g.Elu(g.InstanceNormalization(v, weight(width), weight(width), epsilon=0.1))
            ),
            lambda v: g.snake(v, 1 + np.abs(weight(width, 1))),
            lambda v: g.Slice(
                g.Pad(v, [0, 0, 2, 0, 0, 1], mode=pick(["edge", "reflect"][:length])),
                [1],
                [-2],
                [2],
            ),
            lambda v: swapped(g.MatMul(swapped(v), weight(width, width))),
            lambda v: g.Squeeze(g.Add(g.Cos(g.Unsqueeze(v, [2])), weight(width, 1, 1)), [2]),
            lambda v: g.Clip(v, -0.5, 1.0),
        ] * 2
    values = [conv(x)]
    for _ in range(14):
        values.append(pick(steps)(values[-1] if random.random() < 0.8 else pick(values)))
    return g.model(y=values[-1], other=swapped(pick(values))), feed
