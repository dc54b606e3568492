"""llama.cpp on the five layers of the `frame` suite's predictor.

It does less than a real frame needs. The codes are known beforehand, so it draws nothing. Every
pass ends in the last head, since a llama.cpp model has only one.
"""

import ctypes
import functools
import hashlib
import importlib
import os
import re
import subprocess
import sys
import weakref
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from native import BUILD, Tensor

# From the end of a weight's name in the checkpoint to llama.cpp's name for it.
TENSOR_NAMES = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def build_folder(isa: str) -> Path:
    """Where the library for this CPU is kept. A build for another CPU may be slow, or crash."""
    features = re.findall(r"^(?:flags|Features)\b.*", Path("/proc/cpuinfo").read_text(), re.M)[0]
    return BUILD / f"llama-cpp-{isa}-{hashlib.sha256(features.encode()).hexdigest()[:8]}"


@functools.cache
def library(isa: str) -> Any:
    """llama-cpp-python's C bindings, built from source. Ready-made builds lack the fast code."""
    folder = build_folder(isa)
    if not folder.exists():
        print(f"Building llama.cpp into {folder}", flush=True)
        # Without GGML_NATIVE, it is built for AVX2.
        native = isa != "avx2" or "avx512" not in Path("/proc/cpuinfo").read_text()
        flags = {"CMAKE_ARGS": f"-DLLAVA_BUILD=OFF -DGGML_NATIVE={'ON' if native else 'OFF'}"}
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-cache-dir"]
        install += ["--no-binary=llama-cpp-python", f"--target={folder}", "llama-cpp-python"]
        subprocess.run(install, env=os.environ | flags, check=True)
    sys.path.insert(0, str(folder))
    llama: Any = importlib.import_module("llama_cpp")
    llama.silent = llama.llama_log_callback(lambda *_: None)  # The module keeps it alive.
    llama.llama_log_set(llama.silent, None)
    llama.llama_backend_init()
    return llama


def write_gguf(predictor: Any, weight_type: str, path: Path) -> None:
    """Saves the predictor's layers as a Qwen3 model, with its matrices in one of ggml's types."""
    config, kind = predictor.config, gguf.GGMLQuantizationType[weight_type]
    unfinished = path.with_suffix(".unfinished")
    writer = gguf.GGUFWriter(unfinished, "qwen3")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_theta)
    head = predictor.lm_head[-1]
    # The table of embeddings is required, but never read: the inputs are vectors.
    modules = {"token_embd": head, "output": head, "output_norm": predictor.model.norm}
    for index, layer in enumerate(predictor.model.layers):
        for ours, theirs in TENSOR_NAMES.items():
            modules[f"blk.{index}.{theirs}"] = layer.get_submodule(ours)
    for name, module in modules.items():
        weight = module.weight.numpy()
        if weight.ndim == 1:
            writer.add_tensor(f"{name}.weight", weight)
        else:
            writer.add_tensor(f"{name}.weight", gguf.quantize(weight, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.replace(path)


class LlamaFrames:
    """Runs frames of `rows` sequences as one batch."""

    def __init__(self, llama: Any, path: Path, rows: int, threads: int, flash: bool) -> None:
        self.llama, self.rows = llama, rows
        loading = llama.llama_model_default_params()
        # Weights that are read into memory get huge pages, as ours do. Mapped ones do not.
        loading.load_mode = llama.LLAMA_LOAD_MODE_NONE
        model = llama.llama_model_load_from_file(bytes(path), loading)
        settings = llama.llama_context_default_params()
        settings.n_ctx, settings.n_seq_max = 32 * rows, rows
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = (
            llama.LLAMA_FLASH_ATTN_TYPE_ENABLED if flash else llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
        )
        self.context = llama.llama_init_from_model(model, settings)
        self.vocab = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        self.batch = llama.llama_batch_init(2 * rows, llama.llama_model_n_embd(model), 1)
        weakref.finalize(self, llama.llama_model_free, model)
        weakref.finalize(self, llama.llama_free, self.context)

    def last_logits(self, inputs: Tensor) -> Tensor:
        """`inputs` is [rows, positions, width].

        The first pass takes two positions, as ours does.
        """
        self.llama.llama_memory_clear(self.llama.llama_get_memory(self.context), False)
        self._decode(inputs[:, :2], 0)
        for position in range(2, inputs.shape[1]):
            self._decode(inputs[:, position, None], position)
        logits = self.llama.llama_get_logits(self.context)
        return np.ctypeslib.as_array(logits, (self.rows, self.vocab)).copy()

    def _decode(self, inputs: Tensor, first_position: int) -> None:
        batch, length = self.batch, inputs.shape[1]
        values = np.ascontiguousarray(inputs)
        ctypes.memmove(batch.embd, values.ctypes.data, values.nbytes)
        batch.n_tokens = self.rows * length
        for token in range(batch.n_tokens):
            row, offset = divmod(token, length)
            batch.pos[token] = first_position + offset
            batch.n_seq_id[token], batch.seq_id[token][0] = 1, row
            batch.logits[token] = offset == length - 1
        if status := self.llama.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode gave {status}")
        self.llama.llama_synchronize(self.context)
