"""What every kind of voice has: speakers, a sample rate, and a way from text to model inputs."""

import abc
import logging
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass

from .._arrays import Array
from .problems import not_one_of, unexpected
from .sentences import cut_point

_LOG = logging.getLogger(__name__)
SLOWEST, FASTEST = 0.25, 4
# A caller can give any character as a phoneme, and must not be able to fill the log with them.
_MOST_REPORTED = 20

Feed = dict[str, Array]


@dataclass(frozen=True)
class Manner:
    """How a text is to be spoken."""

    speaker: int = 0
    speed: float = 1
    seed: int | None = None
    volume: float = 1
    pause: float = 0  # Seconds between sentences.


def checked_speed(speed: object) -> float:
    if isinstance(speed, int | float) and speed is not True and SLOWEST <= speed <= FASTEST:
        return speed
    raise unexpected("speed", speed, f"a number from {SLOWEST} to {FASTEST}")


def checked_seed(seed: object) -> int | None:
    if seed is None or (type(seed) is int and -(2**63) <= seed < 2**63):
        return seed
    raise unexpected("seed", seed, "a whole number that fits in 64 bits")


class Voice(abc.ABC):
    name: str  # On a remote server, its model has this name too.
    language: str  # Such as "en_US".
    sample_rate: int
    speakers: Mapping[str, int]  # Every speaker's number, by its name or else by that number.
    default_speaker: int = 0
    input_names: frozenset[str]
    most_phonemes: int  # The most that one run of the model is given.

    def __init__(self, name: str) -> None:
        self.name = name
        self._reported: set[str] = set()

    @abc.abstractmethod
    def _phonemes(self, text: str, speaker: int) -> list[list[str]]:
        """Returns the phonemes of each sentence in `text`, without any that the voice lacks."""

    @abc.abstractmethod
    def _feed(self, phonemes: list[str], manner: Manner) -> Feed:
        """Returns the model's inputs for one sentence's phonemes."""

    def feeds(self, text: str, manner: Manner) -> list[Feed]:
        """Returns the model's inputs for each run that a short text needs. Not thread-safe."""
        text = text.strip()
        runs = self._phonemes(text, manner.speaker)
        if len(text) > 1 and any(len(run) > self.most_phonemes for run in runs):
            # The text is cut, and not its phonemes, since espeak-ng drops the end of a clause that
            # has over a thousand. Fifteen six-digit numbers come close to that.
            cut = cut_point(text, len(text) // 2)
            return self.feeds(text[:cut], manner) + self.feeds(text[cut:], manner)
        return [self._feed(run, manner) for run in runs if any(map(str.isalnum, run))]

    def speaker(self, choice: object) -> int:
        """The number of a speaker who is given by name or by number. None gives the default."""
        if choice is None:
            return self.default_speaker
        if type(choice) in (int, str):
            numbers = {str(number): number for number in self.speakers.values()}
            if (found := (numbers | dict(self.speakers)).get(str(choice))) is not None:
                return found
        raise not_one_of("speaker", choice, self.speakers)

    def _known(self, phonemes: Iterable[str], table: Container[str]) -> list[str]:
        """Leaves out the phonemes that the voice lacks, and reports each of those once."""
        known = []
        for phoneme in phonemes:
            if phoneme in table:
                known.append(phoneme)
            elif phoneme not in self._reported and len(self._reported) < _MOST_REPORTED:
                self._reported.add(phoneme)
                _LOG.warning("%s lacks the phoneme %a, which is skipped", self.name, phoneme)
        return known
