"""Cuts text into sentences of bounded length. The cuts do not depend on how the text arrives."""

import re
from collections.abc import Iterator

from sentence_stream import SentenceBoundaryDetector

# About 25 s of speech. A model's time to first audio and its memory grow with the sentence.
MOST_CHARACTERS = 400
# espeak-ng takes some control characters as commands, and cannot be given half a surrogate pair.
_UNSPEAKABLE = re.compile("[\x00-\x09\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff\ufeff]")
# The voices' own front ends read on after an ellipsis.
_ELLIPSIS = re.compile(r"(\.\.\.|…)\W*$")
# Piper takes what is between double brackets as phonemes, and must be given both pairs.
_OPEN_PHONEMES = re.compile(r"\[\[(?!.*\]\])", re.DOTALL)
_CLAUSE_ENDS = frozenset(".!?…,;:—、，；：")  # noqa: RUF001


def cut_point(text: str, most: int) -> int:
    """How much to take of a text that is longer than `most`: whole clauses, or else whole words."""
    spaces = [at for at in range(1, most + 1) if text[at].isspace()]
    # A comma with no space after it may be inside a number, unless the script has no spaces.
    ends = spaces or range(1, most + 1)
    clauses = [at for at in ends if at > most // 3 and text[at - 1] in _CLAUSE_ENDS]
    return (clauses or ends)[-1]


class Splitter:
    """Give it each chunk of a text, and then finish. The pieces, joined, are the text."""

    def __init__(self) -> None:
        self._restart()

    def _restart(self) -> None:
        self._detector = SentenceBoundaryDetector()
        self._held = ""  # What the detector has been given, and no piece has had yet.
        self._passed = 0  # How much of that the detector has given back.

    def add(self, chunk: str) -> Iterator[str]:
        chunk, start = _UNSPEAKABLE.sub(" ", chunk), 0
        while start < len(chunk):
            end = start + MOST_CHARACTERS + 1 - len(self._held)
            yield from self._detect(chunk[start:end])
            start = end
            if len(self._held) > MOST_CHARACTERS:
                held, cut = self._held, cut_point(self._held, MOST_CHARACTERS)
                self._restart()
                yield held[:cut]
                yield from self._detect(held[cut:])

    def finish(self) -> Iterator[str]:
        held = self._held
        self._restart()
        if held:
            yield held

    def _detect(self, text: str) -> Iterator[str]:
        self._held += text
        for sentence in self._detector.add_chunk(_without_asterisks(text)):
            end = _without_asterisks(self._held).index(sentence, self._passed) + len(sentence)
            if _ELLIPSIS.search(sentence) or _OPEN_PHONEMES.search(self._held, 0, end):
                self._passed = end
                continue
            piece, self._held, self._passed = self._held[:end], self._held[end:], 0
            yield piece


def _without_asterisks(text: str) -> str:
    """Hides asterisks from the sentence detector, which would drop them as Markdown."""
    return text.replace("*", "#")


def split(text: str) -> Iterator[str]:
    splitter = Splitter()
    yield from splitter.add(text)
    yield from splitter.finish()
