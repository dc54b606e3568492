"""The error for a mistake that the user or the caller can mend."""

import itertools
from collections.abc import Collection

_MOST_LISTED = 40


class SpeechError(Exception):
    """A mistake in a request. The message is one line, and starts with the wrong field's name."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field


def unexpected(field: str, value: object, expected: str) -> SpeechError:
    """Makes the error for a wrong value, quoted and shortened so that it cannot forge a log."""
    return SpeechError(field, f"got {value!r:.80}, expected {expected}")


def not_one_of(field: str, value: object, choices: Collection[str]) -> SpeechError:
    listed = ", ".join(itertools.islice(choices, _MOST_LISTED))
    more = f" and {len(choices) - _MOST_LISTED} more" if len(choices) > _MOST_LISTED else ""
    return unexpected(field, value, f"one of {listed}{more}")


def nothing_to_say(field: str) -> SpeechError:
    return SpeechError(field, "has nothing to say; expected words or numbers that the voice reads")


def check_length(field: str, length: int, most: int) -> None:
    if length > most:
        raise SpeechError(field, f"has {length:,} characters, and the limit is {most:,}")
