"""The code predictors of Qwen3-TTS and CSM: their own code and shapes, with seeded weights."""

import abc
import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from reference_code import qwen, transformers

QWEN_PREDICTOR = {"num_code_groups": 16, "rope_theta": 1000000}  # The rest are the defaults.
CSM_ROPE_SCALING = {
    "rope_type": "llama3",
    "factor": 32.0,
    "low_freq_factor": 0.001953125,
    "high_freq_factor": 0.0078125,
    "original_max_position_embeddings": 16,
}


def seed_weights(module: torch.nn.Module) -> None:
    """Sets random weights that bf16 holds exactly, scaled so that each affects the logits.

    The library's own initialisation leaves norms at one and attention nearly uniform, which hides
    mistakes.
    """
    generator = torch.Generator().manual_seed(0)
    for name, weight in module.named_parameters():
        values = torch.empty(weight.shape)
        if "norm" in name:
            values.uniform_(0.5, 2 if "self_attn" in name else 1.5, generator=generator)
        elif "embed_" in name or "embedding" in name or name.endswith("bias"):
            values.normal_(generator=generator)
        else:
            gain = 1.5 if any(part in name for part in ("q_proj", "k_proj", "head")) else 1
            values.normal_(std=gain / weight.shape[1] ** 0.5, generator=generator)
        weight.data.copy_(values.bfloat16())


class Predictor(abc.ABC):
    """A code predictor in its model's own PyTorch code.

    In its methods, `x` is [B, width] and `first` is [B]. `codes` is [B, steps + 1], with the first
    code included.
    """

    config: Any
    generation_config: dict[str, Any]
    module: torch.nn.Module  # Its tensors have the names that they have in a checkpoint.
    width: int
    steps: int
    vocab: int
    first_vocab: int

    @abc.abstractmethod
    def logits(self, x: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
        """Returns the logits [B, steps, vocab], from one pass with the codes forced."""

    @abc.abstractmethod
    def generate(self, x: torch.Tensor, first: torch.Tensor, **sampling: Any) -> torch.Tensor:
        """Returns the codes [B, steps], generated as the model's own pipeline does it."""

    @abc.abstractmethod
    def embedding(self, codes: torch.Tensor) -> torch.Tensor:
        """Returns the embedding [B, width] that the talker is given for the next frame."""

    def save(self, folder: Path) -> None:
        """Saves a bf16 checkpoint. The weights are renamed into place last, to mark it finished."""
        self.config.save_pretrained(folder)
        (folder / "generation_config.json").write_text(json.dumps(self.generation_config))
        tensors = {name: each.data.bfloat16() for name, each in self.module.named_parameters()}
        safetensors.torch.save_file(tensors, folder / "unfinished")
        (folder / "unfinished").replace(folder / "model.safetensors")


class Qwen(Predictor):
    """Qwen3-TTS's predictor. `width` is the talker's: 1024 in the 0.6B model, 2048 in the 1.7B."""

    def __init__(self, width: int) -> None:
        talker = {"hidden_size": width, "num_code_groups": 16}
        self.config = qwen.Qwen3TTSConfig(talker | {"code_predictor_config": QWEN_PREDICTOR})
        self.generation_config = {
            "subtalker_dosample": True,
            "subtalker_temperature": 0.9,
            "subtalker_top_k": 50,
            "subtalker_top_p": 1.0,
        }
        sizes = self.config.talker_config
        self.width, self.steps = width, sizes.num_code_groups - 1
        self.vocab, self.first_vocab = sizes.code_predictor_config.vocab_size, sizes.vocab_size
        with transformers.modeling_utils.no_init_weights():
            self.predictor = qwen.Qwen3TTSTalkerCodePredictorModelForConditionalGeneration(
                sizes.code_predictor_config, sizes
            )
            self.first_table = torch.nn.Embedding(self.first_vocab, width)
        parts = {
            "code_predictor": self.predictor,
            "model": torch.nn.ModuleDict({"codec_embedding": self.first_table}),
        }
        self.module = torch.nn.ModuleDict({"talker": torch.nn.ModuleDict(parts)}).eval()
        seed_weights(self.module.requires_grad_(False))

    def _rows(self, codes: torch.Tensor) -> torch.Tensor:
        tables = [self.first_table, *self.predictor.get_input_embeddings()]
        return torch.stack([table(code) for table, code in zip(tables, codes.T, strict=True)], 1)

    def inputs(self, x: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
        """[B, steps + 1, width]: what the predictor reads at each position of a frame."""
        return torch.cat([x[:, None], self._rows(codes)[:, :-1]], 1)

    def logits(self, x: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
        return self.predictor.forward_finetune(inputs_embeds=self.inputs(x, codes)).logits

    def generate(self, x: torch.Tensor, first: torch.Tensor, **sampling: Any) -> torch.Tensor:
        inputs = torch.stack([x, self.first_table(first)], 1)
        return self.predictor.generate(inputs_embeds=inputs, max_new_tokens=self.steps, **sampling)

    def embedding(self, codes: torch.Tensor) -> torch.Tensor:
        return self._rows(codes).sum(1)


class Csm(Predictor):
    def __init__(self) -> None:
        self.config = transformers.CsmConfig(
            depth_decoder_config={"rope_scaling": CSM_ROPE_SCALING}
        )
        self.generation_config = {
            "depth_decoder_do_sample": True,
            "depth_decoder_temperature": 0.9,
            "depth_decoder_top_k": 50,
        }
        sizes = self.config.depth_decoder_config
        self.width, self.steps = sizes.backbone_hidden_size, sizes.num_codebooks - 1
        self.vocab = self.first_vocab = sizes.vocab_size
        with transformers.modeling_utils.no_init_weights():
            self.decoder = transformers.CsmDepthDecoderForCausalLM(sizes)
            self.summed = transformers.models.csm.modeling_csm.CsmBackboneModelEmbeddings(
                self.config
            )
        self.summed.embed_audio_tokens = self.decoder.model.embed_tokens
        self.module = torch.nn.ModuleDict({"depth_decoder": self.decoder}).eval()
        seed_weights(self.module.requires_grad_(False))

    # In both logits and generate, the decoder puts x in the place of a leading dummy code.
    def logits(self, x: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
        ids = torch.nn.functional.pad(codes[:, :-1], (1, 0))
        return self.decoder(ids, backbone_last_hidden_state=x).logits

    def generate(self, x: torch.Tensor, first: torch.Tensor, **sampling: Any) -> torch.Tensor:
        ids = torch.nn.functional.pad(first[:, None], (1, 0))
        return self.decoder.generate(
            ids, backbone_last_hidden_state=x, max_new_tokens=self.steps, **sampling
        )[:, 2:]

    def embedding(self, codes: torch.Tensor) -> torch.Tensor:
        return self.summed(codes[:, None])[:, 0]
