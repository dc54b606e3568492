"""Piper's published voices, with inputs from its own text front end."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from piper import PiperConfig, PiperVoice

MEDIUM = ["en_US-ljspeech-medium", "en_US-john-medium"]
HIGH = "en_GB-cori-high"
VOICES = [*MEDIUM, HIGH]
# No noise, so that every runtime computes the same audio.
QUIET = (0.0, 1.0, 0.0)


def voice_with(path: Path, session: Any) -> Any:
    config = PiperConfig.from_dict(json.loads(Path(f"{path}.json").read_bytes()))
    return PiperVoice(session=session, config=config)


def inputs_for(path: Path, text: str, scales: tuple[float, ...] = QUIET) -> dict[str, NDArray[Any]]:
    """Returns the voice's inputs for `text`, which must be one sentence."""
    voice = voice_with(path, None)
    [phonemes] = voice.phonemize(text)
    ids = np.array([voice.phonemes_to_ids(phonemes)])
    return {
        "input": ids,
        "input_lengths": np.array([ids.size]),
        "scales": np.array(scales, np.float32),
    }


def decibels(expected: NDArray[Any], found: NDArray[Any]) -> float:
    """The ratio of signal to error, for audio that must be equally long."""
    assert found.shape == expected.shape, f"got {found.shape}, expected {expected.shape}"
    wide = expected.astype(np.float64)
    return float(10 * np.log10((wide**2).sum() / ((wide - found) ** 2).sum()))
