"""The `frame` suite's job: Qwen3-TTS 0.6B's predictor with seeded weights, in its own code."""

import copy
import hashlib
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from llama_peer import LlamaFrames, library, write_gguf
from native import BUILD, Bench, Tensor
from timing import Contender, Work

sys.path.insert(0, str(Path(__file__).parents[1] / "reference"))
import predictors

SAMPLING: dict[str, Any] = {"do_sample": True, "temperature": 0.9, "top_k": 50, "top_p": 1.0}
INPUTS = 16
MAX_ROWS = 8
# How far below the 50th best logit a pick may be. For scale, the logits' standard deviation is 1.5,
# and the 50th best is about 3 above their mean.
LOGIT_TOLERANCE = 0.5
# How far llama.cpp's logits may be from the f32 model's, as a share of their norm.
LLAMA_TOLERANCE = {"BF16": 0.03, "Q8_0": 0.08, "Q4_0": 0.6}


@dataclass
class LastLogits:
    """What llama.cpp answers with: the last head's logits, which depend on every pass."""

    weight_type: str
    values: Tensor


class FrameJob:
    def __init__(self) -> None:
        self.model = predictors.Qwen(1024)
        random = np.random.default_rng(0)
        self.x = random.standard_normal((INPUTS, MAX_ROWS, self.model.width), dtype=np.float32)
        self.first = random.integers(self.model.vocab, size=(INPUTS, MAX_ROWS))
        # llama.cpp draws nothing, so it is given the frame's later codes as well as the first.
        later = random.integers(self.model.vocab, size=(INPUTS, MAX_ROWS, self.model.steps))
        self.codes = np.concatenate([self.first[..., None], later], -1)

    def checkpoint(self) -> Path:
        source = hashlib.sha256(Path(predictors.__file__).read_bytes()).hexdigest()
        folder = BUILD / "bench-data" / f"qwen3-tts-{source[:8]}"
        if not (folder / "model.safetensors").exists():
            self.model.save(folder)
        return folder

    def input(self, number: int, rows: int) -> tuple[Tensor, Tensor]:
        return self.x[number % INPUTS, :rows], self.first[number % INPUTS, :rows]

    def check(self, number: int, found: tuple[Tensor, Tensor] | LastLogits) -> None:
        """Checks a frame against the f32 model.

        Contenders draw different codes, so each code need only be among that model's top k, given
        the codes before it.
        """
        if isinstance(found, LastLogits):
            expected = self.model.logits(*self._forced(number, len(found.values)))[:, -1].numpy()
            error = np.linalg.norm(found.values - expected) / np.linalg.norm(expected)
            assert error < LLAMA_TOLERANCE[found.weight_type], error
            return
        picks, embedding = map(torch.as_tensor, found)
        x, first = map(torch.from_numpy, self.input(number, len(picks)))
        codes = torch.cat([first[:, None], picks], 1)
        logits = self.model.logits(x, codes)
        cut = logits.topk(SAMPLING["top_k"]).values[..., -1:]
        assert (logits.gather(-1, codes[:, 1:, None]) > cut - LOGIT_TOLERANCE).all()
        torch.testing.assert_close(
            embedding.float(), self.model.embedding(codes), rtol=2**-8, atol=1e-5
        )

    def work(self, rows: int, int8: bool) -> Work:
        """Counts a frame's work: the layers are read in every pass, and each head's screen once.

        A screen holds six bits for each weight.
        """
        predictor, steps = self.model.predictor, self.model.steps
        last = predictor.model.layers[-1].self_attn
        layers, heads = _matrix_size(predictor.model.layers), _matrix_size(predictor.lm_head)
        pass_bytes = layers * (1 if int8 else 2)
        screens = heads * 6 // 8
        bytes_read = steps * pass_bytes + screens
        # At the hidden state's position, the last layer need compute only a key and a value. The
        # screens' int8 multiplies count only if the layers are int8 too, since they cost little
        # beside f32 ones.
        unused = _matrix_size(predictor.model.layers[-1]) - 2 * _matrix_size(last.k_proj)
        multiply_adds = (steps + 1) * layers - unused + (heads if int8 else 0)
        return Work(bytes_read, rows * multiply_adds, int8, (pass_bytes + screens) / bytes_read)

    def _forced(self, number: int, rows: int) -> tuple[torch.Tensor, torch.Tensor]:
        x, codes = self.x[number % INPUTS, :rows], self.codes[number % INPUTS, :rows]
        return torch.from_numpy(x), torch.from_numpy(codes)

    def llama_peers(self, bench: Bench, rows: int, weight_type: str) -> dict[str, Contender]:
        path = self.checkpoint() / f"{weight_type}.gguf"
        if not path.exists():
            write_gguf(self.model.predictor, weight_type, path)
        inputs = [self.model.inputs(*self._forced(n, rows)).numpy() for n in range(INPUTS)]

        def peer(flash: bool) -> Contender:
            frames = LlamaFrames(library(bench.isa), path, rows, bench.threads, flash)
            return lambda n: LastLogits(weight_type, frames.last_logits(inputs[n % INPUTS]))

        return {
            f"llama.cpp {weight_type}: flash attention": peer(True),
            f"llama.cpp {weight_type}: plain attention": peer(False),
        }

    def torch_peers(self, rows: int) -> dict[str, Contender]:
        narrow = copy.deepcopy(self.model)
        # Only the parameters become bf16, because from_pretrained leaves RoPE's frequencies in f32.
        for weight in narrow.module.parameters():
            weight.data = weight.data.bfloat16()

        def frame(model: predictors.Qwen, dtype: torch.dtype, number: int) -> tuple[Any, Any]:
            x, first = map(torch.from_numpy, self.input(number, rows))
            with torch.inference_mode():
                picks = model.generate(x.to(dtype), first, **SAMPLING)
                return picks, model.embedding(torch.cat([first[:, None], picks], 1))

        return {
            "PyTorch: qwen-tts, f32": partial(frame, self.model, torch.float32),
            "PyTorch: qwen-tts, bf16": partial(frame, narrow, torch.bfloat16),
        }


def _matrix_size(module: torch.nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters() if weight.ndim == 2)
