"""Tiny seeded checkpoints of Mimi and of Qwen3-TTS's codec, and their decoders in NumPy's f64."""

import json
import math
import zlib

import numpy as np
from safetensors.numpy import save_file

from chains import gelu, layer_norm, rms_norm, sigmoid

CODEBOOKS, CODEBOOK_SIZE, WINDOW = 4, 16, 7
SHARED = {
    "num_quantizers": CODEBOOKS,
    "codebook_size": CODEBOOK_SIZE,
    "hidden_size": 12,
    "intermediate_size": 18,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "head_dim": 6,
    "sliding_window": WINDOW,
    "rope_theta": 50,
}


class Codec:
    """A NumPy decoder that makes up each random weight when it first needs it.

    Signals are [B, rows, channels].

    With `coarse`, weights take few values, so that their file compresses well enough to be stored.
    """

    def __init__(self, seed=0, coarse=False):
        self.seed, self.coarse, self.tensors = seed, coarse, {}
        self.frame_samples = self.decode(self.codes(1)).shape[-1]

    def codes(self, frames, batch=1, codebooks=CODEBOOKS):
        random = np.random.default_rng([frames, batch])
        return random.integers(CODEBOOK_SIZE, size=(batch, codebooks, frames))

    def save(self, folder, **changes):
        folder.mkdir(exist_ok=True)
        save_file(self.tensors, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(self.config | changes))
        return folder

    def tensor(self, name, *shape, mean=0.0, size=None):
        if name not in self.tensors:
            random = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
            values = random.uniform(-1.7, 1.7, shape)
            values = np.rint(values) if self.coarse else values
            size = size or math.prod(shape[1:]) ** -0.5
            self.tensors[name] = (mean + size * values + 0).astype(np.float32)
        return self.tensors[name].astype(np.float64)

    def gain(self, name, width):
        return self.tensor(name, width, mean=0.8, size=0.2)

    def bias(self, stem, width):
        return self.tensor(f"{stem}.bias", width, size=0.1)

    def linear(self, stem, x, outputs, bias=False):
        y = x @ self.tensor(f"{stem}.weight", outputs, x.shape[-1]).T
        return y + self.bias(stem, outputs) if bias else y

    def conv(self, stem, x, outputs, taps, dilation=1, depthwise=False):
        rows, width = x.shape[1:]
        weight = self.tensor(f"{stem}.conv.weight", outputs, 1 if depthwise else width, taps)
        weight = weight * np.eye(width)[..., None] if depthwise else weight
        x = np.pad(x, [(0, 0), ((taps - 1) * dilation, 0), (0, 0)])
        y = sum(x[:, k * dilation :][:, :rows] @ weight[..., k].T for k in range(taps))
        return y + self.bias(f"{stem}.conv", outputs)

    def up(self, stem, x, outputs, taps, stride, depthwise=False):
        batch, rows, width = x.shape
        shape = (width, 1 if depthwise else outputs, taps)
        size = (taps / stride * (1 if depthwise else width)) ** -0.5
        weight = self.tensor(f"{stem}.conv.weight", *shape, size=size)
        weight = weight * np.eye(width)[..., None] if depthwise else weight
        y = np.zeros((batch, rows * stride + taps, outputs))
        for k in range(taps):
            y[:, k : k + rows * stride : stride] += x @ weight[..., k]
        return y[:, : rows * stride] + (0 if depthwise else self.bias(f"{stem}.conv", outputs))

    def embed(self, codes, groups, book, sums, width, outputs):
        """Sums the projected embeddings of each frame's codes.

        The first of the two `groups` has codebook 0, and the second has the rest. `book` is the
        pattern for a codebook's name within its group.
        """
        y = 0
        for number in range(codes.shape[1]):
            group = groups[min(number, 1)]
            stem = f"{group}.{book.format(max(number - 1, 0))}"
            rows = self.tensor(f"{stem}.{sums}", CODEBOOK_SIZE, width, size=0.5)
            rows /= self.gain(f"{stem}.cluster_usage", CODEBOOK_SIZE)[:, None]
            projection = self.tensor(f"{group}.output_proj.weight", outputs, width, 1)[..., 0]
            y += rows[codes[:, number]] @ projection.T
        return y

    def attend(self, stem, x, key_heads):
        batch, rows, _ = x.shape
        q, k, v = (
            self.linear(f"{stem}.{name}_proj", x, 6 * heads).reshape(batch, rows, heads, 6)
            for name, heads in zip("qkv", [2, key_heads, key_heads], strict=True)
        )
        turns = np.exp(1j * np.arange(rows)[:, None, None] * 50 ** (-np.arange(3) / 3))
        q, k = ((each[..., :3] + 1j * each[..., 3:]) * turns for each in (q, k))
        k, v = (each.repeat(2 // key_heads, 2) for each in (k, v))
        age = np.arange(rows)[:, None] - np.arange(rows)
        weights = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k.conj()).real / 6**0.5)
        weights *= (age >= 0) & (age < WINDOW)
        y = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v)
        return self.linear(f"{stem}.o_proj", y.reshape(batch, rows, 12), 12)

    def transformer(self, stem, x, key_heads):
        for number in range(2):
            layer = f"{stem}.layers.{number}"
            y = self.attend(
                f"{layer}.self_attn", self.norm(f"{layer}.input_layernorm", x), key_heads
            )
            x = x + y * self.gain(f"{layer}.self_attn_layer_scale.scale", 12)
            y = self.mlp(f"{layer}.mlp", self.norm(f"{layer}.post_attention_layernorm", x))
            x = x + y * self.gain(f"{layer}.mlp_layer_scale.scale", 12)
        return x

    def centred_norm(self, stem, x, epsilon):
        width = x.shape[-1]
        return layer_norm(x, epsilon) * self.gain(f"{stem}.weight", width) + self.bias(stem, width)


class Mimi(Codec):
    config = SHARED | {
        "model_type": "mimi",
        "num_key_value_heads": 2,
        "codebook_dim": 5,
        "vector_quantization_hidden_dimension": 5,
        "upsample_groups": 12,
        "num_filters": 6,
        "num_residual_layers": 2,
        "upsampling_ratios": [8, 5],
        "norm_eps": 1e-3,
    }

    def norm(self, stem, x):
        return self.centred_norm(stem, x, 1e-3)

    def mlp(self, stem, x):
        return self.linear(f"{stem}.fc2", gelu(self.linear(f"{stem}.fc1", x, 18)), 12)

    def decode(self, codes):
        def elu(x):
            return np.where(x < 0, np.expm1(np.minimum(x, 0)), x)

        groups = [
            f"quantizer.{each}_residual_vector_quantizer" for each in ("semantic", "acoustic")
        ]
        x = self.embed(codes, groups, "layers.{}.codebook", "embed_sum", 5, 12)
        x = self.up("upsample", x, 12, 4, 2, depthwise=True)
        x = self.conv("decoder.layers.0", self.transformer("decoder_transformer", x, 2), 24, 7)
        for first, width, stride in [(2, 12, 8), (6, 6, 5)]:
            x = self.up(f"decoder.layers.{first}", elu(x), width, 2 * stride, stride)
            for unit in (1, 2):
                stem = f"decoder.layers.{first + unit}.block"
                y = self.conv(f"{stem}.1", elu(x), width // 2, 3, dilation=unit)
                x = x + self.conv(f"{stem}.3", elu(y), width, 1)
        return self.conv("decoder.layers.10", elu(x), 1, 3).transpose(0, 2, 1)


class Qwen(Codec):
    config = {  # noqa: RUF012
        "model_type": "qwen3_tts_tokenizer_12hz",
        "decoder_config": SHARED
        | {
            "num_key_value_heads": 1,
            "codebook_dim": 10,
            "latent_dim": 9,
            "decoder_dim": 20,
            "upsampling_ratios": [2],
            "upsample_rates": [8, 3],
            "rms_norm_eps": 1e-3,
        },
    }

    def norm(self, stem, x):
        return rms_norm(x, 1e-3) * self.gain(f"{stem}.weight", 12)

    def mlp(self, stem, x):
        gate, up = (self.linear(f"{stem}.{name}_proj", x, 18) for name in ("gate", "up"))
        return self.linear(f"{stem}.down_proj", gate * sigmoid(gate) * up, 12)

    def snake(self, stem, x):
        alpha = self.tensor(f"{stem}.alpha", x.shape[-1], mean=-1, size=0.3)
        beta = self.tensor(f"{stem}.beta", x.shape[-1], size=0.3)
        return x + np.sin(x * np.exp(alpha)) ** 2 / (np.exp(beta) + 1e-9)

    def decode(self, codes):
        groups = ["decoder.quantizer.rvq_first", "decoder.quantizer.rvq_rest"]
        x = self.embed(codes, groups, "vq.layers.{}._codebook", "embedding_sum", 5, 10)
        x, stem = self.conv("decoder.pre_conv", x, 9, 3), "decoder.pre_transformer"
        x = self.transformer(stem, self.linear(f"{stem}.input_proj", x, 12, bias=True), 1)
        x = self.linear(f"{stem}.output_proj", self.norm(f"{stem}.norm", x), 9, bias=True)

        x, stem = self.up("decoder.upsample.0.0", x, 9, 2, 2), "decoder.upsample.0.1"
        y = self.conv(f"{stem}.dwconv", x, 9, 7, depthwise=True)
        y = self.linear(
            f"{stem}.pwconv1", self.centred_norm(f"{stem}.norm", y, 1e-6), 36, bias=True
        )
        y = self.linear(f"{stem}.pwconv2", gelu(y), 9, bias=True)
        x = self.conv("decoder.decoder.0", x + y * self.gain(f"{stem}.gamma", 9), 20, 7)

        for number, width, stride in [(1, 10, 8), (2, 5, 3)]:
            stem = f"decoder.decoder.{number}.block"
            x = self.up(f"{stem}.1", self.snake(f"{stem}.0", x), width, 2 * stride, stride)
            for unit, dilation in [(f"{stem}.2", 1), (f"{stem}.3", 3), (f"{stem}.4", 9)]:
                y = self.conv(f"{unit}.conv1", self.snake(f"{unit}.act1", x), width, 7, dilation)
                self.tensor(f"{unit}.conv2.conv.weight", width, width, 1, size=0.1)
                x = x + self.conv(f"{unit}.conv2", self.snake(f"{unit}.act2", y), width, 1)
        # The last weights are small, so that the clamp leaves most samples alone.
        self.tensor("decoder.decoder.4.conv.weight", 1, 5, 7, size=0.04)
        y = self.conv("decoder.decoder.4", self.snake("decoder.decoder.3", x), 1, 7)
        return y.clip(-1, 1).transpose(0, 2, 1)
