"""Chains to test, their seeded weights, and what they should give, in NumPy's f64."""

import math
from pathlib import Path

import numpy as np

from harness import gaussian

SHIPPED = Path(__file__).parents[2] / "docs" / "manifests"
C = 20
BLOCK = {
    "norm.weight": (C,),
    "norm.bias": (C,),
    "pwconv1.weight": (3 * C, C),
    "pwconv1.bias": (3 * C,),
    "pwconv2.weight": (C, 3 * C),
    "pwconv2.bias": (C,),
    "gamma": (C,),
}
# The prefix of each block's tensors, and its convolution's name, as in the models' own code.
VOCOS = [(f"backbone.convnext.{i}.", "dwconv") for i in range(8)]
QWEN = [(f"decoder.upsample.{i}.1.", "dwconv.conv") for i in range(2)]
SHAPES = {
    prefix + name: shape
    for prefix, conv in VOCOS + QWEN
    for name, shape in (BLOCK | {f"{conv}.weight": (C, 1, 7), f"{conv}.bias": (C,)}).items()
}
SHAPES |= {"up": (2 * C, C), "down": (C, 2 * C), "g": (C,), "b": (C,), "dw": (C, 1, 4)}
SHAPES |= {"twice": (2 * C, 1, 3), "image": (C, 1, 3, 3), "head.0": (9, C), "head.1": (9, C)}
SHAPES |= {f"grid.{i}.{k}": (C, C) for i in (1, 2) for k in range(3)}
SHAPES |= {"full": (C, C, 5), "gated": (2 * C, C, 3), "halves": (C, C // 2, 2)}
W = {
    name: gaussian(seed, *shape) / np.float32(math.prod(shape[1:]) ** 0.5)
    for seed, (name, shape) in enumerate(SHAPES.items())
}
W["pruned"] = (np.arange(8 * C).reshape(8, C) % 7 - 3).astype(np.int8)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rms_norm(x, epsilon=1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)


def layer_norm(x, epsilon=1e-5):
    return rms_norm(x - x.mean(-1, keepdims=True), epsilon)


def convolve(x, weight, pads, stride=1):
    x = np.pad(x.repeat(len(weight) // x.shape[-1], -1), [(0, 0), pads, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(x, weight.shape[-1], 1)
    return (windows * weight[:, 0]).sum(-1)[:, ::stride]


def convolve_fully(x, weight, pads, stride=1):
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), pads, (0, 0)]), weight.shape[-1], 1
    )
    return np.einsum("btck,nck->btn", windows[:, ::stride], weight)


def upsample(x, weight):
    """Applies a transposed convolution of four taps and stride 2, less one output at each end."""
    spread = np.zeros((len(x), 2 * x.shape[1] - 1, x.shape[2]))
    spread[:, ::2] = x
    return convolve(spread, weight[..., ::-1], (2, 2))


def convnext(x, blocks, pads):
    x = x.swapaxes(1, 2)
    for prefix, conv in blocks:
        w = {name.removeprefix(prefix): value for name, value in W.items()}
        h = convolve(x, w[f"{conv}.weight"], pads) + w[f"{conv}.bias"]
        h = layer_norm(h, 1e-6) * w["norm.weight"] + w["norm.bias"]
        h = gelu(h @ w["pwconv1.weight"].T + w["pwconv1.bias"])
        x = x + w["gamma"] * (h @ w["pwconv2.weight"].T + w["pwconv2.bias"])
    return x.swapaxes(1, 2)


def dense(weight, **more):
    return {"dense": {"weight": weight}, **more}


def depthwise(pads, weight="dw", **options):
    return {"depthwise": {"weight": weight, "pads": pads, **options}}


def conv(pads, weight="full", **options):
    return {"conv": {"weight": weight, "pads": pads, **options}}


def repeat(count, *steps, first=0):
    return {"repeat": {"count": count, "first": first, "steps": steps}}


def gated(x):
    first, second = np.split(rms_norm(x) * W["g"] @ W["up"].T, 2, -1)
    return first * sigmoid(first) * second + x


def grid(x):
    for name in [f"grid.{i}.{k}" for i in (1, 2) for k in range(3)]:
        x = np.tanh(x @ W[name].T)
    return x


def resampled(x):
    """Downsamples by two in two groups, upsamples by a transposed convolution, and adds x."""
    pairs = zip(np.split(x, 2, -1), np.split(W["halves"], 2), strict=True)
    down = np.concatenate([convolve_fully(part, w, (0, 0), 2) for part, w in pairs], -1)
    spread = np.zeros_like(x[:, 1:])
    spread[:, ::2] = down
    return convolve_fully(spread, W["full"].swapaxes(0, 1)[..., ::-1], (2, 3)) + x


def wavenet(x):
    first, second = np.split(convolve_fully(gelu(x), W["gated"], (1, 1)), 2, -1)
    late = convolve(x, W["dw"], (0, 3))
    return convolve_fully(np.tanh(first) * second, W["full"], (4, 0)) * W["g"] + late


UP = depthwise([1, 1], transposed=True, stride=[2])
AFFINE = {"weight": "g", "bias": "b"}
# Each case has a chain's steps, and a NumPy function that gives the expected y for an x of
# [B, L, C].
ROW_WISE = {
    "swiglu": (
        [
            {"rms_norm": {"weight": "g"}},
            dense("up"),
            {"gate": {"activation": "silu"}},
            {"residual": "x"},
        ],
        gated,
    ),
    "glu": (
        [{"gate": {"activation": "sigmoid", "swap": True}, "input": "x"}, {"reduce": "sum"}],
        lambda x: (x[..., :10] * sigmoid(x[..., 10:])).sum(-1, keepdims=True),
    ),
    "branches": (
        [
            dense("up", name="a"),
            {"dense": {"weight": "down", "activation": "relu"}, "name": "h"},
            dense("down", input="a"),
            {"gate": {"activation": "tanh", "by": "h"}},
        ],
        lambda x: (lambda h: np.tanh(h) * np.maximum(h, 0))(x @ W["up"].T @ W["down"].T),
    ),
    "norms": (
        [{"layer_norm": {}}, {"scale": AFFINE}, {"rms_norm": {"bias": "b", "epsilon": 0.5}}],
        lambda x: rms_norm(layer_norm(x) * W["g"] + W["b"], 0.5) + W["b"],
    ),
    "elementwise": (
        [
            {"elementwise": {"op": "square"}},
            {"elementwise": {"op": "subtract", "b": "x"}},
            {"elementwise": {"op": "min", "scalar": 1.5}},
            {"scale": {"bias": "b"}},
            {"reduce": "max"},
        ],
        lambda x: (np.minimum(x * x - x, 1.5) + W["b"]).max(-1, keepdims=True),
    ),
    "sparse": (
        [{"sparse": {"weight": "pruned", "weight_scale": 2, "x_scale": 0.25, "x_zero_point": 128}}],
        lambda x: np.rint(x * 4) / 2 @ W["pruned"].T,
    ),
    "nested": (
        [repeat(2, repeat(3, dense("grid.*.*"), {"activation": "tanh"}), first=1)],
        grid,
    ),
}
SIGNALS = {
    "multiplier": (
        [{"scale": AFFINE}, depthwise([1, 0], "twice")],
        lambda x: convolve(x * W["g"] + W["b"], W["twice"], (1, 0)),
    ),
    # The convolution looks ahead, so in a stream its result lags behind the other term. Here the
    # lagging term is the residual, not the step's input.
    "late_residual": (
        [depthwise([0, 3]) | {"name": "h"}, dense("grid.1.0", input="x"), {"residual": "h"}],
        lambda x: x @ W["grid.1.0"].T + convolve(x, W["dw"], (0, 3)),
    ),
    "resampled": (
        [
            conv([], "halves", stride=[2], groups=2),
            conv([2, 2], stride=[2], transposed=True, output_padding=1),
            {"residual": "x"},
        ],
        resampled,
    ),
    "wavenet": (
        [
            depthwise([0, 3]) | {"name": "late"},
            {"activation": "gelu", "input": "x"},
            conv([1, 1], "gated"),
            {"gate": {"activation": "tanh"}},
            conv([4, 0]),
            {"scale": {"weight": "g"}},
            {"residual": "late"},
        ],
        wavenet,
    ),
    "down_and_up": (
        [depthwise([1, 1], stride=[2]), UP, {"residual": "x"}],
        lambda x: upsample(convolve(x, W["dw"], (1, 1), 2), W["dw"]) + x,
    ),
}
PRODUCTS = {
    "attention": (
        [
            {"matmul": {"b": "x", "transpose_b": True}},
            {"activation": "sigmoid"},
            {"matmul": {"b": "x"}},
        ],
        lambda x: sigmoid(x @ x.swapaxes(1, 2)) @ x,
    ),
    "gram": (
        [{"matmul": {"b": "x", "transpose_a": True}}, dense("up")],
        lambda x: x.swapaxes(1, 2) @ x @ W["up"].T,
    ),
}
CASES = ROW_WISE | SIGNALS | PRODUCTS
