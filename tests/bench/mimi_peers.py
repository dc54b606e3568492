"""Peers that decode Mimi live: Kyutai's PyTorch and Rust code, and two ONNX runtimes."""

import importlib
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from codec_files import Mimi, cached
from mimi_step import Decoder, step_decoder, step_export
from native import Tensor
from voice_peers import FULL_PEERS

# Rules that rename the transformers library's tensors to Kyutai's names, applied in order.
RENAMES = [
    (r"^(en|de)coder\.layers", r"\1coder.model"),
    (r"^(decoder\.model\.(2|5|8|11))\.conv", r"\1.convtr.convtr"),
    (r"\.conv\.", ".conv.conv."),
    (r"^downsample", "downsample.conv"),
    (r"^upsample\.conv\.conv", "upsample.convtr.convtr.convtr"),
    (r"_transformer\.", "_transformer.transformer."),
    (r"input_layernorm", "norm1"),
    (r"post_attention_layernorm", "norm2"),
    (r"self_attn_layer_scale", "layer_scale_1"),
    (r"mlp_layer_scale", "layer_scale_2"),
    (r"mlp\.fc", "linear"),
    (r"\.o_proj", ".out_proj"),
    (r"semantic_residual_vector_quantizer", "rvq_first"),
    (r"acoustic_residual_vector_quantizer", "rvq_rest"),
    (r"layers\.(\d+)\.codebook", r"vq.layers.\1._codebook"),
    (r"embed_sum", "embedding_sum"),
    (r"initialized", "_initialized"),
]


def original_checkpoint(mimi: Mimi) -> Path:
    """Returns a file of Mimi's weights with the names and layouts that Kyutai's code expects."""

    def interleaved(weight: torch.Tensor) -> torch.Tensor:
        """Reorders a projection's rows for Kyutai's RoPE.

        That pairs neighbouring channels, whereas the transformers library pairs the two halves of a
        head.
        """
        heads = mimi.model.config.num_attention_heads
        return weight.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)

    def write(path: Path) -> None:
        tensors = {}
        for name, tensor in mimi.model.state_dict().items():
            for pattern, replacement in RENAMES:
                name = re.sub(pattern, replacement, name)
            tensors[name] = tensor
        for stem in [name.removesuffix("q_proj.weight") for name in tensors if "q_proj" in name]:
            q, k, v = (tensors.pop(f"{stem}{each}_proj.weight") for each in "qkv")
            tensors[f"{stem}in_proj_weight"] = torch.cat([interleaved(q), interleaved(k), v])
        safetensors.torch.save_file(tensors, path)

    return cached("mimi-original.safetensors", write)


def moshi(mimi: Mimi, _: int, batch: int) -> Decoder:
    loaders = importlib.import_module("moshi.models.loaders")
    model = loaders.get_mimi(original_checkpoint(mimi), num_codebooks=mimi.codebooks)
    model.requires_grad_(False).streaming_forever(batch)
    return lambda codes: np.asarray(model.decode(torch.from_numpy(codes)))


def rustymimi(mimi: Mimi, threads: int, _: int) -> Decoder:
    os.environ["RAYON_NUM_THREADS"] = str(threads)
    library = importlib.import_module("rustymimi")
    model = library.Tokenizer(str(original_checkpoint(mimi)), num_codebooks=mimi.codebooks)
    return lambda codes: np.asarray(model.decode_step(codes.astype(np.uint32)))


def exported(runtime: str, as_products: bool, mimi: Mimi, threads: int, batch: int) -> Decoder:
    path = step_export(mimi, as_products)
    return step_decoder(mimi, path, FULL_PEERS[runtime](path, threads, batch), batch)


# Each function takes the model, the thread count and the batch size, and returns the decoder of a
# new sequence.
LIVE_PEERS: dict[str, Callable[[Mimi, int, int], Decoder]] = {
    "moshi": moshi,
    "rustymimi": rustymimi,
    **{
        f"{runtime}: {form}": partial(exported, runtime, form == "products")
        for runtime in FULL_PEERS
        for form in ("convolutions", "products")
    },
}


def frames_of(codes: Tensor) -> list[Tensor]:
    return [codes[:, :, at : at + 1].copy() for at in range(codes.shape[2])]
