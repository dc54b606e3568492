"""Output heads of public models, with the hidden states that really reach them."""

import subprocess
import wave
from typing import Any

import numpy as np
import transformers

from heads_job import HeadsJob
from native import BUILD, Tensor

CACHE = BUILD / "bench-data"
TEXT = (
    "The ferry left the harbour an hour before sunrise, and most of the passengers went straight "
    "back to sleep. By the time they reached the island, the wind had turned and it was starting "
    "to rain. A woman at the ticket office told them that the museum would not open until ten, "
    "but that the bakery across the square had been selling coffee since five. They bought three "
    "loaves, asked about the weather, and walked up the hill to look at the old lighthouse."
)


def gpt2() -> tuple[Any, Any]:
    name = "openai-community/gpt2"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    return model.lm_head.weight, model.transformer(**tokens).last_hidden_state


def speech() -> Tensor:
    """TEXT as espeak-ng says it, at 16 kHz."""
    path = str(CACHE / "speech.wav")
    subprocess.run(["espeak-ng", "-w", path, TEXT], check=True)
    with wave.open(path) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
        times = np.arange(0, len(samples), file.getframerate() / 16000)
    return np.asarray(np.interp(times, np.arange(len(samples)), samples))


def whisper_tiny() -> tuple[Any, Any]:
    name = "openai/whisper-tiny"
    processor = transformers.WhisperProcessor.from_pretrained(name)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    features = processor(speech(), sampling_rate=16000, return_tensors="pt").input_features
    tokens = model.generate(features, language="en", return_dict_in_generate=True).sequences
    return model.proj_out.weight, model.model(features, decoder_input_ids=tokens).last_hidden_state


MODELS = {"gpt2": gpt2, "whisper-tiny": whisper_tiny}


def real_job(name: str) -> HeadsJob:
    path = CACHE / f"{name}.npz"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        weights, hidden = MODELS[name]()
        partial = path.with_suffix(".partial.npz")
        np.savez(partial, weights=weights.detach().numpy(), hidden=hidden[0].detach().numpy())
        partial.rename(path)
    with np.load(path) as saved:
        return HeadsJob(saved["weights"][None], list(saved["hidden"][:, None]))
