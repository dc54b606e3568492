"""Draws from scores, in NumPy's f64, as docs/sampling.md defines them."""

import numpy as np


def split_mix(value):
    value = (value + 0x9E3779B97F4A7C15) % 2**64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


def draw(scores, counter, *, seed, temperature, top_k, top_p=1.0, first_head=0):
    """Returns the picks [B, H] that are drawn from `scores` [B, H, V], which must have no ties."""
    picks = np.empty(scores.shape[:2], np.int32)
    for row, head in np.ndindex(picks.shape):
        best = np.argsort(-scores[row, head])[:top_k]
        sums = np.exp((scores[row, head, best] - scores[row, head].max()) / temperature).cumsum()
        mass = sums[np.searchsorted(sums, top_p * sums[-1])]
        state = split_mix(split_mix(seed) ^ int(counter[row]))
        uniform = (split_mix(state ^ (first_head + head)) >> 12) / 2**52
        picks[row, head] = best[np.searchsorted(sums, uniform * mass, "right")]
    return picks
