"""An RPC as the schema describes it: from arguments to a request, and from a reply to a result."""

import dataclasses
import functools
import operator
import secrets
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from . import _wire
from ._arrays import dtype_code
from ._schema import POOL, message_class
from .errors import InvalidArgumentError, ResourceExhaustedError

R = TypeVar("R")

_WRITERS: dict[str, Callable[[int, str, Any], _wire.Pieces]] = {
    "Tensor": _wire.tensor_field,
    "NamedTensor": _wire.named_tensors_field,
    "bytes": _wire.bytes_field,
}
_IMMUTABLE = (type(None), str, int, float, tuple, type)
_INTEGER_TYPES = (FieldDescriptor.CPPTYPE_INT32, FieldDescriptor.CPPTYPE_INT64)
# What each type of field takes, for errors.
_EXPECTED = {
    FieldDescriptor.CPPTYPE_BOOL: "True or False",
    FieldDescriptor.CPPTYPE_DOUBLE: "a number",
    FieldDescriptor.CPPTYPE_INT32: "whole numbers that fit in 32 bits",
    FieldDescriptor.CPPTYPE_INT64: "whole numbers that fit in 64 bits",
    FieldDescriptor.CPPTYPE_STRING: "a string",
    FieldDescriptor.CPPTYPE_MESSAGE: "names that are strings",  # This is the map of parameters.
}
_READERS = {"Tensor": _wire.read_tensor, "NamedTensor": _wire.read_named_tensors}
# Fresh seeds are the 2^44 values that end with this one. The server recognises them, and then gives
# equal rows of one call different draws.
_LAST_FRESH_SEED = 2**53 - 2**44 - 1
# Leaves room for a stream's id and timeout.
_MAX_REQUEST_BYTES = _wire.MAX_MESSAGE_BYTES - 32


def _type_name(field: Any) -> str:
    kind = field.message_type or field.enum_type
    return str(kind.name) if kind else "bytes" if field.type == field.TYPE_BYTES else ""


@dataclasses.dataclass(slots=True)
class Call(Generic[R]):
    """A call that is ready to send. It keeps no reference to the caller's arrays."""

    method: "Method[Any]"
    request: bytes | Iterator[bytes]
    timeout: float | None
    # Takes the parsed reply, and the bytes that it was parsed from.
    decode: Callable[[Any, bytes], R]

    def result(self, data: bytes) -> R:
        return self.decode(_wire.parse(self.method.response, data), data)


class Method(Generic[R]):
    def __init__(self, name: str, decode: Callable[[Any, bytes], R]) -> None:
        """`name` has the service and the RPC, such as "Lanewise.Dense"."""
        service, name = name.split(".")
        method = POOL.FindServiceByName(f"lanewise.v1.{service}").methods_by_name[name]
        self.path = f"/lanewise.v1.{service}/{name}"
        sides = method.client_streaming, method.server_streaming
        self.kind = "_".join("stream" if streams else "unary" for streams in sides)
        self.request = message_class(method.input_type.name)
        self.response = message_class(method.output_type.name)
        self.decode = decode
        fields = {field: _type_name(field) for field in method.input_type.fields}
        self._dtypes = {field.name for field, kind in fields.items() if kind == "DataType"}
        self._integers = {field.name for field in fields if field.cpp_type in _INTEGER_TYPES}
        self._bulk = [
            (field.number, field.name, _WRITERS[kind])
            for field, kind in fields.items()
            if kind in _WRITERS
        ]
        # Callers send the same options again and again, so their bytes are cached. Each wait for a
        # reply leaves the CPU's caches cold, and protobuf then costs ten times what it does in a
        # loop.
        self._remembered = functools.lru_cache(maxsize=256, typed=True)(self._encode_immutable)

    def __call__(
        self, timeout: float | None, /, fresh_seed_in: str | None = None, **fields: Any
    ) -> Call[R]:
        """Takes the request's fields by name. None leaves one unset.

        `fresh_seed_in` names a field that gets a fresh seed, which the call's retries then share.
        """
        pieces: _wire.Pieces = []
        if fresh_seed_in:
            field = self.request.DESCRIPTOR.fields_by_name[fresh_seed_in]
            pieces.append(
                _wire.unsigned_field(field.number, _LAST_FRESH_SEED - secrets.randbits(44))
            )
        for number, name, write in self._bulk:
            if (value := fields.pop(name, None)) is not None:
                pieces += write(number, name, value)
        try:
            pieces.append(self._remembered(**fields))
        except TypeError:
            pieces.append(self._encode(fields))
        request = b"".join(pieces)
        if len(request) > _MAX_REQUEST_BYTES:
            raise ResourceExhaustedError(
                f"the request has {len(request)} bytes, the limit is {_MAX_REQUEST_BYTES}"
            )
        return Call(self, request, timeout, self.decode)

    def _encode_immutable(self, **fields: Any) -> bytes:
        # A TypeError makes the caller encode without the cache. A torch scalar must not be cached,
        # since it can be hashed and yet change.
        if not all(isinstance(value, _IMMUTABLE) for value in fields.values()):
            raise TypeError
        # Nor must a zero, since 0.0 and -0.0 would share a key.
        if any(isinstance(value, float) and value == 0 for value in fields.values()):
            raise TypeError
        return self._encode(fields)

    def _encode(self, fields: dict[str, Any]) -> bytes:
        """Encodes one field at a time, so that an error can name the field."""
        pieces = []
        for name, value in fields.items():
            if value is None:
                continue
            if name in self._integers and isinstance(value, float) and value.is_integer():
                value = int(value)  # A generation config may give top_k as 50.0.
            field = {name: dtype_code(name, value) if name in self._dtypes else value}
            try:
                pieces.append(self.request(**field).SerializeToString())
            except (TypeError, ValueError):
                expected = _EXPECTED[self.request.DESCRIPTOR.fields_by_name[name].cpp_type]
                raise InvalidArgumentError(
                    f"{name}: got {value!r:.80}, expected {expected}"
                ) from None
        return b"".join(pieces)


def op_method(name: str, result: type[R]) -> Method[R]:
    """An RPC whose result is a dataclass, each field of which is named as in the reply.

    Its last fields may have the default None, for what a reply can lack.
    """
    in_reply = message_class(f"{name}Response").DESCRIPTOR.fields_by_name
    fields = dataclasses.fields(result)  # type: ignore[arg-type]
    names = [field.name for field in fields if field.default is not None]
    optional = [field.name for field in fields if field.default is None]
    values_of = operator.attrgetter(*names)
    kinds = [_type_name(in_reply[field]) for field in names]
    readers = [(at, _READERS[kind]) for at, kind in enumerate(kinds) if kind in _READERS]

    def decode(reply: Any, data: bytes) -> R:
        values = [*values_of(reply)]
        for at, read in readers:
            values[at] = read(values[at], data)
        for field in optional:
            value = getattr(reply, field) if reply.HasField(field) else None
            values.append(_wire.read_tensor(value, data) if isinstance(value, Message) else value)
        return result(*values)

    return Method(f"Lanewise.{name}", decode)
