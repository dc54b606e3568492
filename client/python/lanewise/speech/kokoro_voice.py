"""Kokoro, whose speakers are style tables. It reads text as kokoro-onnx does, through espeak-ng."""

import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import espeakng_loader
import numpy as np
from phonemizer.backend import EspeakBackend
from phonemizer.backend.espeak.wrapper import EspeakWrapper

from .._arrays import Array
from .problems import SpeechError, unexpected
from .voice import Feed, Manner, Voice

# A style table has a row for each number of phonemes that the model can take.
MOST_PHONEMES, STYLE_WIDTH = 510, 256
# The first letter of a published style's name, such as "af_heart", gives its language.
_LANGUAGES = {
    "a": "en-us",
    "b": "en-gb",
    "e": "es",
    "f": "fr-fr",
    "h": "hi",
    "i": "it",
    "j": "ja",
    "p": "pt-br",
    "z": "cmn",
}
# The phonemiser warns of each change of language and each word that it joins to another.
_QUIET = logging.Logger("phonemizer", logging.ERROR)


def _read_vocabulary(path: Path) -> dict[str, int]:
    try:
        return dict(json.loads(path.read_bytes())["model"]["vocab"])
    except (KeyError, TypeError, ValueError):
        raise SpeechError(str(path), "has no model.vocab, as Kokoro's tokenizer does") from None


def _read_style(path: Path) -> Array:
    size, wanted = path.stat().st_size, MOST_PHONEMES * STYLE_WIDTH * 4
    if size != wanted:
        shape = f"f32 [{MOST_PHONEMES}, 1, {STYLE_WIDTH}] with no header"
        raise SpeechError(str(path), f"has {size:,} bytes, expected the {wanted:,} of {shape}")
    return np.fromfile(path, "<f4").reshape(MOST_PHONEMES, 1, STYLE_WIDTH)


def _language_of(style: str) -> str:
    return _LANGUAGES.get(style[0], "en-us") if re.match(".[fm]_", style) else "en-us"


def _phonemiser(language: str) -> EspeakBackend:
    EspeakWrapper.set_library(espeakng_loader.get_library_path())
    EspeakWrapper.set_data_path(espeakng_loader.get_data_path())
    try:
        return EspeakBackend(
            language,
            preserve_punctuation=True,
            with_stress=True,
            language_switch="remove-flags",
            logger=_QUIET,
        )
    except RuntimeError:
        raise unexpected("--language", language, "one that espeak-ng has, such as en-us") from None


class KokoroVoice(Voice):
    sample_rate = 24_000
    most_phonemes = MOST_PHONEMES
    input_names = frozenset(["input_ids", "style", "speed"])

    def __init__(
        self, name: str, tokenizer: Path, styles: Sequence[Path], language: str | None
    ) -> None:
        super().__init__(name)
        self._vocabulary = _read_vocabulary(tokenizer)
        self._styles = [_read_style(path) for path in styles]
        self.speakers = {path.stem: number for number, path in enumerate(styles)}
        languages = [language or _language_of(path.stem) for path in styles]
        self.language = languages[0]
        phonemisers = {each: _phonemiser(each) for each in set(languages)}
        self._phonemisers = [phonemisers[each] for each in languages]

    def _phonemes(self, text: str, speaker: int) -> list[list[str]]:
        lines = self._phonemisers[speaker].phonemize([" ".join(text.split())])
        words = "".join(self._known(" ".join(lines), self._vocabulary)).split()
        return [list(" ".join(words))]

    def _feed(self, phonemes: list[str], manner: Manner) -> Feed:
        ids = [self._vocabulary[phoneme] for phoneme in phonemes]
        return {
            "input_ids": np.array([[0, *ids, 0]], np.int64),  # The id 0 marks both ends.
            "style": self._styles[manner.speaker][len(ids) - 1],
            "speed": np.array([manner.speed], np.float32),
        }
