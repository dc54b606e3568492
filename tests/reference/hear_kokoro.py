"""Checks Kokoro whole: its length and loudness beside ONNX Runtime's, and its words by Whisper.

This is no test, since a made-up style gives no words. It needs one of the model's voice files, a
server that has the model, and the environment that `./dev test pytorch` makes.
"""

import argparse
import os
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

from kokoro_model import RATE, download, inputs_for
from reference_code import transformers

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "client" / "python"))
import lanewise

SENTENCES = [
    "Good morning, everyone.",
    "Please leave a message after the tone.",
    "When the rain stopped, we walked down to the river, and nobody said a word.",
]


class Whisper:
    def __init__(self) -> None:
        files = ["config.json", "generation_config.json", "preprocessor_config.json"]
        files += ["tokenizer.json", "tokenizer_config.json", "model.safetensors"]
        [folder] = {Path(hf_hub_download("openai/whisper-base", file)).parent for file in files}
        self.processor = transformers.AutoProcessor.from_pretrained(folder)
        self.model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)

    def transcribe(self, audio: NDArray[Any]) -> str:
        fewer = np.fft.irfft(np.fft.rfft(audio), audio.size * 16_000 // RATE) * 16_000 / RATE
        features = self.processor(fewer, sampling_rate=16_000, return_tensors="pt").input_features
        [ids] = self.model.generate(features, language="en")
        return str(self.processor.decode(ids, skip_special_tokens=True))


def words(text: str) -> list[str]:
    return re.findall(r"[a-z]+", text.lower())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voice", help="such as voices/af_heart.bin")
    parser.add_argument("--target", default="127.0.0.1:50051")
    args = parser.parse_args()
    os.environ["KOKORO_STYLES"] = args.voice
    whisper, theirs, failures = Whisper(), onnxruntime.InferenceSession(download()), 0
    with lanewise.Client(args.target, timeout=300) as client:
        for text in SENTENCES:
            feed = inputs_for(text)
            [[expected]], [[found]] = (s.run(None, feed) for s in (theirs, client.session("model")))
            heard, loudness = whisper.transcribe(found), found.std() / expected.std()
            right = (
                found.size == expected.size and 0.9 < loudness < 1.1 and words(heard) == words(text)
            )
            failures += not right
            verdict = "right" if right else "WRONG"
            print(
                f"{verdict}: {found.size} of {expected.size} samples,",
                f"{loudness:.2f} times as loud:{heard}",
            )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
