"""The heads' draws against the distribution that transformers' own generation makes."""

import numpy as np
import pytest
import torch

from reference_code import transformers

DRAWS = 40000
# The 4th to 6th best logits tie, and the likely ids have both positive and negative logits.
LOGITS = torch.tensor([0.5, 2.0, -0.25, 0.5, 1.5, -1.0, 1.0, 0.5, -0.5, 0.25, -2.0, 0.0])
HISTORY = [1, 2, 1, 8]


def probabilities(banned=None, **settings):
    """Returns the probabilities from the logits processors that transformers itself chooses."""
    config = transformers.GenerationConfig(do_sample=True, suppress_tokens=banned, **settings)
    config._eos_token_tensor = None
    processors = transformers.GenerationMixin()._get_logits_processor(config, 0, device="cpu")
    return processors(torch.tensor([HISTORY]), LOGITS[None].clone()).softmax(-1)[0].numpy()


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.9, "top_k": 0},
        {"temperature": 1.0, "top_k": 4},  # The tie makes this keep six ids.
        {"temperature": 1.0, "top_k": 50},
        {"temperature": 0.5, "top_k": 0, "top_p": 0.8},  # Keeps three; at a temperature of 1, six.
        {"temperature": 1.0, "top_k": 3, "top_p": 0.75},  # Keeps two; without top-k first, three.
        {"temperature": 1.0, "top_k": 0, "top_p": 0.01},
        {"temperature": 1.5, "top_k": 0, "repetition_penalty": 3.0},
        # The penalty pushes the best id out of the top two.
        {"temperature": 1.0, "top_k": 2, "repetition_penalty": 3.0},
        {"temperature": 0.7, "top_k": 5, "top_p": 0.6, "repetition_penalty": 1.6, "banned": [4]},
    ],
    ids=str,
)
def test_the_distribution(client, settings):
    client.upload("codes", {"w": torch.eye(len(LOGITS))}, heads={"weight": "w"})
    history = HISTORY if "repetition_penalty" in settings else None
    x = LOGITS.expand(DRAWS, -1)
    picks = client.head_argmax(
        "codes", x, seed=1, counter=np.arange(DRAWS), history=history, **settings
    ).index
    counts, expected = np.bincount(picks[:, 0], minlength=len(LOGITS)), probabilities(**settings)
    # An id that transformers removes has a standard deviation of 0, so it must never be drawn.
    deviation = np.sqrt(DRAWS * expected * (1 - expected))
    assert (np.abs(counts - DRAWS * expected) <= 4.5 * deviation).all(), (counts / DRAWS, expected)
