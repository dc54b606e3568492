"""One frame of Mimi's decoder as an ONNX graph, with its state as inputs and outputs.

It is written to suit the runtimes. Nothing is computed twice, and the KV cache is a ring that the
caller keeps, so that no call copies it. Convolutions can be written as matrix products, whose
weights the runtimes pack ahead of time: with the few rows of a frame, that may be faster.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch.nn import functional

from codec_files import Mimi, cached, export
from native import Tensor
from voice_peers import FullRunner

ROWS = 2  # The number of rows that the transformer runs for one frame.
# A decoder takes the codes [B, Q, 1] of each frame in turn, and returns that frame's audio.
Decoder = Callable[[Tensor], Tensor]


class _Step:
    """Decodes one frame.

    Each layer reads its old state from `before`, or zeros if that is empty, and appends its new
    state to `after`.
    """

    def __init__(self, model: Any, as_products: bool, before: list[Any]) -> None:
        self.model, self.as_products = model, as_products
        self.before = iter(before)
        self.after: list[Any] = []
        self.cached: list[Any] = []  # The new keys and values of each layer.

    def state(self, *shape: int) -> Any:
        return next(self.before, torch.zeros(1, *shape))

    def conv(self, conv: Any, x: Any) -> Any:
        """Convolves x, which is [B, rows, channels] if `as_products`, or [B, channels, rows]."""
        taps, time = conv.kernel_size[0], 1 if self.as_products else 2
        if taps > 1:
            shape = (taps - 1, conv.in_channels)
            x = torch.cat([self.state(*shape[:: 1 if self.as_products else -1]), x], time)
            self.after.append(x[:, 1 - taps :] if self.as_products else x[:, :, 1 - taps :])
        if not self.as_products:
            return conv(x)
        rows = int(x.shape[1]) - taps + 1
        x = torch.cat([x[:, tap : tap + rows] for tap in range(taps)], 2) if taps > 1 else x
        return functional.linear(x, conv.weight.transpose(1, 2).flatten(1), conv.bias)

    def transposed(self, conv: Any, x: Any) -> Any:
        """Applies a transposed convolution.

        Each input row gives two strides of output. The second overlaps the next row's first, so the
        last row's second stride is kept as state.
        """
        stride, channels = conv.stride[0], conv.out_channels
        if not self.as_products:
            y = functional.conv_transpose1d(x, conv.weight, conv.bias, stride)
            self.after.append(y[:, :, -stride:] - conv.bias[:, None])
            first = y[:, :, :stride] + self.state(channels, stride)
            return torch.cat([first, y[:, :, stride:-stride]], 2)
        now, later = (x @ half.transpose(1, 2).flatten(1) for half in conv.weight.chunk(2, 2))
        y = now + torch.cat([self.state(1, stride * channels), later[:, :-1]], 1)
        self.after.append(later[:, -1:])
        return y.reshape(-1, int(x.shape[1]) * stride, channels) + conv.bias

    def vocoder_layer(self, layer: Any, x: Any) -> Any:
        if hasattr(layer, "block"):
            y = x
            for each in layer.block:
                y = self.vocoder_layer(each, y)
            return x + y
        if not hasattr(layer, "conv"):
            return layer(x)
        return (self.transposed if layer.conv.transposed else self.conv)(layer.conv, x)

    def attention(self, layer: Any, x: Any, cache: Any, cos: Any, sin: Any, mask: Any) -> Any:
        q, k, v = (
            project(x).reshape(-1, ROWS, layer.num_heads, layer.head_dim).transpose(1, 2)
            for project in (layer.q_proj, layer.k_proj, layer.v_proj)
        )
        half = layer.head_dim // 2
        q, k = (t * cos + torch.cat([-t[..., half:], t[..., :half]], 3) * sin for t in (q, k))
        keys, values = next(cache), next(cache)
        self.cached += [k, v]
        scores = torch.cat([q @ keys.transpose(2, 3), q @ k.transpose(2, 3)], 3)
        shares = torch.softmax(scores * layer.scaling + mask, 3)
        y = shares[..., :-ROWS] @ values + shares[..., -ROWS:] @ v
        return layer.o_proj(y.transpose(1, 2).reshape(-1, ROWS, layer.hidden_size))

    def run(self, codes: Any, cos: Any, sin: Any, mask: Any, caches: list[Any]) -> Any:
        model, cache = self.model, iter(caches)
        x = model.quantizer.decode(codes).transpose(1, 2) * model.upsample.conv.weight[:, 0].T
        self.after.append(x[:, ROWS:])
        x = x[:, :ROWS] + self.state(ROWS, model.config.hidden_size)
        for layer in model.decoder_transformer.layers:
            y = self.attention(layer.self_attn, layer.input_layernorm(x), cache, cos, sin, mask)
            x = x + layer.self_attn_layer_scale(y)
            x = x + layer.mlp_layer_scale(layer.mlp(layer.post_attention_layernorm(x)))
        x = x if self.as_products else x.transpose(1, 2)
        for layer in model.decoder.layers:
            x = self.vocoder_layer(layer, x)
        return x.transpose(1, 2) if self.as_products else x


def step_export(mimi: Mimi, as_products: bool) -> Path:
    """Exports the graph, whose outputs are the audio, each KV cache's new rows, and each state."""
    config = mimi.model.config
    count = 2 * config.num_hidden_layers

    def forward(codes: Any, cos: Any, sin: Any, mask: Any, *kept: Any) -> tuple[Any, ...]:
        step = _Step(mimi.model, as_products, list(kept[count:]))
        return step.run(codes, cos, sin, mask, list(kept[:count])), *step.cached, *step.after

    def write(path: Path) -> None:
        shared = {name: (ROWS, config.head_dim) for name in ("cos", "sin")}
        shared["mask"] = (ROWS, mimi.window + ROWS)
        cache = (1, config.num_attention_heads, mimi.window, config.head_dim)
        shapes = shared | {f"cache{n}": cache for n in range(count)}
        inputs: dict[str, Tensor] = {"codes": mimi.random_codes(1)}
        inputs |= {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        states = forward(*map(torch.from_numpy, inputs.values()))[1 + count :]
        inputs |= {f"state{n}": np.zeros(x.shape, np.float32) for n, x in enumerate(states)}
        export(path, mimi.model, forward, inputs, [name for name in inputs if name not in shared])
        # Save the list of inputs separately, so that a decoder can read it without the weights.
        graph = onnx.GraphProto(input=onnx.load(path).graph.input)
        cached(f"{name}.inputs", lambda small: small.write_bytes(graph.SerializeToString()))

    name = f"mimi-step-{'products' if as_products else 'convolutions'}"
    return cached(f"{name}.onnx", write)


def step_decoder(mimi: Mimi, path: Path, run: FullRunner, batch: int) -> Decoder:
    """Returns a decoder for `batch` new sequences. `run` is a runtime that has opened `path`."""
    config, window = mimi.model.config, mimi.window
    feed: dict[str, Tensor] = {}
    for each in onnx.GraphProto.FromString(path.with_suffix(".inputs").read_bytes()).input:
        shape = [axis.dim_value or batch for axis in each.type.tensor_type.shape.dim]
        feed[each.name] = np.zeros(shape, np.float32)
    kept = [(x, name.startswith("cache")) for name, x in feed.items()][4:]
    speeds = config.rope_theta ** -np.tile(np.arange(0, 1, 2 / config.head_dim), 2)
    rows = np.arange(ROWS)
    row_in_slot = np.full(window, -window)

    def decode(codes: Tensor) -> Tensor:
        age = rows[:, None] - np.concatenate([row_in_slot, rows])
        feed["mask"][:] = np.where((age >= 0) & (age < window), 0, -np.inf)
        feed["cos"][:], feed["sin"][:] = (f(rows[:, None] * speeds) for f in (np.cos, np.sin))
        feed["codes"] = np.ascontiguousarray(codes)
        y, *updates = run(feed)
        slots = slice(rows[0] % window, rows[0] % window + ROWS)
        for (x, is_cache), update in zip(kept, updates, strict=True):
            (x[:, :, slots] if is_cache else x)[:] = update
        row_in_slot[slots] = rows
        rows[:] += ROWS
        return y

    return decode
