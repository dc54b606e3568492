"""Finds a voice's files, on disk or on the Hugging Face hub."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .problems import SpeechError, unexpected

_PIPER_REPOSITORY = "rhasspy/piper-voices"
_KOKORO_REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
_PIPER_NAME = re.compile(r"(([a-z]+)_[A-Z]+)-(\w+)-(x_low|low|medium|high)")
_STYLE_NAME = re.compile(r"[a-z]{2}(_[a-z]+)?")


@dataclass(frozen=True)
class Source:
    name: str
    model: Path | None  # None if it is on a remote server.
    settings: Path  # Piper's .onnx.json, or Kokoro's tokenizer.json.
    styles: Sequence[Path] = ()  # Only Kokoro has any.


def _fetch(repository: str, file: str) -> Path:
    """Downloads a file from the hub. A cached one is used unchecked, and so needs no network."""
    # The hub's client is slow to import, and a voice on disk does not need it.
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, file), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:  # The hub's client raises many kinds.
        reason = str(error).strip().partition("\n")[0]
        problem = f"cannot be downloaded; huggingface.co/{repository} lists the choices ({reason})"
        raise SpeechError(Path(file).name, problem) from None


def _styles(given: Sequence[str]) -> list[Path]:
    if not given:
        raise SpeechError(
            "--style", "missing; Kokoro needs a style's file or name, such as af_heart"
        )
    return [
        _fetch(_KOKORO_REPOSITORY, f"voices/{style}.bin")
        if _STYLE_NAME.fullmatch(style) and not Path(style).is_file()
        else Path(style)
        for style in given
    ]


def _on_disk(model: Path, styles: Sequence[str], is_remote: bool) -> Source:
    if not is_remote and not model.is_file():
        raise SpeechError("VOICE", f"there is no file {str(model)!r}")
    local = None if is_remote else model
    if (settings := Path(f"{model}.json")).is_file():
        return Source(model.stem, local, settings)
    # Kokoro's repository has the models in a folder beside the tokenizer.
    for folder in model.absolute().parents[:2]:
        if (tokenizer := folder / "tokenizer.json").is_file():
            return Source(model.stem, local, tokenizer, _styles(styles))
    raise SpeechError(
        "VOICE",
        f"expected Piper's {settings.name} or Kokoro's tokenizer.json beside {str(model)!r}",
    )


def find(voice: str, styles: Sequence[str], is_remote: bool) -> Source:
    """Finds a voice's files. For a remote server, the model itself is not downloaded."""
    if voice.endswith(".onnx"):
        return _on_disk(Path(voice), styles, is_remote)
    if voice == "kokoro":
        tables, tokenizer = _styles(styles), _fetch(_KOKORO_REPOSITORY, "tokenizer.json")
        model = None if is_remote else _fetch(_KOKORO_REPOSITORY, "onnx/model.onnx")
        return Source(voice, model, tokenizer, tables)
    if named := _PIPER_NAME.fullmatch(voice):
        locale, language, speaker, quality = named.groups()
        file = f"{language}/{locale}/{speaker}/{quality}/{voice}.onnx"
        settings = _fetch(_PIPER_REPOSITORY, f"{file}.json")
        return Source(voice, None if is_remote else _fetch(_PIPER_REPOSITORY, file), settings)
    raise unexpected(
        "VOICE", voice, "an .onnx file, kokoro, or a Piper voice such as en_US-ljspeech-medium"
    )
