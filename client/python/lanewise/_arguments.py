"""Puts the arguments of the ops into the forms that their requests take."""

import contextlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, to_numpy
from ._schema import message_class
from .errors import InvalidArgumentError

Parameter: TypeAlias = bool | int | float | str | np.generic
_Parameter = message_class("Parameter")


def as_stored(name: str, value: ArrayLike, transposed: bool) -> tuple[Array, bool]:
    """Returns the array to send, and whether the server is to transpose it.

    A column-major matrix is sent as its transpose, which is row-major and so needs no copy.
    """
    array = to_numpy(name, value)
    if array.ndim < 2 or array.flags.c_contiguous or not array.swapaxes(-1, -2).flags.c_contiguous:
        return array, transposed
    return array.swapaxes(-1, -2), not transposed


def integers(name: str, values: ArrayLike | None) -> Any:
    if values is None:
        return None
    array = to_numpy(name, values)
    # A mask of booleans would otherwise pass as rows 0 and 1.
    if array.ndim != 1 or (array.size > 0 and array.dtype.kind not in "iu"):
        raise InvalidArgumentError(
            f"{name}: got {array.dtype} {list(array.shape)}, expected a list of integers"
        )
    return tuple(array.tolist())


def signed(seed: int | None) -> int | None:
    """Returns the seed as an int64 with the same bits, since PyTorch's seeds are unsigned."""
    return seed - 2**64 if isinstance(seed, int) and 2**63 <= seed < 2**64 else seed


def history_ids(ids: ArrayLike) -> Array:
    """Makes an empty history int32. An utterance starts with [], which NumPy takes for floats."""
    array = to_numpy("history", ids)
    return array if array.size > 0 else array.astype(np.int32)


def parameter(name: str, given: Parameter) -> Any:
    value = given.item() if isinstance(given, np.generic) else given
    for kind, field in (bool, "bool"), (int, "int"), (float, "float"), (str, "string"):
        if isinstance(value, kind):
            with contextlib.suppress(ValueError):
                return _Parameter(**{f"{field}_value": value})
    raise InvalidArgumentError(
        f"{name}: got {value!r:.80}, expected a bool, an int64, a float or a string"
    )
