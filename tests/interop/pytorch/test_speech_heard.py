"""Whisper hears `lanewise-speech` as well as it hears Piper's own program."""

import os
import subprocess
import sys
import wave
from pathlib import Path

import av
import jiwer
import numpy as np
import piper
import pytest
from huggingface_hub import snapshot_download

from harness import BIN
from prose import SENTENCES
from reference_code import transformers

sys.path.insert(0, str(Path(__file__).parents[3] / "client" / "demo"))
from voices import download

WHISPER, RATE = "openai/whisper-base", 16_000
# Both voices draw noise, so either may be misheard in a few words more than the other.
MARGIN = 0.025


@pytest.fixture(scope="module")
def error_rate():
    """Returns a function that measures Whisper's word error rate on audio files of SENTENCES."""
    folder = snapshot_download(WHISPER, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    processor = transformers.WhisperProcessor.from_pretrained(folder)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)

    def hear(path):
        resampler = av.AudioResampler("flt", "mono", RATE)
        with av.open(path) as file:
            frames = [x for frame in [*file.decode(), None] for x in resampler.resample(frame)]
        return np.concatenate([frame.to_ndarray()[0] for frame in frames])

    def measure(paths):
        # Whisper's work is the same for any length up to 30 s, so it gets five sentences at once.
        sounds = [np.pad(hear(path), (0, RATE // 2)) for path in paths]
        groups = [np.concatenate(sounds[at : at + 5]) for at in range(0, len(sounds), 5)]
        features = processor(groups, sampling_rate=RATE, return_tensors="pt").input_features
        texts = processor.batch_decode(model.generate(features, language="en"), True)
        said, heard = (jiwer.RemovePunctuation()(" ".join(x).lower()) for x in (SENTENCES, texts))
        return jiwer.wer(said, heard)

    return measure


def test_piper_over_twenty_sentences(error_rate, with_package, tmp_path):
    voice = download("en_US-ljspeech-medium")
    theirs = piper.PiperVoice.load(voice)
    say = [sys.executable, "-m", "lanewise.speech", "say", voice]
    environment = with_package | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    for number, text in enumerate(SENTENCES):
        ours = tmp_path / f"ours-{number:02}.wav"
        subprocess.run([*say, text, f"--seed={number}", "-o", ours], env=environment, check=True)
        with wave.open(str(tmp_path / f"piper-{number:02}.wav"), "wb") as file:
            theirs.synthesize_wav(text, file)
    rates = {x: error_rate(sorted(tmp_path.glob(f"{x}-*.wav"))) for x in ("ours", "piper")}
    print(rates)
    assert rates["piper"] < 0.1
    assert rates["ours"] <= rates["piper"] + MARGIN
