"""Tiny seeded Qwen3-TTS and CSM checkpoints, and their predictors in f64 with no cache."""

import json

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

WIDTH, HEAD, QUERIES, KEYS, INNER, LAYERS, CODES, VOCAB = 72, 12, 6, 2, 50, 2, 5, 67
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 0.25,
    "high_freq_factor": 1.0,
    "original_max_position_embeddings": 16,
}


def rms_norm(x, weight):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-3) * weight


class Predictor:
    """A seeded checkpoint and its NumPy reference.

    `family` is "qwen" or "csm". Qwen has an input projection only if `input_width` is not WIDTH.
    """

    def __init__(self, family, input_width=40, seed=0):
        self.qwen, self.input_width = family == "qwen", input_width
        self.random, self.tensors = np.random.default_rng(seed), {}
        self.model = "talker.code_predictor.model." if self.qwen else "depth_decoder.model."
        for layer in range(LAYERS):
            shapes = {
                "input_layernorm": [WIDTH],
                "self_attn.q_proj": [QUERIES * HEAD, WIDTH],
                "self_attn.k_proj": [KEYS * HEAD, WIDTH],
                "self_attn.v_proj": [KEYS * HEAD, WIDTH],
                "self_attn.o_proj": [WIDTH, QUERIES * HEAD],
                "post_attention_layernorm": [WIDTH],
                "mlp.gate_proj": [INNER, WIDTH],
                "mlp.up_proj": [INNER, WIDTH],
                "mlp.down_proj": [WIDTH, INNER],
            } | ({"self_attn.q_norm": [HEAD], "self_attn.k_norm": [HEAD]} if self.qwen else {})
            for name, shape in shapes.items():
                self.add(f"{self.model}layers.{layer}.{name}.weight", *shape)
        self.add(f"{self.model}norm.weight", WIDTH)
        self.projection, self.bias = np.eye(WIDTH), 0
        shared = {
            "hidden_size": WIDTH,
            "num_attention_heads": QUERIES,
            "num_key_value_heads": KEYS,
            "intermediate_size": INNER,
            "num_hidden_layers": LAYERS,
            "vocab_size": VOCAB,
            "rms_norm_eps": 1e-3,
            "rope_theta": 100,
        }
        self.add_qwen(shared) if self.qwen else self.add_csm(shared)

    def add(self, name, *shape):
        values = self.random.standard_normal(shape)
        values = 1 + values / 3 if len(shape) == 1 else 1.5 * values / np.sqrt(shape[1])
        self.tensors[name] = values.astype(ml_dtypes.bfloat16)
        return self.tensors[name].astype(np.float64)

    def add_qwen(self, shared):
        root, width, steps = "talker.code_predictor.", self.input_width, range(CODES - 1)
        self.heads = [self.add(f"{root}lm_head.{i}.weight", VOCAB, WIDTH) for i in steps]
        self.tables = [self.add("talker.model.codec_embedding.weight", VOCAB + 9, width)]
        self.tables += [
            self.add(f"{self.model}codec_embedding.{i}.weight", VOCAB, width) for i in steps
        ]
        if width != WIDTH:
            self.projection = self.add(f"{root}small_to_mtp_projection.weight", WIDTH, width)
            self.bias = self.add(f"{root}small_to_mtp_projection.bias", WIDTH)
        self.settings = shared | {"head_dim": HEAD, "num_code_groups": CODES, "rope_scaling": None}
        talker = {"hidden_size": width, "vocab_size": VOCAB + 9}
        talker["code_predictor_config"] = self.settings
        self.config = {"model_type": "qwen3_tts", "talker_config": talker}

    def add_csm(self, shared):
        width = self.input_width
        heads = self.add("depth_decoder.codebooks_head.weight", CODES - 1, WIDTH, VOCAB)
        self.heads = heads.transpose(0, 2, 1)
        table = self.add(f"{self.model}embed_tokens.weight", CODES * VOCAB, width)
        self.tables = table.reshape(CODES, VOCAB, width)
        self.projection = self.add(f"{self.model}inputs_embeds_projector.weight", WIDTH, width)
        self.settings = shared | {"num_codebooks": CODES, "backbone_hidden_size": width}
        self.settings["rope_scaling"] = dict(LLAMA3)
        self.config = {"model_type": "csm", "depth_decoder_config": self.settings}

    def save(self, folder, generation=None):
        folder.mkdir(exist_ok=True)
        save_file(self.tensors, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(self.config))
        if generation is not None:
            (folder / "generation_config.json").write_text(json.dumps(generation))
        return folder

    def rotate(self, heads):
        """Applies RoPE to [B, H, P, HEAD]. A head's two halves are real and imaginary parts."""
        frequencies = 100.0 ** -np.arange(0, 1, 2 / HEAD)
        if not self.qwen:
            slowing = np.interp(16 * frequencies / (2 * np.pi), [0.25, 1], [1 / 8, 1])
            frequencies = frequencies * slowing
        turned = heads[..., : HEAD // 2] + 1j * heads[..., HEAD // 2 :]
        turned = turned * np.exp(1j * np.outer(np.arange(CODES), frequencies))
        return np.concatenate([turned.real, turned.imag], -1)

    def layer(self, number, stream):
        def weight(name):
            return self.tensors[f"{self.model}layers.{number}.{name}.weight"].astype(np.float64)

        def heads(letter):
            rows = (
                rms_norm(stream, weight("input_layernorm")) @ weight(f"self_attn.{letter}_proj").T
            )
            split = rows.reshape(len(rows), CODES, -1, HEAD).transpose(0, 2, 1, 3)
            if self.qwen and letter != "v":
                split = rms_norm(split, weight(f"self_attn.{letter}_norm"))
            return split.repeat(QUERIES // split.shape[1], 1)

        scores = self.rotate(heads("q")) @ self.rotate(heads("k")).swapaxes(2, 3) / np.sqrt(HEAD)
        shares = np.tril(np.exp(scores))
        mixed = shares / shares.sum(-1, keepdims=True) @ heads("v")
        mixed = mixed.transpose(0, 2, 1, 3).reshape(len(stream), CODES, -1)
        stream = stream + mixed @ weight("self_attn.o_proj").T
        normed = rms_norm(stream, weight("post_attention_layernorm"))
        gate, up = normed @ weight("mlp.gate_proj").T, normed @ weight("mlp.up_proj").T
        return stream + (gate / (1 + np.exp(-gate)) * up) @ weight("mlp.down_proj").T

    def frame(self, x, first_code, codes):
        """Returns the logits [B, H, V] and the summed embedding of a frame that has these codes."""
        every = np.column_stack([first_code, codes])
        rows = [table[column] for table, column in zip(self.tables, every.T, strict=True)]
        stream = np.stack([x, *rows[:-1]], 1) @ self.projection.T + self.bias
        for number in range(LAYERS):
            stream = self.layer(number, stream)
        hidden = rms_norm(stream, self.tensors[f"{self.model}norm.weight"].astype(np.float64))
        return np.einsum("bhd,hvd->bhv", hidden[:, 1:], np.array(self.heads)), sum(rows)
