"""Lanewise's kernels, its C++ client and the roofline probes, through ctypes."""

import ctypes
import functools
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensor = NDArray[Any]
BUILD = Path(__file__).resolve().parents[2] / "build"
LIBRARY = ctypes.CDLL(str(BUILD / "lib" / "liblanewise_bench.so"))
# The order of lanewise::DType.
DTYPES = ["float32", "float16", "bfloat16", "float64", "int8", "int16", "int32", "int64", "uint8"]


class Array(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_int64),
        ("dtype", ctypes.c_int64),
        ("rank", ctypes.c_int64),
        ("shape", ctypes.c_int64 * 8),
    )


class Handle:
    """An object made by the shim's OpenKIND, and freed by its CloseKIND."""

    def __init__(self, kind: str, *arguments: object) -> None:
        opener = LIBRARY["Open" + kind]
        opener.restype = ctypes.c_void_p
        self.pointer = ctypes.c_void_p(opener(*map(to_c, arguments)))
        if hasattr(LIBRARY, "Close" + kind):
            weakref.finalize(self, LIBRARY["Close" + kind], self.pointer)


def to_c(value: object) -> object:
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        dtype = DTYPES.index(value.dtype.name)
        array = Array(value.ctypes.data, value.nbytes, dtype, value.ndim, value.shape)
        array.owner = value
        return ctypes.byref(array)
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, Handle):
        pointer = ctypes.c_void_p(value.pointer.value)
        pointer.owner = value  # type: ignore[attr-defined]
        return pointer
    return ctypes.c_int64(value) if isinstance(value, int) else value


def bind(function: str, *arguments: object) -> Callable[[], object]:
    """A call to the shim, with its arguments converted ahead of the timing."""
    return functools.partial(LIBRARY[function], *map(to_c, arguments))


class Bench(Handle):
    def __init__(self, isa: str, threads: int) -> None:
        super().__init__("Bench", isa, threads)
        self.threads = threads
        LIBRARY.BenchIsa.restype = ctypes.c_char_p
        self.isa: str = LIBRARY.BenchIsa(self.pointer).decode()
