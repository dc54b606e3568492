"""The client for Lanewise, a gRPC service that runs text-to-speech on CPUs.

with lanewise.Client("127.0.0.1:50051") as client:
    codes = client.head_argmax("codes", hidden).index
"""

from . import ops
from .clients import AsyncClient, Client
from .errors import (
    CancelledError,
    DeadlineExceededError,
    FailedPreconditionError,
    ForkError,
    InvalidArgumentError,
    LanewiseError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)
from .listing import Listing, ModelInfo, TensorInfo
from .local import Session
from .ops import Result
from .parts import AsyncParts, Parts
from .sequences import AsyncCodecSequence, CodecSequence
from .sessions import AsyncRemoteSession, NodeArg, RemoteSession
from .signals import Chain, Convolution
from .streams import AsyncStream, Stream
from .tls import Tls

__all__ = [
    "AsyncClient",
    "AsyncCodecSequence",
    "AsyncParts",
    "AsyncRemoteSession",
    "AsyncStream",
    "CancelledError",
    "Chain",
    "Client",
    "CodecSequence",
    "Convolution",
    "DeadlineExceededError",
    "FailedPreconditionError",
    "ForkError",
    "InvalidArgumentError",
    "LanewiseError",
    "Listing",
    "ModelInfo",
    "NodeArg",
    "NotFoundError",
    "Parts",
    "PermissionDeniedError",
    "RemoteSession",
    "ResourceExhaustedError",
    "Result",
    "Session",
    "Stream",
    "TensorInfo",
    "Tls",
    "UnauthenticatedError",
    "UnavailableError",
    "ops",
]
