"""Speaks with Piper's own, unmodified PiperVoice, whose model runs on a Lanewise server.

pip install piper-tts
lanewise-server en_US-ljspeech-medium.onnx &
python piper_voice.py en_US-ljspeech-medium.onnx.json "Hello from Lanewise." hello.wav
"""

import argparse
import json
import sys
import time
import wave
from pathlib import Path

from piper import PiperConfig, PiperVoice

import lanewise


def main() -> None:
    parser = argparse.ArgumentParser(description="Says a text with a Piper voice on a server.")
    parser.add_argument("config", type=Path, help="the voice's .onnx.json file")
    parser.add_argument("text")
    parser.add_argument("output", help="the WAV file to write")
    parser.add_argument("--target", default="127.0.0.1:50051")
    parser.add_argument("--seed", type=int, help="for the same audio every time")
    args = parser.parse_args()

    try:
        config = PiperConfig.from_dict(json.loads(args.config.read_bytes()))
    except (KeyError, TypeError, ValueError) as error:
        sys.exit(f"piper_voice: {args.config}: is not a Piper voice's config: {error!r}")
    with lanewise.Client(args.target) as client:
        # The server names a model after its file. This line is all that differs from using Piper.
        session = client.session(args.config.name.removesuffix(".onnx.json"), seed=args.seed)
        voice = PiperVoice(session=session, config=config)
        # Piper loads its phonemiser for the first text, and that is no part of the speed.
        voice.phonemize(args.text)
        start = time.perf_counter()
        audio = b"".join(chunk.audio_int16_bytes for chunk in voice.synthesize(args.text))
        elapsed = time.perf_counter() - start

    with wave.open(args.output, "wb") as file:
        file.setparams((1, 2, config.sample_rate, 0, "NONE", ""))
        file.writeframes(audio)
    seconds = len(audio) / 2 / config.sample_rate
    print(
        f"Wrote {args.output}: {seconds:.1f} s of speech in {elapsed:.2f} s, "
        f"{seconds / elapsed:.0f} times as fast as real time."
    )


if __name__ == "__main__":
    try:
        main()
    except (OSError, lanewise.LanewiseError) as error:
        sys.exit(f"piper_voice: {error}")
