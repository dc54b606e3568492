"""What a server says of itself and its models."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ._arrays import DTYPE_OF_CODE


@dataclass(frozen=True)
class TensorInfo:
    """An input or output in its usual form. An op may accept other types and ranks too."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # -1 stands for any length.
    is_optional: bool
    axis_names: tuple[str, ...] = ()  # For a graph: what its file calls each axis, if anything.


@dataclass(frozen=True)
class ModelInfo:
    name: str
    op: str  # Its key in the manifest, such as "heads".
    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]
    parameters: tuple[str, ...]
    weight_bytes: int  # Packed copies included.
    properties: dict[str, str]  # Facts about the weights, such as "vocab": "2048".
    fingerprint: str
    uploaded: bool
    backend: str  # Where it runs: "cpu" or "opencl".


@dataclass(frozen=True)
class Listing:
    models: dict[str, ModelInfo]
    version: str
    isa: str
    threads: int
    built_in: dict[str, ModelInfo]  # The ops without weights.


def _read_tensors(tensors: Any) -> dict[str, TensorInfo]:
    return {
        each.name: TensorInfo(
            DTYPE_OF_CODE[each.dtype], tuple(each.shape), each.is_optional, tuple(each.axis_names)
        )
        for each in tensors
    }


def read_model(model: Any) -> ModelInfo:
    return ModelInfo(
        name=model.name,
        op=model.op,
        inputs=_read_tensors(model.inputs),
        outputs=_read_tensors(model.outputs),
        parameters=tuple(model.parameters),
        weight_bytes=model.weight_bytes,
        properties=dict(model.properties),
        fingerprint=model.fingerprint,
        uploaded=model.uploaded,
        backend=model.backend,
    )


def read_models(reply: Any) -> dict[str, ModelInfo]:
    return {model.name: read_model(model) for model in reply.models}


def read_listing(reply: Any) -> Listing:
    built_in = {model.name: read_model(model) for model in reply.built_in}
    return Listing(read_models(reply), reply.version, reply.isa, reply.threads, built_in)
