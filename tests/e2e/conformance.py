"""ONNX's own conformance cases, for the operators in the node table."""

import functools
import importlib
import warnings
from pathlib import Path

from onnx.backend.test.case import node as node_cases

from operator_table import OPERATORS

# The modules of cases that are not named after their operators.
OTHER_MODULES = {"batchnorm", "instancenorm", "rangeop"}


@functools.cache
def cases_by_operator():
    """Loads cases only for the operators that Lanewise has, since all would take a minute."""
    wanted = {op.lower() for op in OPERATORS} | OTHER_MODULES
    with warnings.catch_warnings(action="ignore"):
        for path in Path(node_cases.__file__).parent.glob("*.py"):
            if path.stem.replace("_", "") in wanted:
                importlib.import_module(f"{node_cases.__name__}.{path.stem}")
    cases = {}
    for case in node_cases._NodeTestCases:
        if len(case.model.graph.node) == 1:
            # A case names the opset in which its operator last changed, which may be older than 11,
            # the oldest that Lanewise loads.
            case.model.opset_import[0].version = max(case.model.opset_import[0].version, 11)
            cases.setdefault(case.model.graph.node[0].op_type, []).append(case)
    return cases
