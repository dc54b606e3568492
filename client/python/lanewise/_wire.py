"""Encodes requests and decodes replies, with only one copy of each tensor's bytes.

protobuf copies a tensor three times each way, which doubles the time of a large call. So this
module handles the field Tensor.data itself, and leaves every other field to protobuf.

- To send, it builds a list of pieces, which are short byte strings and the caller's own arrays.
  Joining them is the one copy. That works because a message may have its fields in any order.
- To receive, `parse` swaps each large Tensor.data for its offset in the reply before protobuf sees
  it. `read_tensor` then copies the bytes from that offset.

On the wire, a field is a tag and then a value. The tag is a varint (seven bits a byte, low bits
first) that holds the field's number and, in its low three bits, its wire type. A string or a nested
message is "delimited": its value is a varint length, and then that many bytes. protobuf's Python
package has no public functions for these.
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
_DATA_FIELD = _Tensor.DESCRIPTOR.fields_by_name["data"]
_TENSOR_FIELD = _NamedTensor.DESCRIPTOR.fields_by_name["tensor"]

# Smaller tensors are left to protobuf, whose copies then cost less than a scan in Python.
_LARGE_BYTES = 128 << 10

# The wire types, and the size of a value for the two that have a fixed size.
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_FIXED_BYTES = {_FIXED64: 8, _FIXED32: 4}

# Byte strings and arrays, which b"".join makes into a message.
Pieces = list[Any]


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    """Returns the varint that starts at data[at], and the position after it."""
    value = shift = 0
    while data[at] > 0x7F:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def field_header(number: int, length: int) -> bytes:
    """Encodes the tag and length of a delimited field. Its `length` bytes must follow."""
    return _varint(number << 3 | _DELIMITED) + _varint(length)


def unsigned_field(number: int, value: int) -> bytes:
    """Encodes an integer field whose value is not negative."""
    return _varint(number << 3 | _VARINT) + _varint(value)


@functools.lru_cache(maxsize=1024)
def _tensor_header(number: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """Encodes all of a Tensor field except its elements, which must follow."""
    size = math.prod(shape) * dtype.itemsize
    header: bytes = _Tensor(dtype=CODE_OF_DTYPE[dtype], shape=shape).SerializeToString()
    header += field_header(_DATA_FIELD.number, size)
    return field_header(number, len(header) + size) + header


# The next three functions each encode the request's field `number`. Errors call it `name`.


def tensor_field(number: int, name: str, value: ArrayLike) -> Pieces:
    array = to_wire(name, value, MAX_MESSAGE_BYTES)
    return [_tensor_header(number, array.dtype, array.shape), array]


def named_tensors_field(number: int, _: str, values: Mapping[str, ArrayLike]) -> Pieces:
    pieces: Pieces = []
    for name, value in values.items():
        header, array = tensor_field(_TENSOR_FIELD.number, name, value)
        header = _NamedTensor(name=name).SerializeToString() + header
        pieces += [field_header(number, len(header) + array.nbytes), header, array]
    return pieces


def bytes_field(number: int, name: str, value: bytes) -> Pieces:
    if not isinstance(value, bytes):
        raise InvalidArgumentError(f"{name}: got a {type(value).__name__}, expected bytes")
    return [field_header(number, len(value)), value]


def parse(kind: Any, data: bytes) -> Any:
    """Parses `data` as a message of the class `kind`.

    A large tensor's `data` field then holds an offset, so read every tensor with `read_tensor`.
    """
    if len(data) < _LARGE_BYTES:
        return kind.FromString(data)
    return kind.FromString(_with_offsets(kind.DESCRIPTOR, data, 0, len(data)))


def _with_offsets(descriptor: Any, data: bytes, at: int, end: int) -> bytes:
    """Copies the message in data[at:end], with each large Tensor.data replaced by its offset."""
    pieces, copied_to = [], at
    while at < end:
        field_start = at
        tag, at = _read_varint(data, at)
        number, wire_type = tag >> 3, tag & 7
        if wire_type in _FIXED_BYTES:
            at += _FIXED_BYTES[wire_type]
            continue
        # For a varint field this reads the value itself, and nothing follows it.
        length, body = _read_varint(data, at)
        at = body if wire_type == _VARINT else body + length
        field = descriptor.fields_by_number.get(number) if at - body >= _LARGE_BYTES else None
        if field is _DATA_FIELD:
            replacement = body.to_bytes(8, "little")
        elif field is not None and field.message_type is not None:
            replacement = _with_offsets(field.message_type, data, body, at)
        else:
            continue
        pieces += [data[copied_to:field_start], field_header(number, len(replacement)), replacement]
        copied_to = at
    return b"".join([*pieces, data[copied_to:end]])


def read_tensor(tensor: Any, data: bytes) -> Array:
    """Returns a writable copy of a Tensor that is in a message from `parse(..., data)`."""
    dtype, shape = DTYPE_OF_CODE[tensor.dtype], tensor.shape[:]
    if len(data) < _LARGE_BYTES or math.prod(shape) * dtype.itemsize < _LARGE_BYTES:
        return np.ndarray(shape, dtype, bytearray(tensor.data))
    offset = int.from_bytes(tensor.data, "little")
    return np.ndarray(shape, dtype, data, offset).copy()


def read_named_tensors(tensors: Any, data: bytes) -> dict[str, Array]:
    return {each.name: read_tensor(each.tensor, data) for each in tensors}
