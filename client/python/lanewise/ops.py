"""Every op. A new one is a result class, an `op_method` and a method of `Ops`, all in this file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._arguments import Parameter as Parameter
from ._arguments import as_stored, history_ids, integers, parameter, signed
from ._arrays import Array, keeping_f64
from ._caller import Caller, Mode, remote
from ._method import Call, op_method
from .errors import InvalidArgumentError

ElementwiseOp: TypeAlias = Literal["square", "multiply", "add", "subtract", "min", "max"]
ReduceOp: TypeAlias = Literal[
    "sum", "max", "min", "argmax", "sum_squares", "error_count", "error_marks"
]
_TAKE_F64 = ("lanewise.elementwise", "lanewise.reduce")


@dataclass(slots=True, eq=False)
class Result:
    """What every reply from a model carries."""

    queue_us: int  # The time that the call waited for its turn.
    compute_us: int  # From decoded input to finished output.
    fingerprint: str  # Names the model's weights and options.


@dataclass(slots=True, eq=False)
class HeadArgmaxResult(Result):
    index: NDArray[np.int32]  # [B, H] or [B, H, top_k]
    score: NDArray[np.float32]
    logits: NDArray[np.float32] | None = None  # If asked for: [B, H, V].
    embedding: NDArray[np.float32] | None = None  # If asked for: [B, H, E], or summed, [B, E].
    seed: int | None = None  # A draw's seed. Pass it with the same call to repeat the picks.


@dataclass(slots=True, eq=False)
class DenseResult(Result):
    y: Array


@dataclass(slots=True, eq=False)
class DepthwiseConvResult(Result):
    y: Array  # Empty if the chunks so far are too short for an output.
    state: bytes  # Empty unless another chunk is to follow.


@dataclass(slots=True, eq=False)
class SparseMatmulResult(Result):
    y: Array


@dataclass(slots=True, eq=False)
class ChainResult(Result):
    y: Array  # Empty if the chunks so far are too short for an output.
    state: bytes  # Empty unless another chunk is to follow.


@dataclass(slots=True, eq=False)
class PredictFrameResult(Result):
    codes: NDArray[np.int32]  # [B, H]: those after the first.
    embedding: NDArray[np.float32]  # [B, D]: summed over all the frame's codes.
    logits: NDArray[np.float32] | None = None  # If asked for: [B, H, V].
    seed: int | None = None  # A draw's seed. Pass it with the same call to repeat the codes.


@dataclass(slots=True, eq=False)
class RunResult(Result):
    outputs: dict[str, Array]  # In the model's order.
    # The seed of a draw or of a graph's random nodes. Pass it as "seed" to repeat the outputs.
    seed: int | None = None


@dataclass(slots=True, eq=False)
class TensorResult:
    """The result of an op without weights."""

    queue_us: int
    compute_us: int
    y: Array


HEAD_ARGMAX = op_method("HeadArgmax", HeadArgmaxResult)
DENSE = op_method("Dense", DenseResult)
DEPTHWISE_CONV = op_method("DepthwiseConv", DepthwiseConvResult)
SPARSE_MATMUL = op_method("SparseMatmul", SparseMatmulResult)
CHAIN = op_method("Chain", ChainResult)
PREDICT_FRAME = op_method("PredictFrame", PredictFrameResult)
ELEMENTWISE = op_method("Elementwise", TensorResult)
REDUCE = op_method("Reduce", TensorResult)
MATMUL = op_method("Matmul", TensorResult)
RUN = op_method("Run", RunResult)


class Ops(Caller[Mode]):
    """The calls that clients and streams share.

    A tensor is a NumPy array, a CPU torch tensor or a nested list, and is copied before the method
    returns. `timeout` is in seconds, by default the client's. A call that gives a `fingerprint`
    fails with FailedPreconditionError if the model's differs.
    """

    @remote
    def head_argmax(
        self,
        model: str,
        x: ArrayLike,
        *,
        heads: ArrayLike | None = None,
        banned: ArrayLike | None = None,
        top_k: int | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        counter: ArrayLike | None = None,
        repetition_penalty: float | None = None,
        history: ArrayLike | None = None,
        logits: bool = False,
        embed: Literal["rows", "sum"] | None = None,
        forced: ArrayLike | None = None,
        fingerprint: str | None = None,
        timeout: float | None = None,
    ) -> Call[HeadArgmaxResult]:
        """The best rows of each head, the lowest index on ties, or a draw from them.

        `x` is [B, D], shared by the heads, or [B, H, D]. `heads` chooses some, in the order of the
        output. No head picks a row in `banned`. `top_k` adds a last axis, best first.

        `temperature`, `top_p` or `seed` makes the pick a draw from the `top_k` best, with no added
        axis. The seed, the head and the row's `counter` [B] decide it. By default the seed is a
        fresh one, which the result carries, and the counter is a hash of the row.
        `repetition_penalty` falls on the ids in `history`: [T], [B, T] or [B, H, T], -1 for none.

        `logits` returns every score, before bans and penalties. `embed` returns the embeddings of
        the picks or, where `forced` [B, H] is not -1, of those codes.
        """
        # These options are passed on only if one is used. Passing them all would add a fifth to
        # this package's own time for a plain pick.
        draws = not (temperature is top_p is seed is counter is None)
        adds = logits or not (repetition_penalty is history is embed is forced is None)
        more: dict[str, Any] = {}
        if draws or adds:
            if not isinstance(embed, str | None):
                raise InvalidArgumentError(f"embed: got {embed!r:.80}, expected 'rows' or 'sum'")
            more = {
                "temperature": temperature,
                "top_p": top_p,
                "seed": signed(seed),
                "fresh_seed_in": None
                if seed is not None or temperature is top_p is None
                else "seed",
                "counter": counter,
                "repetition_penalty": repetition_penalty,
                "history": None if history is None else history_ids(history),
                "logits": logits,
                "embed": embed,
                "forced": forced,
            }
        return HEAD_ARGMAX(
            timeout,
            model=model,
            x=x,
            heads=integers("heads", heads),
            banned=integers("banned", banned),
            top_k=top_k,
            fingerprint=fingerprint,
            **more,
        )

    @remote
    def dense(
        self,
        model: str,
        x: ArrayLike,
        *,
        residual: ArrayLike | None = None,
        output_dtype: DTypeLike | None = None,
        fingerprint: str | None = None,
        timeout: float | None = None,
    ) -> Call[DenseResult]:
        """y = activation(x W^T + bias) * scale + residual, from [..., K] to [..., N]."""
        return DENSE(
            timeout,
            model=model,
            x=x,
            residual=residual,
            output_dtype=output_dtype,
            fingerprint=fingerprint,
        )

    @remote
    def depthwise_conv(
        self,
        model: str,
        x: ArrayLike,
        *,
        stream: bool = False,
        state: bytes | None = None,
        final: bool = False,
        output_dtype: DTypeLike | None = None,
        fingerprint: str | None = None,
        timeout: float | None = None,
    ) -> Call[DepthwiseConvResult]:
        """Convolves a whole signal or, with `stream`, `state` or `final`, one chunk of it.

        A `Convolution` sets those three for you.
        """
        return DEPTHWISE_CONV(
            timeout,
            model=model,
            x=x,
            stream=stream,
            state=state,
            final=final,
            output_dtype=output_dtype,
            fingerprint=fingerprint,
        )

    @remote
    def sparse_matmul(
        self,
        model: str,
        x: ArrayLike,
        *,
        sums: ArrayLike | None = None,
        x_scale: float | None = None,
        x_zero_point: int | None = None,
        y_scale: float | None = None,
        y_zero_point: int | None = None,
        output_dtype: DTypeLike | None = None,
        fingerprint: str | None = None,
        timeout: float | None = None,
    ) -> Call[SparseMatmulResult]:
        """Sparse int8 weights times `x`, which is uint8, or floats to be quantised.

        `y` is uint8 with a `y_scale`, f32 with only an `x_scale`, or else the exact int32 sums.
        Scales default to the model's. `sums` is int32, in the shape of `y`, and is added first.
        """
        return SPARSE_MATMUL(
            timeout,
            model=model,
            x=x,
            sums=sums,
            x_scale=x_scale,
            x_zero_point=x_zero_point,
            y_scale=y_scale,
            y_zero_point=y_zero_point,
            output_dtype=output_dtype,
            fingerprint=fingerprint,
        )

    @remote
    def chain(
        self,
        model: str,
        x: ArrayLike,
        *,
        stream: bool = False,
        state: bytes | None = None,
        final: bool = False,
        output_dtype: DTypeLike | None = None,
        fingerprint: str | None = None,
        timeout: float | None = None,
    ) -> Call[ChainResult]:
        """Runs a chain on a whole signal or, with `stream`, `state` or `final`, one chunk of it.

        A `Chain` sets those three for you. `run` takes further inputs, and gives further outputs.
        """
        return CHAIN(
            timeout,
            model=model,
            x=x,
            stream=stream,
            state=state,
            final=final,
            output_dtype=output_dtype,
            fingerprint=fingerprint,
        )

    @remote
    def predict_frame(
        self,
        model: str,
        x: ArrayLike,
        first_code: ArrayLike,
        *,
        banned: ArrayLike | None = None,
        top_k: int | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        counter: ArrayLike | None = None,
        logits: bool = False,
        forced: ArrayLike | None = None,
        fingerprint: str | None = None,
        timeout: float | None = None,
    ) -> Call[PredictFrameResult]:
        """The rest of a speech frame, from the talker's hidden state [B, D] and first code [B].

        It draws as `head_argmax` does, by default with the checkpoint's settings and a fresh
        seed. A `temperature` of 0 is greedy. Where `forced` [B, H] is not -1, the
        frame goes on from that code and embeds it, but the result still has the pick.
        """
        return PREDICT_FRAME(
            timeout,
            model=model,
            x=x,
            first_code=first_code,
            banned=integers("banned", banned),
            top_k=top_k,
            temperature=temperature,
            top_p=top_p,
            seed=signed(seed),
            fresh_seed_in="seed" if seed is None else None,
            counter=counter,
            logits=logits,
            forced=forced,
            fingerprint=fingerprint,
        )

    @remote
    def elementwise(
        self,
        op: ElementwiseOp,
        a: ArrayLike,
        b: ArrayLike | None = None,
        *,
        timeout: float | None = None,
    ) -> Call[TensorResult]:
        """Applies `op` to each element, in f32 or f64.

        `b` is a number, or has the dtype and the shape of `a`. Either may also have the shape (),
        and then stands for every element.
        """
        is_number = isinstance(b, int | float | np.number)
        b, scalar = (None, b) if is_number else (keeping_f64("b", b), None)
        return ELEMENTWISE(timeout, op=op, a=keeping_f64("a", a), b=b, scalar=scalar)

    @remote
    def reduce(
        self,
        op: ReduceOp,
        a: ArrayLike,
        b: ArrayLike | None = None,
        *,
        whole: bool = False,
        threshold: float | None = None,
        timeout: float | None = None,
    ) -> Call[TensorResult]:
        """Reduces in f32 or f64, over the last axis or, with `whole`, over all of `a`.

        For the two error ops `b` holds the labels, and an element is wrong if `a > threshold`
        differs from `b > threshold`. The threshold is 0.5 by default.
        """
        a, b = keeping_f64("a", a), keeping_f64("b", b)
        return REDUCE(timeout, op=op, a=a, b=b, whole=whole, threshold=threshold)

    @remote
    def matmul(
        self,
        a: ArrayLike,
        b: ArrayLike,
        *,
        transpose_a: bool = False,
        transpose_b: bool = False,
        timeout: float | None = None,
    ) -> Call[TensorResult]:
        """`a @ b` in f32, with leading axes that broadcast. Either may be column-major."""
        a, transpose_a = as_stored("a", a, transpose_a)
        b, transpose_b = as_stored("b", b, transpose_b)
        return MATMUL(timeout, a=a, b=b, transpose_a=transpose_a, transpose_b=transpose_b)

    @remote
    def run(
        self,
        model: str,
        inputs: Mapping[str, ArrayLike],
        parameters: Mapping[str, Parameter] | None = None,
        *,
        fingerprint: str | None = None,
        timeout: float | None = None,
    ) -> Call[RunResult]:
        """Calls any model, by the names of inputs and parameters that `list_models` gives."""
        if parameters and parameters.get("parts"):
            raise InvalidArgumentError("parts: run gives one result; call run_parts on a client")
        return run_call(model, inputs, parameters, fingerprint, timeout)


def run_call(
    model: str,
    inputs: Mapping[str, ArrayLike],
    parameters: Mapping[str, Parameter] | None,
    fingerprint: str | None,
    timeout: float | None,
) -> Call[RunResult]:
    """What `run` sends. Parts and sequences add their own parameters to it."""
    if not isinstance(inputs, Mapping):
        raise InvalidArgumentError(
            f"inputs: got a {type(inputs).__name__}, expected a mapping such as {{'x': x}}"
        )
    if model in _TAKE_F64:
        inputs = {name: keeping_f64(name, value) for name, value in inputs.items()}
    values = {name: parameter(name, value) for name, value in (parameters or {}).items()}
    return RUN(
        timeout,
        "default_seed",
        model=model,
        inputs=inputs,
        parameters=values,
        fingerprint=fingerprint,
    )
