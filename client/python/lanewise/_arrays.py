"""Turns what callers have into arrays that can go on the wire as they lie in memory."""

import sys
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._schema import POOL
from .errors import InvalidArgumentError, ResourceExhaustedError

Array: TypeAlias = NDArray[Any]

BF16 = np.dtype(ml_dtypes.bfloat16)
_FLOATS = {"f32": np.dtype("<f4"), "f16": np.dtype("<f2"), "bf16": BF16, "f64": np.dtype("<f8")}
_CODE_OF_NAME: dict[str, int] = {
    value.name.removeprefix("DATA_TYPE_").lower(): value.number
    for value in POOL.FindEnumTypeByName("lanewise.v1.DataType").values
    if value.number != 0
}
DTYPE_OF_CODE: dict[int, np.dtype[Any]] = {
    code: _FLOATS[name] if name in _FLOATS else np.dtype(name).newbyteorder("<")
    for name, code in _CODE_OF_NAME.items()
}
CODE_OF_DTYPE = {dtype: code for code, dtype in DTYPE_OF_CODE.items()}
_CODE_OF_NAME |= {dtype.name: code for dtype, code in CODE_OF_DTYPE.items()}
_SENT_AS_IS = frozenset(CODE_OF_DTYPE) - {_FLOATS["f64"]}


def dtype_code(name: str, dtype: Any) -> int:
    """The wire's number for a NumPy or torch dtype, or for a name such as "bf16"."""
    # Names come first, since "f16" is a 16-byte float to NumPy.
    code = _CODE_OF_NAME.get(str(dtype).removeprefix("torch."))
    try:
        return code or _CODE_OF_NAME[np.dtype(dtype).name]
    except (KeyError, TypeError, ValueError):
        raise InvalidArgumentError(
            f"{name}: got {dtype!r}, expected a dtype such as 'f32', 'bf16' or numpy.float16"
        ) from None


def to_numpy(name: str, value: Any) -> Array:
    """Returns `value` as an array of its own dtype, without a copy where that is possible."""
    # torch is slow to import, and a caller who has a torch tensor has imported it already.
    torch = sys.modules.get("torch")
    try:
        if torch is None or not isinstance(value, torch.Tensor):
            return np.asarray(value)
        if value.device.type != "cpu":
            raise ValueError(f"it is on device {value.device}; call .cpu() first")
        tensor = value.detach().resolve_neg()
        if tensor.dtype == torch.bfloat16:
            return np.asarray(tensor.view(torch.int16).numpy().view(BF16))
        return np.asarray(tensor.numpy())
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgumentError(f"{name}: cannot be read as an array: {error}") from None


class KeepsF64(np.ndarray[Any, Any]):
    """A view that marks an array as being for an op that computes in f64."""


def keeping_f64(name: str, value: ArrayLike | None) -> Any:
    return None if value is None else to_numpy(name, value).view(KeepsF64)


def to_wire(name: str, value: ArrayLike, max_bytes: int = sys.maxsize) -> Array:
    """Returns a row-major, little-endian array. f64 is rounded to f32, unless it is a KeepsF64."""
    array = value if type(value) is np.ndarray else to_numpy(name, value)
    dtype = array.dtype
    if dtype in _SENT_AS_IS and array.flags.c_contiguous and array.nbytes <= max_bytes:
        return array
    if dtype not in _SENT_AS_IS:
        dtype = dtype.newbyteorder("<") if dtype.kind in "fiu" else dtype
        if dtype not in CODE_OF_DTYPE:
            raise InvalidArgumentError(
                f"{name}: got dtype {array.dtype}, expected floats of 16 to 64 bits or integers"
            )
        dtype = dtype if dtype in _SENT_AS_IS or type(value) is KeepsF64 else _FLOATS["f32"]
    # The size is checked before any copy, since a broadcast view can be larger than memory.
    if (size := array.size * dtype.itemsize) > max_bytes:
        raise ResourceExhaustedError(f"{name}: got {size} bytes, the limit is {max_bytes}")
    if dtype.itemsize < array.itemsize:
        return _narrow(name, array)
    return np.asarray(array, dtype, order="C")


def _narrow(name: str, wide: Array) -> Array:
    with np.errstate(all="ignore"):
        narrow = wide.astype("<f4", order="C")
    if (infinite := np.isinf(narrow)).any() and (lost := infinite & np.isfinite(wide)).any():
        at = [int(index) for index in np.unravel_index(lost.argmax(), wide.shape)]
        raise InvalidArgumentError(f"{name}: the value {wide[tuple(at)]} at {at} overflows f32")
    return narrow
