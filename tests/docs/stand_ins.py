"""Small seeded files and values, under the names that the manual's examples take for granted."""

import json
from types import SimpleNamespace

import numpy as np
from safetensors.numpy import save_file

import chains
from codecs_made import Mimi
from graphs import sentence
from harness import gaussian, write_manifest
from manual import EXAMPLES, ROOT
from predictors import Predictor
from voice_files import write_voice

WIDTH = 1024
C = chains.C
QWEN = "Qwen3-TTS-12Hz-0.6B-Base"
MODEL = {
    **{f"talker.code_predictor.lm_head.{i}.weight": (64, WIDTH) for i in range(15)},
    "pwconv1.weight": (8, C),
    "pwconv1.bias": (8,),
    "dwconv.weight": (C, 1, 7),
    "dwconv.bias": (C,),
    "norm.weight": (C,),
    "gate_up.weight": (16, C),
    "down.weight": (C, 8),
}
WHISPER = {"model.decoder.embed_tokens.weight": (500, 384)}
NET = {"fc.weight": (8, C), "fc.bias": (8,)}


def seeded(shapes):
    return {name: gaussian(seed, *shape) for seed, (name, shape) in enumerate(shapes.items())}


PREDICTOR = Predictor("qwen", input_width=WIDTH)
CODEC = Mimi()
ARRAYS = {
    **seeded({"x": (1, WIDTH), "hidden": (1, WIDTH), "features": (1, C, 40)}),
    **seeded({"a": (1, C, 9), "b": (1, C, 9), "scores": (7,), "labels": (7,)}),
    "heads": np.array([0, 3]),
    "first": np.array([5]),
    "frames": CODEC.codes(9),
}


def models_of(example):
    """Returns the models of a JSON example, which is a whole manifest or a single model's entry."""
    parsed = json.loads(example)
    return parsed.get("models", [parsed])


def write_files(folder):
    """Writes the stand-in files, and returns a manifest of the models that the manual shows.

    Those are the models of the JSON examples and of docs/manifests.
    """
    save_file(chains.W | seeded(MODEL), folder / "model.safetensors")
    save_file(seeded({"weight": (8, C), "bias": (8,)}), folder / "pruned.safetensors")
    (folder / "whisper-tiny").mkdir()
    save_file(seeded(WHISPER), folder / "whisper-tiny" / "model.safetensors")
    CODEC.save(folder / "mimi")
    write_voice(folder / "en_US-ljspeech-medium.onnx")
    (folder / "sentences.txt").write_text("The rain stopped, and we all walked down to the sea.\n")
    PREDICTOR.save(folder / QWEN, generation={})
    for name, array in ARRAYS.items():
        np.save(folder / f"{name}.npy", array)

    texts = [example.text for example in EXAMPLES if example.language == "json"]
    texts += [path.read_text() for path in sorted(ROOT.glob("docs/manifests/*.json"))]
    models = [{"name": "frame", "file": QWEN, "predictor": {}}]
    models += [model for text in texts for model in models_of(text)]
    return write_manifest(folder, *{model["name"]: model for model in models}.values())


def variables():
    return {
        "hidden": ARRAYS["hidden"],
        "features": ARRAYS["features"],
        "feed": sentence(5),
        "talker": lambda x: (x, ARRAYS["first"]),
        "prompt": ARRAYS["hidden"],
        "text": gaussian(1, 2, WIDTH),
        "pad": gaussian(2, WIDTH),
        "max_frames": 3,
        "end_code": 0,
        "frames": list(gaussian(0, 3, 1, C)),
        "chunks": [ARRAYS["a"], ARRAYS["b"]],
        "code_chunks": np.split(ARRAYS["frames"], 3, 2),
        "play": lambda audio: None,
        "mimi": SimpleNamespace(
            state_dict=lambda: CODEC.tensors, config=SimpleNamespace(to_dict=lambda: CODEC.config)
        ),
        "net": SimpleNamespace(state_dict=lambda: seeded(NET)),
        "tts": SimpleNamespace(
            state_dict=lambda: PREDICTOR.tensors,
            config=SimpleNamespace(to_dict=lambda: PREDICTOR.config),
        ),
    }
