"""Graphs that a suite writes, in ONNX Runtime and OpenVINO.

Both are set up as their docs advise: constant weights, which they prepack, and full optimisation.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import onnxruntime
from onnx import helper, numpy_helper

from native import Tensor
from voice_peers import FullRunner, open_vino_outputs

RUNTIMES = ["onnxruntime", "openvino"]


def model_bytes(
    nodes: Sequence[Any],
    weights: Mapping[str, Tensor],
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
) -> bytes:
    """Serialises an ONNX model of `nodes`. `inputs` holds example tensors, which fix the shapes."""
    graph = helper.make_graph(
        nodes,
        "bench",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
        ir_version=10,
    )
    return bytes(model.SerializeToString())


def open_session(
    nodes: Sequence[Any],
    weights: Mapping[str, Tensor],
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    threads: int,
    shares_cores: bool = False,
) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # With `shares_cores`, several sessions run in turn. One session's idle threads must then stop
    # spinning, or they would take cores from the next.
    options.add_session_config_entry("session.force_spinning_stop", str(int(shares_cores)))
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(
        model_bytes(nodes, weights, inputs, outputs), options, ["CPUExecutionProvider"]
    )


def runner(
    library: str,
    nodes: Sequence[Any],
    weights: Mapping[str, Tensor],
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    threads: int,
    shares_cores: bool = False,
) -> FullRunner:
    """`library` is one of RUNTIMES."""
    if library == "openvino":
        return open_vino_outputs(model_bytes(nodes, weights, inputs, outputs), threads)
    return partial(open_session(nodes, weights, inputs, outputs, threads, shares_cores).run, None)
