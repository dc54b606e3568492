"""Downloads one of Piper's published voices, once, and prints the path of its ONNX file."""

import sys
from pathlib import Path

from huggingface_hub import hf_hub_download


def download(name: str) -> Path:
    """`name` is such as "en_US-ljspeech-medium". Its .onnx.json lies beside the result."""
    locale, speaker, quality = name.split("-")
    path = f"{locale.split('_')[0]}/{locale}/{speaker}/{quality}/{name}.onnx"
    hf_hub_download("rhasspy/piper-voices", f"{path}.json")
    return Path(hf_hub_download("rhasspy/piper-voices", path))


if __name__ == "__main__":
    try:
        print(download(sys.argv[1]))
    except Exception as error:  # The hub's client raises many kinds.
        sys.exit(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
