"""Mimi and the 12 Hz codec of Qwen3-TTS, decoded by their own PyTorch code."""

import abc
import importlib
import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from reference_code import transformers

_qwen: Any = importlib.import_module("qwen_tts.core.tokenizer_12hz.modeling_qwen3_tts_tokenizer_v2")

# The settings in which the published decoder differs from the defaults of its class. Qwen's own
# code ignores the last three, so Lanewise must too.
QWEN_DECODER = {
    "codebook_dim": 512,
    "head_dim": 64,
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_semantic_quantizers": 1,
    "semantic_codebook_size": 4096,
    "vector_quantization_hidden_dimension": 512,
}
# Seeded audio has this standard deviation, so that a few samples in a thousand reach Qwen's clamp
# at 1.
LOUDNESS = 0.33


class Codec(abc.ABC):
    """A checkpoint's folder, loaded by the model's own code. Codes are [B, Q, frames]."""

    folder: Path
    model: Any
    codebooks: int
    codebook_size: int

    @abc.abstractmethod
    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        """The audio, [B, 1, samples]."""

    def decode(self, codes: NDArray[Any]) -> NDArray[np.float32]:
        with torch.inference_mode():
            return np.asarray(self.forward(torch.from_numpy(codes).long()))

    def random_codes(self, frames: int, batch: int = 1) -> NDArray[np.int64]:
        shape = (batch, self.codebooks, frames)
        return np.random.default_rng(frames).integers(self.codebook_size, size=shape)


class Mimi(Codec):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.model = transformers.MimiModel.from_pretrained(folder).requires_grad_(False)
        self.codebooks = self.model.config.num_quantizers
        self.codebook_size = self.model.config.codebook_size
        self.window: int = self.model.config.sliding_window
        self.model.decoder_transformer.register_forward_pre_hook(self._mask, with_kwargs=True)

    def _mask(self, _: Any, args: Any, kwargs: Any) -> Any:
        """This version of transformers ignores the window, unless it comes as a ready-made mask."""
        rows = torch.arange(args[0].shape[1])
        age = rows[:, None] - rows
        mask = torch.where((age >= 0) & (age < self.window), 0.0, -math.inf)
        return args, kwargs | {"attention_mask": mask[None, None]}

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        return self.model.decode(codes).audio_values

    def encode(self, audio: NDArray[np.float32]) -> NDArray[np.int64]:
        """The codes of one signal at 24 kHz."""
        with torch.inference_mode():
            return np.asarray(self.model.encode(torch.from_numpy(audio)[None, None]).audio_codes)


class Qwen(Codec):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        whole = _qwen.Qwen3TTSTokenizerV2Model.from_pretrained(folder)
        self.model = whole.decoder.requires_grad_(False)
        self.codebooks = self.model.config.num_quantizers
        self.codebook_size = self.model.config.codebook_size

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        """Decodes in one piece. The pipeline's `decode` starts afresh every 300 frames."""
        return self.model(codes)


def published_mimi() -> Path:
    hub = importlib.import_module("huggingface_hub")
    files = [hub.hf_hub_download("kyutai/mimi", n) for n in ("config.json", "model.safetensors")]
    return Path(files[0]).parent


def seeded_mimi(folder: Path, **config: Any) -> Path:
    model = transformers.MimiModel(transformers.MimiConfig(**config))
    _seed_weights(model)
    return _save(model, folder)


def seeded_qwen(folder: Path, encoder: dict[str, Any] | None = None, **decoder: Any) -> Path:
    """Saves a seeded `speech_tokenizer` folder, by default at the published shapes."""
    config = _qwen.Qwen3TTSTokenizerV2Config(encoder, QWEN_DECODER | decoder)
    sizes = config.decoder_config
    config.decode_upsample_rate = math.prod([*sizes.upsample_rates, *sizes.upsampling_ratios])
    sizes.upsample_rates = list(sizes.upsample_rates)
    sizes.upsampling_ratios = list(sizes.upsampling_ratios)
    with transformers.modeling_utils.no_init_weights():
        model = _qwen.Qwen3TTSTokenizerV2Model(config).eval()
    _seed_weights(model)

    last = model.decoder.decoder[-1].conv
    unclamped: list[torch.Tensor] = []
    last.register_forward_hook(lambda _, __, y: unclamped.append(y))
    shape = (1, sizes.num_quantizers, 8)
    model.decoder(
        torch.from_numpy(np.random.default_rng(0).integers(sizes.codebook_size, size=shape))
    )
    gain = LOUDNESS / unclamped[0].std()
    last.weight.mul_(gain)
    last.bias.sub_(unclamped[0].mean()).mul_(gain)
    return _save(model, folder)


def _seed_weights(model: Any) -> None:
    """Gives the model random weights, scaled so that every tensor affects the audio.

    The models' own initialisation has empty codebooks and nearly closed branches, which hides
    mistakes.
    """
    generator = torch.Generator().manual_seed(0)
    model.requires_grad_(False)
    for name, values in model.state_dict().items():
        owner, _, kind = name.rpartition(".")
        layer = model.get_submodule(owner)
        if kind == "initialized":
            continue
        if kind == "cluster_usage" or (kind == "weight" and values.ndim == 1):
            values.uniform_(0.5, 1.5, generator=generator)
        elif kind in ("scale", "gamma"):
            values.uniform_(0.2, 0.8, generator=generator)
        elif kind in ("alpha", "beta", "embed_sum", "embedding_sum"):
            values.normal_(std=0.3, generator=generator)
        elif kind == "bias":
            values.normal_(std=0.1, generator=generator)
        else:
            terms = values[0].numel()  # How many products are summed for one output.
            if isinstance(layer, torch.nn.ConvTranspose1d):
                terms = len(values) // layer.groups * values.shape[2] // layer.stride[0]
            # These gains make attention sharper, and keep residual branches from swamping what they
            # are added to.
            gain = 1.5 if owner.endswith(("q_proj", "k_proj")) else 0.4 if "conv2" in owner else 1
            values.normal_(std=gain / terms**0.5, generator=generator)


def _save(model: Any, folder: Path) -> Path:
    """Saves the model under another name and renames it, so a folder that exists is complete."""
    unfinished = folder.with_name(f"{folder.name}.unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    model.save_pretrained(unfinished)
    return unfinished.replace(folder)
