"""Messages to and from bytes, with one copy of each tensor.

Through protobuf a tensor is copied three times each way, which doubles the time of a large call.
So protobuf handles every field but Tensor.data. In a request those bytes are appended, since a
message is its fields in any order. In a reply, large ones are stepped over.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import CODE_OF_DTYPE, DTYPE_OF_CODE, Array, to_wire
from ._schema import message_class
from .errors import InvalidArgumentError

MAX_MESSAGE_BYTES = 256 << 20

_Tensor = message_class("Tensor")
_NamedTensor = message_class("NamedTensor")
_DATA = _Tensor.DESCRIPTOR.fields_by_name["data"]
_TENSOR_IN_NAMED = _NamedTensor.DESCRIPTOR.fields_by_name["tensor"].number

# Below this, protobuf's copies cost less than a walk in Python.
_LARGE = 128 << 10
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}

# Bytes and arrays, to be joined.
Pieces = list[Any]


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] > 0x7F:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def field_start(number: int, length: int) -> bytes:
    """What precedes the `length` bytes of a string or a nested message."""
    return _varint(number << 3 | _DELIMITED) + _varint(length)


def unsigned_field(number: int, value: int) -> bytes:
    return _varint(number << 3 | _VARINT) + _varint(value)


@functools.lru_cache(maxsize=1024)
def _tensor_start(number: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    size = math.prod(shape) * dtype.itemsize
    start: bytes = _Tensor(dtype=CODE_OF_DTYPE[dtype], shape=shape).SerializeToString()
    start += field_start(_DATA.number, size)
    return field_start(number, len(start) + size) + start


def tensor_field(number: int, name: str, value: ArrayLike) -> Pieces:
    array = to_wire(name, value, MAX_MESSAGE_BYTES)
    return [_tensor_start(number, array.dtype, array.shape), array]


def named_tensors_field(number: int, _: str, values: Mapping[str, ArrayLike]) -> Pieces:
    pieces: Pieces = []
    for name, value in values.items():
        start, array = tensor_field(_TENSOR_IN_NAMED, name, value)
        start = _NamedTensor(name=name).SerializeToString() + start
        pieces += [field_start(number, len(start) + array.nbytes), start, array]
    return pieces


def bytes_field(number: int, name: str, value: bytes) -> Pieces:
    if not isinstance(value, bytes):
        raise InvalidArgumentError(f"{name}: got a {type(value).__name__}, expected bytes")
    return [field_start(number, len(value)), value]


def parse(kind: Any, data: bytes) -> Any:
    """The message, whose tensors only `read_tensor` can read."""
    if len(data) < _LARGE:
        return kind.FromString(data)
    return kind.FromString(_without_large_data(kind.DESCRIPTOR, data, 0, len(data)))


def _without_large_data(descriptor: Any, data: bytes, at: int, end: int) -> bytes:
    """The message in data[at:end], with each large Tensor.data replaced by its offset in `data`."""
    pieces, kept = [], at
    while at < end:
        start = at
        tag, at = _read_varint(data, at)
        if tag & 7 in _FIXED_BYTES:
            at += _FIXED_BYTES[tag & 7]
            continue
        length, body = _read_varint(data, at)
        at = body if tag & 7 == _VARINT else body + length
        field = descriptor.fields_by_number.get(tag >> 3) if at - body >= _LARGE else None
        if field is _DATA:
            short = body.to_bytes(8, "little")
        elif field is not None and field.message_type is not None:
            short = _without_large_data(field.message_type, data, body, at)
        else:
            continue
        pieces += [data[kept:start], field_start(tag >> 3, len(short)), short]
        kept = at
    return b"".join([*pieces, data[kept:end]])


def read_tensor(tensor: Any, data: bytes) -> Array:
    """A writable copy of a tensor from `parse(..., data)`."""
    dtype, shape, own = DTYPE_OF_CODE[tensor.dtype], tensor.shape[:], tensor.data
    if len(data) < _LARGE or math.prod(shape) * dtype.itemsize < _LARGE:
        return np.ndarray(shape, dtype, bytearray(own))
    return np.ndarray(shape, dtype, data, int.from_bytes(own, "little")).copy()


def read_named_tensors(tensors: Any, data: bytes) -> dict[str, Array]:
    return {each.name: read_tensor(each.tensor, data) for each in tensors}
