"""A small voice as Piper publishes one: an ONNX file, with its config beside it."""

import json

from graphs import small_voice

SYMBOLS = "_^$ .ˈbdhklmnstwaeiouəɪɛʊɜː"  # noqa: RUF001
# Each id lasts 2 frames of 4 samples, so a sentence of 200 ids lasts 0.2 s.
SAMPLES_PER_ID, SAMPLE_RATE = 8, 8000
CONFIG = {
    "audio": {"sample_rate": SAMPLE_RATE},
    "inference": {"noise_scale": 0.5, "length_scale": 2},
    "phoneme_id_map": {symbol: [number] for number, symbol in enumerate(SYMBOLS)},
    "num_symbols": 30,
    "num_speakers": 3,
}


def write_voice(path, config=CONFIG):
    """Writes the voice and its config. `config` may also be raw bytes, or None for no config."""
    path.write_bytes(small_voice().SerializeToString())
    if config is not None:
        text = config if isinstance(config, bytes) else json.dumps(config).encode()
        path.with_name(path.name + ".json").write_bytes(text)
    return path
