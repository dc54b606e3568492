"""Seeds the fuzzers and runs them side by side. Corpora and findings stay in the build folder."""

import argparse
import importlib
import io
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

ROOT = Path(__file__).resolve().parents[2]
FLOATS = np.linspace(-1, 1, 96, dtype=np.float32)
TENSORS: dict[str, Any] = {
    "w0": FLOATS.reshape(24, 4),
    "w1": FLOATS.reshape(24, 4),
    "dw": FLOATS[:12].reshape(4, 1, 3).astype(np.float16),
    "dw2": FLOATS[:36].reshape(4, 1, 3, 3),
    "b": FLOATS[:24].astype(np.float64),
    "data": np.arange(8, dtype=np.int8).reshape(2, 1, 4),
    "indices": np.array([0, 0], np.int32),
    "indptr": np.array([0, 1, 1, 2]),
}
INDEX = {"indices": "indices", "indptr": "indptr", "shape": [3, 4]}
BLOCK = [
    {"depthwise": {"weight": "dw", "pads": [1, 1]}},
    {"layer_norm": {}},
    {"dense": {"weight": "w*"}},
    {"dense": {"weight": "w*", "layout": "KN"}},
    {"residual": "x", "name": "x"},
]
OPS: dict[str, Any] = {
    "h": {"heads": {"weight": "w*", "layout": "VD", "count": 2, "screen": True, "embedding": "w*"}},
    "b": {"chain": {"channels_first": True, "steps": [{"repeat": {"count": 2, "steps": BLOCK}}]}},
    "v": {"chain": {"steps": [{"conv": {"weight": "dw", "groups": 2, "stride": [2]}}]}},
    "d": {"dense": {"weight": "w0", "bias": "b", "activation": "gelu", "precision": "int8"}},
    "c": {"depthwise": {"weight": "dw", "stride": [2], "dilation": [3], "pads": [6, 1]}},
    "t": {"depthwise": {"weight": "dw", "stride": [2], "transposed": True, "output_padding": 1}},
    "i": {"depthwise": {"weight": "dw2", "pads": [1, 1, 1, 1], "channels_last": False}},
    "s": {"sparse": {"weight": "data", **INDEX, "weight_scale": 0.5, "x_zero_point": 3}},
    "q": {"sparse": {"weight": "w0", "bias": "b", "x_scale": 0.1, "kernel": "dense"}},
}
MODELS = [{"name": name, "file": "weights.safetensors", **op} for name, op in OPS.items()]
MODELS.append({"name": "f", "file": "frame", "predictor": {"precision": "int8"}})


def tensor(*shape: int) -> str:
    return f'{{dtype: DATA_TYPE_F32 shape: {list(shape)} data: "{"????" * int(np.prod(shape))}"}}'


def ids(*shape: int) -> str:
    return tensor(*shape).replace("F32", "INT32").replace("????", r"\001\000\000\000")


def requests() -> Iterator[bytes]:
    draw = f'model: "h" x {tensor(1, 4)} temperature: 2 top_p: 0.9 seed: 1 counter {ids(1)}'
    draw += f' repetition_penalty: 1.1 history {ids(3)} embed: "sum" forced {ids(1, 2)}'
    dense = f'model: "d" x {tensor(2, 4)} residual {tensor(2, 24)} output_dtype: DATA_TYPE_F16'
    run = f'model: "h" inputs {{name: "x" tensor {tensor(1, 2, 4)}}}'
    infer = 'model_name: "h" id: "a" outputs {name: "index"} inputs {name: "x" datatype: "FP32"'
    infer += ' shape: [1, 4] contents {fp32_contents: [1, 2, 3, 4]}} parameters {key: "top_k"'
    infer += " value {int64_param: 2}}"
    # Each number is the RPC's index in request_fuzzer.cc's list of methods.
    for number, message, text in [
        (0, "HeadArgmax", f'model: "h" x {tensor(2, 4)} heads: [1, 0] banned: [3] top_k: 2'),
        (0, "HeadArgmax", draw),
        (1, "Dense", dense),
        (2, "DepthwiseConv", f'model: "c" x {tensor(1, 4, 9)} stream: true'),
        (2, "DepthwiseConv", f'model: "t" x {tensor(2, 4, 3)} final: true'),
        (2, "DepthwiseConv", f'model: "i" x {tensor(1, 2, 2, 7)}'),
        (3, "SparseMatmul", f'model: "s" x {tensor(3, 4)} x_scale: 0.1 y_scale: 2 y_zero_point: 1'),
        (4, "Chain", f'model: "b" x {tensor(1, 4, 9)} stream: true'),
        (
            5,
            "PredictFrame",
            f'model: "f" x {tensor(1, 40)} first_code {ids(1)} top_k: 3 logits: true',
        ),
        (6, "Elementwise", f'op: "min" a {tensor(2, 9)} b {tensor(2, 9)}'),
        (7, "Reduce", f'op: "error_count" a {tensor(2, 9)} b {tensor(2, 9)} threshold: 1'),
        (7, "Reduce", f'op: "argmax" a {tensor(9, 3)} whole: true'),
        (8, "Matmul", f"a {tensor(2, 1, 4, 3)} b {tensor(3, 4, 2)} transpose_a: true"),
        (9, "Run", run + ' parameters {key: "top_k" value {int_value: 2}}'),
        (10, "Stream", f"id: 7 timeout_ms: 9000 dense {{{dense}}}"),
        (11, "ModelInfer", infer),
        (12, "ModelInfer", infer),
    ]:
        package = "inference" if number > 10 else "lanewise.v1"
        command = ["protoc", f"--encode={package}.{message}Request"]
        command += ["inference/open_inference.proto", "lanewise/v1/service.proto"]
        encoded = subprocess.check_output(command, input=text.encode(), cwd=ROOT / "proto")
        yield bytes([number]) + encoded


def numpy_files() -> Iterator[bytes]:
    for array in [FLOATS[:4], np.asfortranarray(TENSORS["dw"]), FLOATS[:3].astype(">f8")]:
        files = [io.BytesIO() for _ in range(3)]
        np.save(files[0], array)
        np.savez(files[1], w=array, note="text")
        np.savez_compressed(files[2], w0=array, w1=array)
        yield from (file.getvalue() for file in files)


def onnx_files() -> Iterator[bytes]:
    """Small graphs of every operator."""
    graphs = importlib.import_module("graphs")
    yield graphs.small_voice(width=1).SerializeToString()
    yield graphs.styled_voice(width=2).SerializeToString()
    for seed in range(20):
        yield graphs.tangle(seed, 2, 3, width=4)[0].SerializeToString()
    for cases in importlib.import_module("conformance").cases_by_operator().values():
        yield from (case.model.SerializeToString() for case in cases)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("seconds", type=int, nargs="?", default=600)
    args = parser.parse_args()
    folder = args.build.resolve() / "fuzzing"
    folder.mkdir(exist_ok=True)
    (folder / "weights.safetensors").write_bytes(save(TENSORS))
    sys.path.insert(0, str(ROOT / "tests" / "e2e"))
    importlib.import_module("predictors").Predictor("qwen").save(folder / "frame")
    (folder / "models.json").write_text(json.dumps({"models": MODELS}))
    seeds = {
        "graph": list(onnx_files()),
        "manifest": [json.dumps({"models": [model]}).encode() for model in MODELS],
        "npy": list(numpy_files()),
        "request": list(requests()),
        "safetensors": [save({"a": TENSORS["data"], "b": FLOATS[:2]}, {"format": "pt"})],
    }
    running = {}
    for name, inputs in seeds.items():
        (folder / name).mkdir(exist_ok=True)
        for number, contents in enumerate(inputs):
            (folder / name / f"seed{number}").write_bytes(contents)
        command = [str(folder.parent / "bin" / f"fuzz_{name}"), name, f"-artifact_prefix={name}-"]
        command += [f"-max_total_time={args.seconds}", "-timeout=20"]
        command += [f"-max_len={32768 if name == 'graph' else 4096}"]
        with (folder / f"{name}.log").open("w") as log:
            running[name] = subprocess.Popen(command, cwd=folder, stderr=log)
    for name, fuzzer in running.items():
        fuzzer.wait()
        lines = (folder / f"{name}.log").read_text(errors="replace").splitlines()
        print(f"{name}:", *lines[-60 if fuzzer.returncode else -1 :], sep="\n  ")
    return int(any(fuzzer.returncode for fuzzer in running.values()))


if __name__ == "__main__":
    sys.exit(main())
