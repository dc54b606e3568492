"""A head-argmax workload, and how to tell that an answer to it is right."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from native import Tensor
from timing import Work


@dataclass
class HeadsJob:
    weights: Tensor  # [H, V, D], f32 or bf16.
    inputs: list[Tensor]  # f32 [B, H, D], or [B, D] if shared. Calls rotate through them.
    in_turn: bool = False  # One call for each head, as a code predictor makes them.
    top_k: int = 0

    def input(self, number: int) -> Tensor:
        return self.inputs[number % len(self.inputs)]

    def by_head(self, x: Tensor) -> Tensor:
        """Returns an input rearranged as [H, B, D]."""
        return (
            np.broadcast_to(x, (len(self.weights), *x.shape)) if x.ndim == 2 else x.swapaxes(0, 1)
        )

    def work(self, screen: bool) -> Work:
        size = self.weights.size
        bytes_read = size * 6 // 8 if screen else self.weights.nbytes
        return Work(bytes_read, size * len(self.inputs[0]), in_bytes=screen)

    def check(self, number: int, picks: Any) -> None:
        """Checks that `picks`, [H, B] or [H, B, k], score as the best rows do, up to rounding."""
        tolerance = 1e-5 if self.weights.dtype == np.float32 else 2e-2
        for weights, x, picked in zip(
            self.weights, self.by_head(self.input(number)), picks, strict=True
        ):
            scores = x @ weights.astype(np.float32).T
            found = np.take_along_axis(scores, np.asarray(picked).reshape(len(x), -1), 1)
            best = -np.sort(-scores)[:, : max(self.top_k, 1)]
            np.testing.assert_allclose(-np.sort(-found), best, atol=tolerance * abs(scores).max())


def gaussian_weights(heads: int, vocab: int, width: int) -> Tensor:
    return np.random.default_rng(0).standard_normal((heads, vocab, width), np.float32) / 50


def gaussian_inputs(*shape: int) -> list[Tensor]:
    return list(
        np.random.default_rng(1).standard_normal((max(16, 256 // shape[0]), *shape), np.float32)
    )
