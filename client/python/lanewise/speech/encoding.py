"""Resamples and encodes audio a piece at a time, with FFmpeg's libraries."""

from typing import Any, BinaryIO

import av

from .formats import Format
from .utterance import Samples


class Encoder:
    """Encodes samples into a file. If that can seek, its header gets the true length at the end."""

    def __init__(self, file: "BinaryIO | Outbox", kind: Format, sample_rate: int) -> None:
        # Without "bitexact", each Ogg file would get a random serial number.
        options = {"flush_packets": "1", "fflags": "+bitexact", **kind.container_options}
        self._container: Any = av.open(file, "w", kind.container, container_options=options)
        rates = av.Codec(kind.codec, "w").audio_rates or [sample_rate]
        rate = kind.sample_rate or min(rates, key=lambda each: abs(each - sample_rate))
        self._stream: Any = self._container.add_stream(kind.codec, rate, layout="mono")
        if kind.bit_rate:
            self._stream.bit_rate = kind.bit_rate
        self._sample_rate, self._position = sample_rate, 0

    def write(self, samples: Samples) -> None:
        frame = av.AudioFrame.from_ndarray(samples[None], format="s16", layout="mono")
        frame.sample_rate, frame.pts = self._sample_rate, self._position
        self._position += samples.size
        self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        self._container.mux(self._stream.encode(None))
        self._container.close()


class Outbox:
    """A file that cannot seek, whose bytes are taken out as they are written."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._pieces.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)
