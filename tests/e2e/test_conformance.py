"""ONNX's own cases for every operator in the node table. Each passes, or is refused at load."""

import grpc
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from conformance import cases_by_operator
from graph_runner import assert_close
from operator_table import OPERATORS, PAGE, page_as_it_should_be
from routes import Call, ask

# ONNX has no cases for these. test_operators.py has some.
TESTED_ELSEWHERE = {op for op in OPERATORS if op.startswith("Random")}


def named_arrays(infos, values):
    arrays = (numpy_helper.to_array(v) if hasattr(v, "raw_data") else np.asarray(v) for v in values)
    return dict(zip((info.name for info in infos), arrays, strict=True))


def with_weights(case):
    """Returns the case's model as a real model would have it.

    Every input after the first becomes a constant weight, and outputs that only training needs are
    removed.
    """
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for info, value in list(zip(model.graph.input, case.data_sets[0][0], strict=True))[1:]:
        if not info.type.HasField("tensor_type"):
            continue
        [array] = named_arrays([info], [value]).values()
        model.graph.initializer.append(numpy_helper.from_array(array, info.name))
    if model.graph.node[0].op_type == "LayerNormalization":
        del model.graph.node[0].output[1:], model.graph.output[1:]
    return model


def passes(run, case, model):
    """Runs the case and checks its outputs.

    Returns False if the server refuses it, which is allowed only for a NaN in the input or with a
    message that names what is unsupported.
    """
    try:
        run.upload(model)
    except grpc.RpcError as error:
        refusal = error.details()
    else:
        refusal = None
    if refusal is not None:
        assert "needs what Lanewise lacks: " in refusal or "has opset" in refusal, case.name
        return False
    inputs, outputs = case.data_sets[0]
    feed = named_arrays(model.graph.input, inputs)
    for constant in model.graph.initializer:
        del feed[constant.name]
    if any(x.dtype in (np.float32, np.float64) and np.isnan(x).any() for x in feed.values()):
        assert ask(run.channel, Call("graph", "m", feed, {})) == "INVALID_ARGUMENT"
        return False
    expected = named_arrays(model.graph.output, outputs[: len(model.graph.output)])
    assert_close(run(model, feed), expected, case.name, **tolerances(model, expected))
    return True


def tolerances(model, expected):
    """Returns tolerances that are tighter than ONNX's own 1e-3, except for 16-bit floats."""
    y = next(iter(expected.values()))
    if model.graph.node[0].op_type in ("Cast", "CastLike") or y.dtype.itemsize != 2:
        size = np.abs(y[np.isfinite(y)]).max(initial=1) if y.dtype.kind == "f" else 1
        sums = model.graph.node[0].op_type in ("DFT", "STFT")
        return {"rtol": 1e-5, "atol": 2e-6 * (size if sums else 1)}
    return {"rtol": 2e-3 if y.dtype == np.float16 else 2e-2, "atol": 1e-3}


@pytest.mark.parametrize("op", sorted(set(OPERATORS) - TESTED_ELSEWHERE))
def test_each_case_passes_or_is_refused_at_load(run, op):
    results = []
    for case in cases_by_operator()[op]:
        models = [case.model, with_weights(case)][: len(case.model.graph.input) or 1]
        results.append(max(passes(run, case, model) for model in models))
    print(f"{op}: {sum(results)} of {len(results)} cases pass")
    # Conv is exempt because all its cases are 2-D, and Lanewise has only 1-D convolutions.
    assert any(results) or op == "Conv"


def test_the_manual_has_the_node_table():
    assert PAGE.read_text() == page_as_it_should_be(), "run tests/e2e/operator_table.py"
