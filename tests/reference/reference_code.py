"""Imports the speech models' own PyTorch code from build/reference, where `./dev` installs it."""

import importlib
import importlib.util
import sys
import types
from pathlib import Path
from typing import Any, NoReturn

FOLDER = Path(__file__).resolve().parents[2] / "build" / "reference"
# qwen_tts imports these for its audio tokenizers and its speaker encoder.
_AUDIO_MODULES = [
    "einops",
    "librosa",
    "librosa.filters",
    "onnxruntime",
    "soundfile",
    "sox",
    "torchaudio",
    "torchaudio.compliance",
    "torchaudio.compliance.kaldi",
]


class _Absent(types.ModuleType):
    """Stands in for a module that is not installed. Imports from it work, but calls fail."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Absent(f"{self.__name__}.{name}")

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise ModuleNotFoundError(f"{self.__name__} was called, but is not installed")


def _load() -> tuple[Any, Any]:
    if not FOLDER.is_dir():
        raise ModuleNotFoundError(f"no {FOLDER}: ./dev test pytorch and ./dev bench install it")
    sys.path.insert(0, str(FOLDER))
    # This version of transformers fails if a current `kernels` package is installed, so hide that.
    # It only supplies GPU code.
    sys.modules["kernels"] = None  # type: ignore[assignment]
    # Import these first, because they probe for the audio libraries and must not find the
    # stand-ins.
    importlib.import_module("torch._dynamo")
    library = importlib.import_module("transformers")
    absent = [name for name in _AUDIO_MODULES if not importlib.util.find_spec(name.split(".")[0])]
    sys.modules.update({name: _Absent(name) for name in absent})
    try:
        return library, importlib.import_module("qwen_tts.core.models.modeling_qwen3_tts")
    finally:
        for name in absent:
            del sys.modules[name]


transformers, qwen = _load()
