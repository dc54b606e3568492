"""Voices with Piper's and Kokoro's inputs, whose samples spell out the ids that they were given."""

import json

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from piper.phoneme_ids import DEFAULT_PHONEME_ID_MAP

from graphs import FLOAT, INT64, Graph
from piper_voices import voice_with

SPEAKERS = {"ann": 0, "bob": 1, "<b>cy</b>": 2, "dee": 3}
# At normal speed, an id lasts this many samples.
SAMPLES = 4
START, END = 1, 2  # Piper's ids for the ends of a sentence.


def spelled(g, ids, speaker, length_scale):
    """Each sample is (256 * speaker + id) / 1024."""
    x = g.Div(g.Add(g.Cast(ids, to=1), g.Mul(speaker, 256.0)), 1024.0)
    length = g.Mul(length_scale, float(SAMPLES))
    places = g.Range(0.0, g.Mul(g.Cast(g.Gather(g.Shape(x), 1), to=1), length), 1.0)
    return g.Gather(x, g.Cast(g.Div(places, length), to=7), axis=1)


def write_piper(path, **settings):
    g = Graph()
    ids = g.input("input", INT64, 1, "phonemes")
    g.input("input_lengths", INT64, 1)
    scales = g.input("scales", FLOAT, 3)
    speaker = g.Cast(g.input("sid", INT64, 1), to=1) if settings.get("speaker_id_map") else 0.0
    onnx.save(g.model(output=spelled(g, ids, speaker, g.Gather(scales, 1))), path)
    usual = {"audio": {"sample_rate": 22_050}, "espeak": {"voice": "en-us"}, "num_speakers": 1}
    usual |= {"num_symbols": 256, "phoneme_id_map": DEFAULT_PHONEME_ID_MAP}
    path.with_suffix(".onnx.json").write_text(json.dumps(usual | settings))
    return path


def write_kokoro(folder):
    """Writes a Kokoro voice with the published tokenizer, laid out as Kokoro's repository is."""
    g = Graph()
    ids = g.input("input_ids", INT64, 1, "phonemes")
    g.input("style", FLOAT, 1, 256)
    speed = g.Gather(g.input("speed", FLOAT, 1), 0)
    (folder / "onnx").mkdir()
    path = folder / "onnx" / "model.onnx"
    onnx.save(g.model(waveform=spelled(g, ids, 0.0, g.Div(1.0, speed))), path)
    tokenizer = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "tokenizer.json")
    (folder / "tokenizer.json").symlink_to(tokenizer)
    return path


def write_style(path):
    """Writes a Kokoro style file in which each row is filled with its own row number."""
    np.arange(510, dtype="<f4").repeat(256).tofile(path)
    return path


def ids_in(samples, speaker=0):
    return (np.round(samples[::SAMPLES] / 32767 * 1024).astype(int) - 256 * speaker).tolist()


def pipers_ids(path, text):
    """Returns the ids from Piper's own front end for the whole text, with its sentences joined."""
    voice = voice_with(path, None)
    return [n for each in voice.phonemize(text) if each for n in voice.phonemes_to_ids(each)]
