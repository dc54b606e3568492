"""A Piper voice. Its phonemes and ids come from piper-tts itself."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from piper import PhonemeType, PiperConfig
from piper import PiperVoice as FrontEnd

from .problems import SpeechError, not_one_of, unexpected
from .voice import Feed, Manner, Voice

_MOST_SAMPLE_RATE, _MOST_COUNT = 384_000, 1_000_000


def _at(settings: Any, key: str) -> Any:
    for part in key.split("."):
        settings = settings.get(part) if isinstance(settings, dict) else None
    return settings


def _number(text: str) -> float:
    """Parses a whole number as an int, since some tools write 22050 as 22050.0."""
    return int(value) if (value := float(text)).is_integer() else value


def _check(path: Path, settings: Any) -> None:
    """Checks a voice's settings, since Piper itself does not."""

    def expect(key: str, value: object, holds: object, wanted: str) -> None:
        if not holds:
            raise unexpected(f"{path}: {key}", value, wanted)

    def whole(key: str, value: Any, least: int, most: int) -> None:
        holds = type(value) is int and least <= value <= most
        expect(key, value, holds, f"a whole number from {least} to {most:,}")

    def table(key: str) -> dict[str, Any]:
        value: dict[str, Any] = settings.get(key, {})
        expect(key, value, isinstance(value, dict), "an object")
        return value

    whole("audio.sample_rate", _at(settings, "audio.sample_rate"), 1, _MOST_SAMPLE_RATE)
    for key in "num_speakers", "num_symbols":
        whole(key, settings.get(key), 1, _MOST_COUNT)
    voice = _at(settings, "espeak.voice")
    expect("espeak.voice", voice, voice and isinstance(voice, str), "a name")
    for phoneme, ids in (dict.fromkeys("_^$") | table("phoneme_id_map")).items():
        holds = ids and isinstance(ids, list) and all(type(each) is int for each in ids)
        expect(f"phoneme_id_map.{phoneme}", ids, holds, "a list of ids")
    inference = table("inference")
    for key in "noise_scale", "length_scale", "noise_w":
        scale = inference.get(key, 0)
        holds = type(scale) in (int, float) and 0 <= scale <= _MOST_COUNT
        expect(f"inference.{key}", scale, holds, "a number that is not negative")
    for name, number in table("speaker_id_map").items():
        whole(f"speaker_id_map.{name}", number, 0, _MOST_COUNT)
    default = settings.get("default_speaker_id", 0)
    whole("default_speaker_id", default, 0, settings["num_speakers"] - 1)
    kinds = [kind.value for kind in PhonemeType]
    if settings.get("phoneme_type", "espeak") not in kinds:
        raise not_one_of(f"{path}: phoneme_type", settings["phoneme_type"], kinds)


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        settings: dict[str, Any] = json.loads(path.read_bytes(), parse_float=_number)
    except (ValueError, RecursionError) as error:
        raise SpeechError(str(path), f"is not JSON: {error}") from None
    _check(path, settings)
    return settings


class PiperVoice(Voice):
    # Even the longest sentence has fewer phonemes than this, unless it is mostly numbers.
    most_phonemes = 600

    def __init__(self, name: str, settings_file: Path) -> None:
        super().__init__(name)
        settings = _read_settings(settings_file)
        config = self._config = PiperConfig.from_dict(settings)
        self._front_end = FrontEnd(None, config, download_dir=settings_file.parent)
        self.sample_rate = config.sample_rate
        self.language = str(_at(settings, "language.code") or config.espeak_voice)
        names = {number: name for name, number in config.speaker_id_map.items()}
        self.speakers = {names.get(n, str(n)): n for n in range(config.num_speakers)}
        self.default_speaker = config.default_speaker_id
        self.input_names = frozenset(self._feed([], Manner()))
        self._try_front_end(settings_file)

    def _try_front_end(self, path: Path) -> None:
        """Phonemises a letter, so that a voice that cannot read text fails at once."""
        kind = self._config.phoneme_type.value
        try:
            self._front_end.phonemize("a")
        except ImportError as error:
            problem = f"{kind!r} needs one of piper-tts's own extras: {error}"
            raise SpeechError(f"{path}: phoneme_type", problem) from None
        except RuntimeError:
            wanted = "a voice that espeak-ng has, such as en-us"
            raise unexpected(f"{path}: espeak.voice", self._config.espeak_voice, wanted) from None

    def _phonemes(self, text: str, speaker: int) -> list[list[str]]:
        table = self._config.phoneme_id_map
        return [self._known(phonemes, table) for phonemes in self._front_end.phonemize(text)]

    def _feed(self, phonemes: list[str], manner: Manner) -> Feed:
        config, ids = self._config, self._front_end.phonemes_to_ids(phonemes)
        scales = [config.noise_scale, config.length_scale / manner.speed, config.noise_w_scale]
        feed: Feed = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array(scales, np.float32),
        }
        if config.num_speakers > 1:
            feed["sid"] = np.array([manner.speaker], np.int64)
        return feed
