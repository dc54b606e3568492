"""The messages of the Stream RPC, each of which wraps one call or one reply."""

import math
from typing import Any

import grpc

from . import _wire
from ._method import Method
from .errors import from_status

STREAM = Method("Lanewise.Stream", lambda reply, _: reply)
# The same RPC, for a caller who has only one request. gRPC then needs no thread to write it.
STREAM_OF_ONE_CALL = Method("Lanewise.Stream", STREAM.decode)
STREAM_OF_ONE_CALL.kind = "unary_stream"

_FIELD_OF_REQUEST = {field.message_type: field.number for field in STREAM.request.DESCRIPTOR.fields}
_CODE_OF_NUMBER = {code.value[0]: code for code in grpc.StatusCode}


def wrap(number: int, method: Method[Any], request: bytes, seconds: float) -> bytes:
    """Wraps a request in a StreamRequest with the id `number`.

    The server drops the call after `seconds`, which may be math.inf.
    """
    timeout_ms = 0 if seconds == math.inf else math.ceil(seconds * 1000)
    start = STREAM.request(id=number, timeout_ms=timeout_ms).SerializeToString()
    field = _FIELD_OF_REQUEST[method.request.DESCRIPTOR]
    return b"".join([start, _wire.field_header(field, len(request)), request])


def unwrap(data: bytes) -> tuple[int, Any]:
    """Returns a StreamResponse's id, and its call's reply or else a LanewiseError."""
    response = _wire.parse(STREAM.response, data)
    kind = response.WhichOneof("result")
    reply = getattr(response, kind)
    if kind == "error":
        code = _CODE_OF_NUMBER.get(reply.code, grpc.StatusCode.UNKNOWN)
        return response.id, from_status(code, reply.message)
    return response.id, reply
