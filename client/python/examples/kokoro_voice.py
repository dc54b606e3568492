"""Speaks with the unmodified kokoro-onnx, whose model runs on a Lanewise server.

pip install kokoro-onnx
hf download onnx-community/Kokoro-82M-v1.0-ONNX onnx/model.onnx voices/af_heart.bin --local-dir .
lanewise-server onnx/model.onnx &
python kokoro_voice.py voices/af_heart.bin "Hello from Lanewise." hello.wav
"""

import argparse
import sys
import tempfile
import wave

import numpy as np
from kokoro_onnx import Kokoro

import lanewise


def main() -> None:
    parser = argparse.ArgumentParser(description="Says a text with Kokoro on a server.")
    parser.add_argument("voice", help="one of the model's voice files, such as af_heart.bin")
    parser.add_argument("text")
    parser.add_argument("output", help="the WAV file to write")
    parser.add_argument("--target", default="127.0.0.1:50051")
    parser.add_argument("--model", default="model", help="its name on the server")
    parser.add_argument("--speed", type=float, default=1.0)
    args = parser.parse_args()

    styles = np.fromfile(args.voice, np.float32).reshape(-1, 1, 256)
    # kokoro-onnx wants its voices in one .npz file.
    with lanewise.Client(args.target) as client, tempfile.NamedTemporaryFile() as voices:
        np.savez(voices, voice=styles)
        voices.flush()
        # This line is all that differs from using kokoro-onnx with ONNX Runtime.
        kokoro = Kokoro.from_session(client.session(args.model), voices.name)
        audio, rate = kokoro.create(args.text, "voice", args.speed)

    with wave.open(args.output, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((audio.clip(-1, 1) * 32767).astype("<i2").tobytes())
    print(f"Wrote {args.output}: {audio.size / rate:.1f} s of speech.")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, lanewise.LanewiseError) as error:
        sys.exit(f"kokoro_voice: {error}")
