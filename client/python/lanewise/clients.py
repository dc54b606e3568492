"""The blocking client and the asyncio one."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from ._caller import Awaited, Blocking, Mode, remote
from ._connection import AsyncConnection, Connection
from ._method import Call, Method
from ._pipe import Pipe
from ._settings import Settings
from ._target import parse_target
from ._upload import Weights, upload_requests
from .errors import FailedPreconditionError
from .listing import Listing, ModelInfo, read_listing, read_model, read_models
from .ops import Ops, Parameter, RunResult
from .parts import AsyncParts, Parts, parts_call
from .sequences import AsyncCodecSequence, CodecSequence
from .sessions import AsyncRemoteSession, RemoteSession
from .streams import AsyncStream, Stream
from .tls import Tls

_LIST_MODELS = Method("Lanewise.ListModels", lambda reply, _: read_listing(reply))
_UPLOAD = Method("Admin.UploadModel", lambda reply, _: read_model(reply.model))
_UNLOAD = Method("Admin.UnloadModel", lambda reply, _: None)
_RELOAD = Method("Admin.Reload", lambda reply, _: read_models(reply))


class _BaseClient(Ops[Mode]):
    def __init__(
        self,
        target: str | Sequence[str] = "127.0.0.1:50051",
        *,
        timeout: float = 60,
        max_attempts: int = 5,
        health_checks: bool | None = None,
        tls: Tls | None = None,
        token: str | None = None,
        channel_options: Mapping[str, int | str] | None = None,
    ) -> None:
        """The first call connects.

        Args:
            target: HOST:PORT, unix:PATH, dns:///HOST:PORT, or several HOST:PORT in a list or with
                commas. Calls go to each address in turn. Names in a list are resolved once, now.
            timeout: Seconds for a call that gives none, with all its attempts. It may be math.inf.
            max_attempts: For a call that meets an unreachable or stopping server, from 1 to 5.
            health_checks: Whether to avoid replicas that report not ready. By default, only for
                several addresses or a "dns:" target.
            tls: Without it, calls and the token travel in the clear.
            token: Sent with each call, as "authorization: Bearer TOKEN".
            channel_options: gRPC's channel arguments. They override the client's own.
        """
        options = dict(channel_options or {})
        self.__setstate__(
            Settings(
                parse_target(target), timeout, max_attempts, health_checks, tls, token, options
            )
        )

    # A pickled or copied client has the same settings, and a connection of its own.
    def __getstate__(self) -> Settings:
        return self._connection.settings

    def __setstate__(self, settings: Settings) -> None:
        self._connection: Connection = Connection(settings)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self._connection.settings.target)!r})"

    @remote
    def list_models(self, *, timeout: float | None = None) -> Call[Listing]:
        """The models of one replica, and its version, instruction set and threads."""
        return _LIST_MODELS(timeout)

    @remote
    def upload(
        self,
        /,
        name: str,
        tensors: Weights,
        *,
        backend: str | None = None,
        timeout: float | None = None,
        **op: Mapping[str, Any],
    ) -> Call[ModelInfo]:
        """Adds or replaces a model, until it is unloaded or the server restarts.

        The op and its options are those of a manifest entry, and only the tensors that they name
        are sent: `upload("up", net.state_dict(), dense={"weight": "fc.weight"})`. Weight norm,
        spectral norm and pruning are folded. A predictor needs both `config` and
        `generation_config`, each a dict, JSON text or a path, and a codec needs `config`. For a
        graph, give its ONNX file's path or bytes in place of the tensors:
        `upload("voice", "voice.onnx", graph={})`.
        """
        self._require_one_replica("upload")
        return Call(_UPLOAD, upload_requests(name, tensors, op, backend), timeout, _UPLOAD.decode)

    @remote
    def unload(self, name: str, *, timeout: float | None = None) -> Call[None]:
        """Removes a model. One from the manifest comes back at the next reload."""
        self._require_one_replica("unload")
        return _UNLOAD(timeout, name=name)

    @remote
    def reload(self, *, timeout: float | None = None) -> Call[dict[str, ModelInfo]]:
        """Has the server read its manifest again, and gives the models that it then has."""
        self._require_one_replica("reload")
        return _RELOAD(timeout)

    def _require_one_replica(self, name: str) -> None:
        if self._connection.settings.target.names_replicas:
            raise FailedPreconditionError(
                f"{name} would reach only one of the replicas of a list or a dns: name; "
                "make a client for each HOST:PORT"
            )


class Client(_BaseClient[Blocking]):
    """Calls block, and raise a LanewiseError if they fail.

    It is thread-safe, and can be pickled or inherited by a worker process.
    """

    def _start(self, call: Call[Any]) -> Any:
        return self._connection.call(call)

    def session(self, model: str, *, seed: int | None = None) -> RemoteSession:
        """Takes the place of an onnxruntime.InferenceSession. `seed` is for runs that give none."""
        return RemoteSession(self, self.list_models(), model, seed)

    def run_parts(
        self,
        model: str,
        inputs: Mapping[str, ArrayLike],
        parameters: Mapping[str, Parameter] | None = None,
        *,
        fingerprint: str | None = None,
        timeout: float | None = None,
    ) -> Parts[RunResult]:
        """As `run`, for a graph or a codec, but with a result for each part as it is made.

        Each has the next piece of the first output, along its last axis, and the last has the other
        outputs too. `timeout` is for the whole call, the time that you take to read it included.
        """
        call = parts_call(model, inputs, parameters, fingerprint, timeout)
        return Parts(self._connection, call, lambda result: result)

    def sequence(self, model: str) -> CodecSequence:
        """For feeding a codec live. Close it, or use it in a `with` statement."""
        return CodecSequence(self._connection, model)

    def stream(self) -> Stream:
        """For many calls in flight at once. Close it, or use it in a `with` statement."""
        return Stream(Pipe(self._connection))

    def close(self) -> None:
        """Calls in flight, those of streams too, fail with CancelledError."""
        self._connection.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_BaseClient[Awaited]):
    """As `Client`, but each call returns a coroutine. It serves one event loop at a time."""

    def __setstate__(self, settings: Settings) -> None:
        super().__setstate__(settings)
        self._async = AsyncConnection(self._connection)

    def _start(self, call: Call[Any]) -> Any:
        return self._async.call(call)

    async def session(self, model: str, *, seed: int | None = None) -> AsyncRemoteSession:
        """As `Client.session`, but its `run` returns a coroutine."""
        return AsyncRemoteSession(self, await self.list_models(), model, seed)

    def run_parts(
        self,
        model: str,
        inputs: Mapping[str, ArrayLike],
        parameters: Mapping[str, Parameter] | None = None,
        *,
        fingerprint: str | None = None,
        timeout: float | None = None,
    ) -> AsyncParts[RunResult]:
        """As `Client.run_parts`, for `async for`."""
        call = parts_call(model, inputs, parameters, fingerprint, timeout)
        return AsyncParts(self._async, call, lambda result: result)

    def sequence(self, model: str) -> AsyncCodecSequence:
        """For feeding a codec live. Close it, or use it in an `async with` statement."""
        return AsyncCodecSequence(self._connection, model)

    def stream(self) -> AsyncStream:
        """For many calls in flight at once. Close it, or use it in an `async with` statement."""
        return AsyncStream(Pipe(self._connection))

    async def close(self) -> None:
        """Calls in flight, those of streams too, fail with CancelledError."""
        await self._async.close()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
