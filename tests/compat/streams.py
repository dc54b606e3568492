"""Chunked calls to store, so that a state from an older server keeps its meaning in a newer one.

Each model keeps rows in its state for a different reason: a stride's phase, look-ahead, or a branch
that lags behind another.
"""

import numpy as np

from harness import gaussian
from routes import RUN, Answer, Call, ask
from samples import Sample

C = 6
SHAPES = {"dw": (C, 1, 4), "long": (C, 1, 7), "twice": (2 * C, 1, 3), "fc": (C, C), "g": (C,)}
SHAPES |= {"up": (2 * C, C), "head.0": (9, C), "head.1": (9, C)}
TENSORS = {name: gaussian(seed, *shape) / 2 for seed, (name, shape) in enumerate(SHAPES.items())}
X = gaussian(50, 2, 14, C)
CUTS = [1, 8, 8]

FC = {"dense": {"weight": "fc"}}
STRIDED = {"weight": "dw", "pads": [1, 1], "stride": [2]}
AHEAD = {"depthwise": {"weight": "dw", "pads": [0, 3]}}
CONVNEXT = [
    {"depthwise": {"weight": "long", "pads": [3, 3], "bias": "g"}},
    {"layer_norm": {"weight": "g"}},
    FC,
    {"activation": "gelu"},
    FC,
    {"scale": {"weight": "g"}},
    {"residual": "x", "name": "x"},
]
FILTERS = {
    "strided": STRIDED,
    "transposed": STRIDED | {"transposed": True, "output_padding": 1},
    "dilated": {"weight": "dw", "pads": [2, 4], "dilation": [2], "bias": "g"},
    "multiplier": {"weight": "twice", "pads": [1, 1], "multiplier": 2},
}
CHAINS = {
    "convnext": {"steps": [{"repeat": {"count": 2, "steps": CONVNEXT}}]},
    "late-residual": {"steps": [AHEAD | {"name": "h"}, FC | {"input": "x"}, {"residual": "h"}]},
    "down-and-up": {
        "steps": [
            {"depthwise": STRIDED},
            {"depthwise": STRIDED | {"transposed": True}},
            {"residual": "x"},
        ]
    },
    "early-output": {
        "outputs": ["early", "both"],
        "steps": [
            {"activation": "tanh", "name": "early"},
            AHEAD | {"name": "late"},
            {"dense": {"weight": "up"}, "input": "early"},
            {"gate": {"activation": "silu"}, "name": "both"},
            {"gate": {"by": "late"}},
            {"elementwise": {"op": "max", "b": "x"}},
        ],
    },
    "many-steps": {
        "steps": [AHEAD, {"repeat": {"count": 20, "steps": [{"rms_norm": {}}, {"residual": "x"}]}}]
    },
    "heads": {"steps": [AHEAD, {"residual": "x"}, {"heads": {"weight": "head.*"}}]},
}


def stream_samples():
    options = [
        ("depthwise", name, each | {"channels_last": True}) for name, each in FILTERS.items()
    ]
    options += [("chain", name, each) for name, each in CHAINS.items()]
    return [Sample(f"{op}-{name}", op, {}, each, TENSORS) for op, name, each in options]


def chunk_requests(channel, sample):
    """Yields each chunk's name, RPC path and request, and checks the joined answers at the end."""
    call = Call(sample.op, sample.name, {"x": X}, {})
    whole, parts, state = ask(channel, call), [], {}
    assert isinstance(whole, Answer), f"{sample.name}: {whole}"
    for number, x in enumerate(np.split(X, CUTS, 1)):
        flags = {"stream": True, "final": number == len(CUTS)}
        chunk = call.but(inputs={"x": x} | state, parameters=flags)
        parts.append(ask(channel, chunk).arrays())
        state = {"state": parts[-1].get("state")}
        yield f"{sample.name} chunk {number}", RUN.path(chunk), RUN.request(chunk)
    for name, expected in whole.arrays().items():
        np.testing.assert_array_equal(np.concatenate([part[name] for part in parts], 1), expected)
