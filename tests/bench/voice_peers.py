"""ONNX Runtime and OpenVINO on an ONNX model, each set up for latency as its docs advise."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import openvino

from native import Tensor

# A function that takes a model's inputs and returns its first output.
Runner = Callable[[Mapping[str, Tensor]], Tensor]
# A function that takes a model's inputs and returns all its outputs, which the next call may
# overwrite.
FullRunner = Callable[[Mapping[str, Tensor]], Sequence[Tensor]]


def onnx_runtime_outputs(model: Path | bytes, threads: int, batch: int | None = None) -> FullRunner:
    """`batch` fixes the inputs' first axis, which the file must call "batch"."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if batch:
        options.add_free_dimension_override_by_name("batch", batch)
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return partial(session.run, None)


def open_vino_outputs(model: Path | bytes, threads: int, batch: int | None = None) -> FullRunner:
    core = openvino.Core()
    settings: dict[str, Any] = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    # Without this, OpenVINO computes in bf16 on CPUs that support it.
    settings["INFERENCE_PRECISION_HINT"] = "f32"
    graph = core.read_model(model)
    if batch:
        free = [each for each in graph.inputs if each.partial_shape.is_dynamic]
        graph.reshape({x: openvino.PartialShape([batch, *list(x.partial_shape)[1:]]) for x in free})
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()


def onnx_runtime(model: Path | bytes, threads: int) -> Runner:
    run = onnx_runtime_outputs(model, threads)
    return lambda feed: run(feed)[0]


def open_vino(model: Path | bytes, threads: int) -> Runner:
    run = open_vino_outputs(model, threads)
    return lambda feed: run(feed)[0]


PEERS = {"ONNX Runtime": onnx_runtime, "OpenVINO": open_vino}
FULL_PEERS = {"ONNX Runtime": onnx_runtime_outputs, "OpenVINO": open_vino_outputs}
