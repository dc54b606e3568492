"""ONNX Runtime as its docs advise: constant weights, which it prepacks, and full optimisation."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnxruntime
from onnx import helper, numpy_helper

from native import Tensor


def open_session(
    nodes: Sequence[Any],
    weights: Mapping[str, Tensor],
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    threads: int,
    shares_cores: bool = False,
) -> Any:
    """`inputs` are examples, which fix the shapes."""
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
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Layers take turns, and one session's idle threads must not spin against the next one's.
    options.add_session_config_entry("session.force_spinning_stop", str(int(shares_cores)))
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
