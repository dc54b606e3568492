"""The voices that `serve` has. A request's voice is only ever looked up here."""

import argparse
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .loading import LoadedVoice
from .problems import not_one_of, unexpected
from .utterance import Utterance
from .voice import Manner

# OpenAI's voices. They stand for the default voice, since some clients send no other name.
_OPENAI_VOICES = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse"


class BusyError(Exception):
    """The server is already speaking as many requests as it is allowed to."""


@dataclass(frozen=True)
class Choice:
    loaded: LoadedVoice
    speaker: int


class Catalog:
    def __init__(self, voices: Sequence[LoadedVoice], args: argparse.Namespace) -> None:
        self.voices = voices
        self.max_characters: int = args.max_characters
        self._volume, self._pause = args.volume, args.pause
        self._max_requests, self._requests = args.max_requests, 0
        # Each voice, and as VOICE:SPEAKER each speaker of one that has several.
        self.listed: dict[str, Choice] = {}
        for loaded in voices:
            voice = loaded.voice
            self.listed[voice.name] = Choice(loaded, voice.default_speaker)
            for name, number in voice.speakers.items() if len(voice.speakers) > 1 else ():
                self.listed[f"{voice.name}:{name}"] = Choice(loaded, number)
        self._default = self.listed[voices[0].voice.name]
        self._aliases = dict.fromkeys(_OPENAI_VOICES.split(), self._default)
        for alias in args.alias:
            name, equals, meaning = alias.partition("=")
            if not name or not equals:
                raise unexpected("--alias", alias, "NAME=VOICE")
            self._aliases[name] = self.choose(meaning)

    def choose(self, name: object, speaker: object = None) -> Choice:
        """Looks up a voice and a speaker. With no name, it takes the first voice."""
        if name is None:
            choice = self._default
        elif not isinstance(name, str):
            raise not_one_of("voice", name, self.listed)
        elif found := self.listed.get(name) or self._aliases.get(name):
            choice = found
        elif (stem := name.rpartition(":")[0]) in self.listed:
            choice = self.choose(stem, name.rpartition(":")[2])
        else:
            raise not_one_of("voice", name, self.listed)
        if speaker is None:
            return choice
        return Choice(choice.loaded, choice.loaded.voice.speaker(speaker))

    def name_for_language(self, language: str) -> str:
        """The first voice for that language and region, or else for that language."""
        tags = {x.voice.name: x.voice.language.lower().replace("-", "_") for x in self.voices}
        wanted = language.lower().replace("-", "_")
        names = [name for name, tag in tags.items() if tag == wanted]
        names += [name for name, tag in tags.items() if tag.split("_")[0] == wanted.split("_")[0]]
        if not names:
            raise not_one_of("language", language, sorted({x.voice.language for x in self.voices}))
        return names[0]

    def utterance(self, choice: Choice, speed: float = 1, seed: int | None = None) -> Utterance:
        manner = Manner(choice.speaker, speed, seed, self._volume, self._pause)
        return Utterance(choice.loaded, manner)

    @contextlib.contextmanager
    def one_request(self) -> Iterator[None]:
        if self._requests >= self._max_requests:
            raise BusyError(f"{self._requests} requests are being spoken, which is --max-requests")
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1
