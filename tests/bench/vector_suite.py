"""The `vector` suite: elementwise and reduce beside NumPy and PyTorch, and then matmul.

Ours is timed by the reply's compute_us.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from matmul_cases import matmul_cases
from native import Bench, Tensor
from served import Served, compute_us
from timing import Case, Cases, Contender, Row, Work, same_cores

# The size of one input in bytes. The first fits in the L2 cache, and the second in no cache. Two
# inputs must fit in one request.
SIZES = {"256 KiB": 1 << 18, "112 MiB": 112 << 20}
PAIRS = {"multiply": "multiply", "add": "add", "subtract": "subtract"}
PAIRS |= {"min": "minimum", "max": "maximum"}
# Sending the large inputs takes a second, so a turn may be a single call.
TIMING: Row = {"times_every_library": True, "turn_calls": 1, "our_time_us": compute_us}


def operands(dtype: str, size: int) -> Tensor:
    return np.random.default_rng(0).random((2, size // np.dtype(dtype).itemsize), np.dtype(dtype))


def elementwise(served: Served, op: Any, dtype: str, size: int, scalar: bool) -> Case:
    """Builds an elementwise case.

    The server writes its result over the `a` that has just arrived. So the peers may do the same
    with a fresh copy of `a`, or else write into another array. Neither way allocates.
    """
    a, b = operands(dtype, size)
    y, fresh = np.empty_like(a), a.copy()
    others = [] if op == "square" else [np.array(b[0]) if scalar else b]
    name = PAIRS.get(op, op)
    expected = getattr(np, name)(a, *others)
    ours = partial(served.client.elementwise, op, a, *others)

    def peer(library: Any, wrap: Callable[[Tensor], Any], first: Tensor, out: Tensor) -> Contender:
        run = partial(getattr(library, name), *map(wrap, [first, *others]), out=wrap(out))
        return lambda _: run()

    peers = {
        "NumPy: into another array": peer(np, np.asarray, a, y),
        "NumPy: in place": peer(np, np.asarray, fresh, fresh),
        "PyTorch: into another array": peer(torch, torch.from_numpy, a, y),
        "PyTorch: in place": peer(torch, torch.from_numpy, fresh, fresh),
    }
    refresh = partial(np.copyto, fresh, a)

    def check(_: int, found: Any) -> None:
        assert np.array_equal(getattr(found, "y", found), expected)
        y.fill(np.nan)
        refresh()

    work = Work(sum(each.nbytes for each in [a, *others]), 0)
    return Case(lambda _: ours(), peers, check, work, before_each=refresh, **TIMING)


def reduce(served: Served, op: Any, dtype: str, size: int, length: int | None) -> Case:
    """Builds a case that reduces rows of `length` values, or the whole tensor if that is None."""
    a, b = (each.reshape(-1, length or each.size) for each in operands(dtype, size))
    ta, tb = torch.from_numpy(a), torch.from_numpy(b)
    # Without an axis, both libraries have faster paths.
    axis = None if length is None else -1
    ways: dict[str, dict[str, Callable[[], Any]]] = {
        "sum": {"NumPy": lambda: a.sum(axis), "PyTorch": lambda: ta.sum(axis)},
        "max": {"NumPy": lambda: a.max(axis), "PyTorch": lambda: ta.amax(axis or ())},
        "min": {"NumPy": lambda: a.min(axis), "PyTorch": lambda: ta.amin(axis or ())},
        "argmax": {"NumPy": lambda: a.argmax(axis), "PyTorch": lambda: ta.argmax(axis)},
        "sum_squares": {
            "NumPy: vecdot": lambda: np.vecdot(a, a),
            "NumPy: einsum": lambda: np.einsum("ij,ij->i", a, a),
            "PyTorch": lambda: torch.linalg.vecdot(ta, ta),
        },
        "error_count": {
            "NumPy": lambda: np.count_nonzero((a > 0.5) != (b > 0.5), axis),
            "PyTorch": lambda: ((ta > 0.5) != (tb > 0.5)).count_nonzero(axis),
        },
        "error_marks": {
            "NumPy": lambda: ((a > 0.5) != (b > 0.5)).view(np.uint8),
            "PyTorch": lambda: (ta > 0.5) != (tb > 0.5),
        },
    }
    expected = np.ravel(next(iter(ways[op].values()))())
    labels = b if op.startswith("error") else None
    ours = partial(served.client.reduce, op, a, labels, whole=axis is None)

    def check(_: int, found: Any) -> None:
        y = np.ravel(getattr(found, "y", found))
        assert np.allclose(y, expected, rtol=2e-2 if op.startswith("sum") else 0)

    return Case(
        lambda _: ours(),
        {name: partial(lambda run, _: run(), run) for name, run in ways[op].items()},
        check,
        Work(a.nbytes * (1 if labels is None else 2) + expected.nbytes, 0),
        **TIMING,
    )


def array_cases(served: Served) -> Cases:
    for label, size in SIZES.items():
        for dtype, short in [("float32", "f32"), ("float64", "f64")]:
            for op in ["square", *PAIRS]:
                yield f"{op} {short}, {label}", partial(elementwise, served, op, dtype, size, False)
            yield (
                f"multiply by a scalar {short}, {label}",
                partial(elementwise, served, "multiply", dtype, size, True),
            )
            for op in ["sum", "max", "min", "argmax", "sum_squares", "error_count", "error_marks"]:
                lengths = [None, 2048, 32] if op in ("sum", "max", "argmax") else [None]
                for length in lengths:
                    over = f"rows of {length}" if length else "whole"
                    name = f"reduce {op} {short}, {label}, {over}"
                    yield name, partial(reduce, served, op, dtype, size, length)


def cases(bench: Bench) -> Cases:
    with same_cores(bench):
        served = Served(bench)
        yield from array_cases(served)
        yield from matmul_cases(bench, served)


def comparisons(row: Row) -> dict[str, float]:
    if row["case"].startswith("matmul"):
        thin = re.search(r" 1x|x1\b", row["case"])
        kind = "matmul with one row or column" if thin else "other matmuls"
        return {f"the fastest peer, {kind}": row["peer_us"] / row["ours_us"]}
    numpy = min(us for name, us in row["peers_us"].items() if name.startswith("NumPy"))
    found = {"NumPy": numpy / row["ours_us"]}
    if "MiB" in row["case"]:
        found["the bandwidth, on large inputs"] = row["read_us"] / row["ours_us"]
    return found
