"""Kokoro as it is published, with inputs from kokoro-onnx's text front end."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from kokoro_onnx.tokenizer import Tokenizer
from numpy.typing import NDArray

RATE = 24_000
_GENERATOR = "/decoder/decoder/generator"
# Maps the name of each stage of the model to the node that ends it.
STAGES = {
    "text encoder": "/encoder/text_encoder/Transpose_2",
    "ALBERT": "/encoder/bert_encoder/Add",
    "prosody encoder": "/encoder/Transpose",
    "durations": "/encoder/predictor/ReduceSum",
    "pitch": "/encoder/F0_proj/Conv",
    "energy": "/encoder/N_proj/Conv",
    "phases": f"{_GENERATOR}/m_source/l_sin_gen/Transpose_3",
    "source": f"{_GENERATOR}/m_source/l_tanh/Tanh",
    "source's spectrum": f"{_GENERATOR}/STFT",
    "its sizes and angles": f"{_GENERATOR}/Concat_3",
    "decoder": "/decoder/decoder/decode.3/Div_4",
    "generator's first half": f"{_GENERATOR}/Div_2",
    "its second half": f"{_GENERATOR}/conv_post/Conv",
}


def download(name: str = "model") -> Path:
    return Path(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{name}.onnx"))


def styles() -> NDArray[np.float32]:
    """Returns style vectors [510, 1, 256]: random, unless KOKORO_STYLES names a voice file."""
    if path := os.environ.get("KOKORO_STYLES"):
        return np.fromfile(path, np.float32).reshape(-1, 1, 256)
    return np.random.default_rng(0).standard_normal((510, 1, 256), np.float32) / np.float32(50)


def inputs_for(text: str, speed: float = 1.0) -> dict[str, NDArray[Any]]:
    tokenizer = Tokenizer()
    return inputs_of(tokenizer.tokenize(tokenizer.phonemize(text)), speed)


def inputs_of(ids: list[int], speed: float = 1.0) -> dict[str, NDArray[Any]]:
    style, speeds = styles()[len(ids) - 1], np.array([speed], np.float32)
    return {"input_ids": np.array([[0, *ids, 0]]), "style": style, "speed": speeds}


def in_stages(*, apart: bool) -> Any:
    """The model with each stage's result as another output.

    If they are `apart`, later stages do not read that result, but an input called "given STAGE".
    """
    model = onnx.load(download())
    graph, floats = model.graph, onnx.TensorProto.FLOAT
    results = {node.name: node.output[0] for node in graph.node}
    given = {results[node]: f"given {stage}" for stage, node in STAGES.items() if apart}
    for node in graph.node:
        node.input[:] = [given.get(name, name) for name in node.input]
    graph.input.extend(onnx.helper.make_tensor_value_info(v, floats, None) for v in given.values())
    for stage, node in STAGES.items():
        graph.node.append(onnx.helper.make_node("Identity", [results[node]], [stage]))
        graph.output.append(onnx.helper.make_tensor_value_info(stage, floats, None))
    return model
