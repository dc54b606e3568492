"""The audio formats, under the names that OpenAI's API gives them."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Format:
    media_type: str
    container: str  # This and `codec` are FFmpeg's names.
    codec: str
    sample_rate: int | None = None  # By default, the voice's own.
    bit_rate: int | None = None
    container_options: dict[str, str] = field(default_factory=dict)


FORMATS = {
    "mp3": Format("audio/mpeg", "mp3", "libmp3lame", bit_rate=64_000),
    # An Ogg page is written only when it is full, which by default takes a second of audio.
    "opus": Format("audio/opus", "ogg", "libopus", 48_000, 48_000, {"page_duration": "100000"}),
    "aac": Format("audio/aac", "adts", "aac", bit_rate=64_000),
    "flac": Format("audio/flac", "flac", "flac"),
    "wav": Format("audio/wav", "wav", "pcm_s16le"),
    # Raw PCM has no header, and OpenAI's clients assume this rate.
    "pcm": Format("audio/pcm", "s16le", "pcm_s16le", 24_000),
}
