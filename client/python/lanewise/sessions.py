"""A model on a server, behind the interface of ONNX Runtime's InferenceSession."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, keeping_f64, to_numpy
from .errors import InvalidArgumentError, NotFoundError
from .listing import Listing, TensorInfo
from .ops import Parameter, RunResult
from .parts import AsyncParts, Parts, parts_call

if TYPE_CHECKING:
    from .clients import AsyncClient, Client

# ONNX's names, where they are not NumPy's.
_ONNX_TYPES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as ONNX Runtime describes it."""

    name: str
    type: str  # Such as "tensor(float)".
    shape: list[int | str | None]  # For each axis: its length, or else its name, or else None.


@dataclass(frozen=True)
class ModelMetadata:
    """The part of ONNX Runtime's ModelMetadata that text front ends read."""

    custom_metadata_map: dict[str, str]


def _describe(tensors: Mapping[str, TensorInfo]) -> list[NodeArg]:
    described = []
    for name, info in tensors.items():
        names = info.axis_names or [""] * len(info.shape)
        shape = [
            length if length >= 0 else axis or None
            for length, axis in zip(info.shape, names, strict=True)
        ]
        kind = _ONNX_TYPES.get(info.dtype.name, info.dtype.name)
        described.append(NodeArg(name, f"tensor({kind})", shape))
    return described


def _first_output(result: RunResult) -> Array:
    return next(iter(result.outputs.values()))


class _BaseSession:
    # kokoro-onnx reads this from ONNX Runtime's session, only to check that the path exists.
    _model_path = os.devnull

    def __init__(self, listing: Listing, model: str, seed: int | None) -> None:
        if model not in listing.models:
            raise NotFoundError(f"model: got {model!r}, expected one of {[*listing.models]!r:.400}")
        self._model, self._seed = listing.models[model], seed

    def get_inputs(self) -> list[NodeArg]:
        return _describe({k: v for k, v in self._model.inputs.items() if not v.is_optional})

    def get_outputs(self) -> list[NodeArg]:
        return _describe(self._model.outputs)

    def get_modelmeta(self) -> ModelMetadata:
        """The notes in the model's ONNX file, as far as they fit in 32 KiB."""
        notes = {k: v for k, v in self._model.properties.items() if k.startswith("metadata.")}
        return ModelMetadata({key.removeprefix("metadata."): text for key, text in notes.items()})

    def _arguments(
        self, names: Sequence[str] | None, feed: Mapping[str, ArrayLike], seed: int | None
    ) -> tuple[str, dict[str, ArrayLike], dict[str, Parameter]]:
        if unknown := [name for name in names or [] if name not in self._model.outputs]:
            raise InvalidArgumentError(
                f"output_names: got {unknown!r:.80}, expected some of {[*self._model.outputs]}"
            )
        inputs = {name: self._input(name, value) for name, value in feed.items()}
        seed = self._seed if seed is None else seed
        return self._model.name, inputs, {} if seed is None else {"seed": seed}

    def _input(self, name: str, value: ArrayLike) -> ArrayLike:
        """Converts a list of numbers to the input's type, if that loses no more than rounding."""
        if (info := self._model.inputs.get(name)) is None:
            return value
        array = to_numpy(name, value)
        if isinstance(value, list | tuple) and np.can_cast(array.dtype, info.dtype, "same_kind"):
            try:
                array = np.asarray(value, info.dtype)
            except OverflowError as error:
                raise InvalidArgumentError(f"{name}: {error}") from None
        return keeping_f64(name, array) if info.dtype == np.float64 else array

    @staticmethod
    def _outputs(names: Sequence[str] | None, result: RunResult) -> list[Array]:
        return [result.outputs[name] for name in names or result.outputs]


class RemoteSession(_BaseSession):
    """From `Client.session`. It is thread-safe, and lasts as long as its client."""

    def __init__(self, client: "Client", *arguments: Any) -> None:
        super().__init__(*arguments)
        self._client = client

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: object = None,
        *,
        seed: int | None = None,
        timeout: float | None = None,
    ) -> list[Array]:
        """The outputs that are named, or all of them. `run_options` is ignored."""
        arguments = self._arguments(output_names, input_feed, seed)
        return self._outputs(output_names, self._client.run(*arguments, timeout=timeout))

    def run_parts(
        self,
        input_feed: Mapping[str, ArrayLike],
        *,
        seed: int | None = None,
        timeout: float | None = None,
    ) -> Parts[Array]:
        """The first output, in pieces as they are made. Joined on the last axis, they are `run`'s.

        `timeout` is for the whole call, the time that you take to read it included.
        """
        call = parts_call(*self._arguments(None, input_feed, seed), None, timeout)
        return Parts(self._client._connection, call, _first_output)


class AsyncRemoteSession(_BaseSession):
    """From `AsyncClient.session`."""

    def __init__(self, client: "AsyncClient", *arguments: Any) -> None:
        super().__init__(*arguments)
        self._client = client

    async def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: object = None,
        *,
        seed: int | None = None,
        timeout: float | None = None,
    ) -> list[Array]:
        """As `RemoteSession.run`."""
        arguments = self._arguments(output_names, input_feed, seed)
        return self._outputs(output_names, await self._client.run(*arguments, timeout=timeout))

    def run_parts(
        self,
        input_feed: Mapping[str, ArrayLike],
        *,
        seed: int | None = None,
        timeout: float | None = None,
    ) -> AsyncParts[Array]:
        """As `RemoteSession.run_parts`, for `async for`."""
        call = parts_call(*self._arguments(None, input_feed, seed), None, timeout)
        return AsyncParts(self._client._async, call, _first_output)
