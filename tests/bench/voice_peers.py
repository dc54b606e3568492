"""ONNX Runtime and OpenVINO on an ONNX model, each set up for latency as its docs advise."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import onnxruntime
import openvino

from native import Tensor

# From a model's inputs to its first output.
Runner = Callable[[Mapping[str, Tensor]], Tensor]


def onnx_runtime(model: Path | bytes, threads: int) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)[0]


def open_vino(model: Path | bytes, threads: int) -> Runner:
    core = openvino.Core()
    settings: dict[str, Any] = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    # Otherwise it computes in bf16 where the CPU has that.
    settings["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True)[0]


PEERS = {"ONNX Runtime": onnx_runtime, "OpenVINO": open_vino}
