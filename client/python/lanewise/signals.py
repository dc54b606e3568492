"""Carries the state of a streaming convolution or chain from chunk to chunk."""

import inspect
from typing import Any, ClassVar

from numpy.typing import ArrayLike, DTypeLike

from ._arrays import Array
from ._caller import Caller, Mode, remote
from ._method import Call, Method
from .errors import FailedPreconditionError
from .ops import CHAIN, DEPTHWISE_CONV


class _Signal(Caller[Mode]):
    """One 1-D signal at a time through a model, over a client or a stream.

    The outputs, joined, are the bits of the whole signal's. A signal stays with the weights that
    its first chunk met. A chunk that fails changes nothing, so it can be pushed again.
    """

    _METHOD: ClassVar[Method[Any]]

    def __init__(
        self, over: Caller[Mode], model: str, *, output_dtype: DTypeLike | None = None
    ) -> None:
        self._over = over
        self._model = model
        self._output_dtype = output_dtype
        self._last: Any = None
        self.reset()

    def reset(self) -> None:
        """Drops the signal so far."""
        self._require_answered()
        self.state = b""
        self.fingerprint = ""

    @remote
    def push(
        self, x: ArrayLike, *, final: bool = False, timeout: float | None = None
    ) -> Call[Array]:
        """The outputs that no later input can change, which may be none.

        `final` flushes the rest, and the next chunk starts a new signal. `x` may be empty.
        """
        self._require_answered()
        chunk = self._METHOD(
            timeout,
            model=self._model,
            x=x,
            stream=True,
            state=self.state,
            final=final,
            output_dtype=self._output_dtype,
            fingerprint=self.fingerprint,
        )

        def keep_state(reply: Any, data: bytes) -> Array:
            result = chunk.decode(reply, data)
            self.state = result.state
            self.fingerprint = "" if final else result.fingerprint
            y: Array = result.y
            return y

        return Call(chunk.method, chunk.request, timeout, keep_state)

    def _start(self, call: Call[Any]) -> Any:
        self._last = self._over._start(call)
        return self._last

    def _require_answered(self) -> None:
        if inspect.iscoroutine(self._last):
            waiting = inspect.getcoroutinestate(self._last) != inspect.CORO_CLOSED
        else:
            waiting = hasattr(self._last, "done") and not self._last.done()
        if waiting:
            raise FailedPreconditionError(
                "the chunk before has no answer yet, and each chunk needs the state from the last"
            )


class Convolution(_Signal[Mode]):
    """A signal's chunks through a depthwise model. See `push`."""

    _METHOD = DEPTHWISE_CONV


class Chain(_Signal[Mode]):
    """A signal's chunks through a chain. See `push`."""

    _METHOD = CHAIN
