"""Every op, in each of the four ways to call."""

import inspect
import pickle

import grpc
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lanewise
from harness import gaussian, head_scores
from models import WEIGHTS, X


def test_head_argmax(caller):
    scores = head_scores(WEIGHTS["heads"], X)
    picks = caller.head_argmax("codes", X)
    assert_array_equal(picks.index, scores.argmax(-1).astype(np.int32), strict=True)
    assert_allclose(picks.score, scores.max(-1), rtol=1e-5)
    assert min(picks.queue_us, picks.compute_us) >= 0
    banned = picks.index[:, 2]
    scores[..., banned] = -np.inf
    best = caller.head_argmax("codes", X, heads=[2, 0], banned=banned, top_k=3)
    assert_array_equal(best.index, np.argsort(-scores[:, [2, 0]])[..., :3])


def test_head_draws(caller):
    scores = head_scores(WEIGHTS["heads"], X)
    options = {"temperature": 50.0, "top_k": 4, "seed": 7}
    drawn = caller.head_argmax("codes", X, counter=[5, 6], **options).index
    assert (drawn[..., None] == np.argsort(-scores)[..., :4]).any(-1).all()
    assert_array_equal(caller.head_argmax("codes", X[1:], counter=[6], **options).index, drawn[1:])
    for other in {"counter": [7, 8]}, {"counter": [5, 6], "seed": 0}:
        assert (caller.head_argmax("codes", X, **options | other).index != drawn).any()
    for greedy in {"temperature": 0}, {"top_p": 1e-6}:
        picks = caller.head_argmax("codes", X, **options | greedy)
        assert_array_equal(picks.index, scores.argmax(-1))


def test_head_penalties(caller):
    order = np.argsort(-head_scores(WEIGHTS["heads"], X))
    for history, rank in ([], 0), (order[..., :2], 2):
        picks = caller.head_argmax("codes", X, repetition_penalty=100, history=history)
        assert_array_equal(picks.index, order[..., rank])


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"embed": True}, "embed: got True, expected 'rows' or 'sum'"),
        ({"temperature": "hot"}, "temperature: got 'hot', expected a number"),
        ({"top_k": 2**40}, "top_k: got 1099511627776, expected whole numbers that fit in 32 bits"),
        ({"fingerprint": 7}, "fingerprint: got 7, expected a string"),
    ],
)
def test_an_option_of_the_wrong_type_says_what_was_expected(client, option, message):
    with pytest.raises(lanewise.InvalidArgumentError) as caught:
        client.head_argmax("embedded", X, **option)
    assert str(caught.value) == message


def test_head_logits_and_embeddings(caller):
    plain = caller.head_argmax("embedded", X)
    assert (plain.logits, plain.embedding) == (None, None)
    picks = caller.head_argmax("embedded", X, logits=True, embed="rows")
    assert_allclose(picks.logits, head_scores(WEIGHTS["heads"], X), atol=1e-5)
    assert_array_equal(picks.embedding, WEIGHTS["tables"][range(3), plain.index], strict=True)
    forced = np.array([[-1, 5, -1], [0, -1, 130]])
    summed = caller.head_argmax("embedded", X, embed="sum", forced=forced)
    rows = WEIGHTS["tables"][range(3), np.where(forced < 0, plain.index, forced)]
    assert_allclose(summed.embedding, rows.sum(1), atol=1e-6)
    assert summed.logits is None


def test_dense(caller):
    residual = gaussian(6, 2, 24)
    y = caller.dense("up", X, residual=residual).y
    assert_allclose(y, X @ WEIGHTS["fc"].T + residual, atol=1e-5)
    for given, dtype in [("f16", np.float16), (ml_dtypes.bfloat16,) * 2, ("float32", np.float32)]:
        y = caller.dense("same", X, output_dtype=given).y
        assert_array_equal(y, X.astype(dtype), strict=True)
    assert caller.dense("up", X[:0]).y.shape == (0, 24)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, ">f8"])
def test_vector_ops_keep_their_dtype(caller, dtype):
    a, b = (np.random.default_rng(0).random((2, 3, 10))[..., ::2]).astype(dtype)
    assert_array_equal(caller.elementwise("subtract", a, b).y, a - b, strict=True)
    assert_array_equal(caller.elementwise("multiply", a.T, 0.1).y, a.T * 0.1, strict=True)
    # The server writes y over `a`, unless `a` is the smaller of the two.
    one = a[0, 0, ...]
    assert_array_equal(caller.elementwise("subtract", one, b).y, one - b, strict=True)
    assert_array_equal(caller.elementwise("subtract", b, one).y, b - one, strict=True)
    assert caller.elementwise("square", a[:0]).y.shape == (0, 5)
    for zero in (0.0, -0.0):
        assert (np.signbit(caller.elementwise("min", a, zero).y) == np.signbit(zero)).all()
    assert caller.reduce("max", a, whole=True).y == a.max()
    assert_array_equal(caller.reduce("argmax", a).y, a.argmax(-1), strict=True)
    wrong = (a > 0.3) != (b > 0.3)
    assert_array_equal(caller.reduce("error_count", a, b, threshold=0.3).y, wrong.sum(-1))
    squares = caller.run("lanewise.elementwise", {"a": a}, {"op": "square"}).outputs["y"]
    assert_array_equal(squares, a * a, strict=True)


def test_matmul(caller):
    a, b = gaussian(7, 2, 5, 9), gaussian(8, 9, 4)
    y = caller.matmul(a, b).y
    assert_allclose(y, a @ b, atol=1e-5)
    assert_array_equal(caller.matmul(a, np.asfortranarray(b, np.float64)).y, y, strict=True)
    assert_array_equal(
        caller.matmul(a.swapaxes(1, 2), b.T.copy(), transpose_a=True, transpose_b=True).y, y
    )


def test_sparse_matmul(caller):
    x = np.arange(224, 256, dtype=np.uint8).reshape(2, 16)
    sums = x.astype(np.int32) @ WEIGHTS["pruned"].T
    assert_array_equal(caller.sparse_matmul("pruned", x).y, sums, strict=True)
    assert_array_equal(caller.sparse_matmul("pruned", x, sums=sums).y, 2 * sums)
    real = (x - 230.0) @ WEIGHTS["pruned"].T * 0.5 * 0.25
    scales = {"x_scale": 0.25, "x_zero_point": 230}
    assert_allclose(caller.sparse_matmul("pruned", x, **scales).y, real)
    y = caller.sparse_matmul("pruned", x, **scales, y_scale=8, y_zero_point=128).y
    assert_array_equal(y, np.rint(real / 8 + 128).clip(0, 255).astype(np.uint8), strict=True)


def test_run(caller):
    found = caller.run("codes", {"x": X, "heads": [1]}, {"top_k": np.int64(2)}).outputs
    assert list(found) == ["index", "score"]
    assert_array_equal(found["index"], caller.head_argmax("codes", X, heads=[1], top_k=2).index)
    chunk = caller.run("dw", {"x": gaussian(7, 1, 4, 9)}, {"stream": True, "output_dtype": "f16"})
    assert (chunk.outputs["y"].dtype, chunk.outputs["y"].shape) == (np.float16, (1, 4, 6))


def test_a_convolution_in_chunks_gives_the_bits_of_the_whole(caller):
    x = gaussian(8, 2, 4, 40)
    whole = caller.depthwise_conv("dw", x).y
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (3, 3)]), 7, -1)
    assert_allclose(whole, (windows * WEIGHTS["taps"]).sum(-1), atol=1e-5)
    convolution = lanewise.Convolution(caller.caller, "dw")
    for _ in range(2):
        parts = []
        for chunk in np.split(x, [1, 1, 17], -1):
            parts.append(caller.wait(convolution.push, chunk))
            with pytest.raises(lanewise.InvalidArgumentError):
                caller.wait(convolution.push, chunk[:, :3])
        parts.append(caller.wait(convolution.push, x[..., :0], final=True))
        assert_array_equal(np.concatenate(parts, -1), whole)


def test_a_chain_in_chunks_gives_the_bits_of_the_whole(caller):
    x = gaussian(11, 2, 40, 4)
    whole = caller.chain("blocks", x).y
    convolved = caller.depthwise_conv("dw", x.swapaxes(1, 2)).y.swapaxes(1, 2)
    active = np.maximum(convolved @ WEIGHTS["block.0.fc"].T @ WEIGHTS["block.1.fc"].T, 0)
    assert_allclose(whole, active * WEIGHTS["gamma"] + active, atol=1e-4)
    assert caller.chain("blocks", x, output_dtype="f16").y.dtype == np.float16

    start = caller.chain("blocks", x[:, :9], stream=True)
    end = caller.chain("blocks", x[:, 9:], state=start.state, final=True)
    assert_array_equal(np.concatenate([start.y, end.y], 1), whole)
    chain = lanewise.Chain(caller.caller, "blocks")
    parts = [caller.wait(chain.push, chunk) for chunk in np.split(x, [1, 1, 17], 1)]
    parts.append(caller.wait(chain.push, x[:, :0], final=True))
    assert_array_equal(np.concatenate(parts, 1), whole)


# These sizes are on each side of the one at which a reply's tensors bypass protobuf's parser, and
# beyond gRPC's default limit of 4 MiB.
@pytest.mark.parametrize("rows", [1, 2047, 2048, 81920])
def test_replies_of_every_size_are_writable(caller, rows):
    x = gaussian(9, rows, 16)
    for y in caller.dense("same", x).y, caller.run("same", {"x": x}).outputs["y"]:
        assert_array_equal(y, x, strict=True)
        assert y.flags.writeable
        assert y.flags.aligned


def test_a_reply_with_two_large_tensors(caller):
    x = gaussian(10, 200, 16)
    picks = caller.head_argmax("codes", x, top_k=64)
    scores = np.take_along_axis(head_scores(WEIGHTS["heads"], x), picks.index, -1)
    assert_allclose(picks.score, scores, atol=1e-5)


def test_an_error_names_its_cause_and_costs_one_call(caller):
    with pytest.raises(lanewise.InvalidArgumentError, match=r"x: got shape \[2, 15\]"):
        caller.dense("up", X[:, 1:])
    with pytest.raises(lanewise.NotFoundError, match="absent"):
        caller.dense("absent", X)
    with pytest.raises(lanewise.FailedPreconditionError, match="fingerprint"):
        caller.dense("up", X, fingerprint="0" * 16)
    with pytest.raises(lanewise.ResourceExhaustedError, match="x: got 64000000000 bytes"):
        caller.dense("up", np.broadcast_to(X[0], (10**9, 16)))
    pinned = caller.dense("up", X).fingerprint
    assert caller.dense("up", X, fingerprint=pinned).fingerprint == pinned


@pytest.mark.parametrize("code", [code for code in grpc.StatusCode if code.name != "OK"])
def test_errors_survive_pickling(code):
    error = lanewise.errors.from_status(code, "the cause")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), copy.code, str(copy)) == (type(error), code, str(error))


@pytest.mark.parametrize(
    ("x", "dtype"),
    [
        (np.asfortranarray(X), np.float32),
        (gaussian(11, 5, 32)[::-2, ::2], np.float32),
        (np.broadcast_to(X[0], (3, 16)), np.float32),
        (X.astype(">f4"), np.float32),
        (X.astype(">f2"), np.float16),
        (np.asfortranarray(X, ">f8") / 3, np.float32),
        (np.asfortranarray(X, ml_dtypes.bfloat16), ml_dtypes.bfloat16),
        (X.tolist(), np.float32),
    ],
)
def test_inputs_in_any_layout(client, x, dtype):
    assert_array_equal(client.dense("same", x).y, np.asarray(x).astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        (
            "dense",
            {"x": [[0.5, np.inf], [1e300, 0]]},
            r"x: the value 1e\+300 at \[1, 0\] overflows",
        ),
        ("dense", {"x": X.astype(np.complex64)}, "x: got dtype complex64"),
        ("dense", {"x": [[1.0], [1.0, 2.0]]}, "x: cannot be read as an array"),
        ("dense", {"x": X, "residual": "r"}, "residual: got dtype <U1"),
        ("dense", {"x": X, "output_dtype": "f31"}, "output_dtype: got 'f31'"),
        ("dense", {"x": X, "timeout": np.nan}, "timeout: got nan"),
        ("head_argmax", {"x": X, "banned": [True]}, "banned: got bool"),
        ("head_argmax", {"x": X, "heads": [2**40]}, "heads: got"),
        ("head_argmax", {"x": X, "top_k": 1.5}, "top_k: got 1.5"),
        ("run", {"inputs": X}, "inputs: got a ndarray"),
        ("run", {"inputs": {"x": X}, "parameters": {"k": [1]}}, r"k: got \[1\]"),
    ],
)
def test_bad_arguments_are_named(client, method, arguments, message):
    with pytest.raises(lanewise.InvalidArgumentError, match=message):
        getattr(client, method)("up", **arguments)


def test_equal_options_of_different_types_are_not_confused(client):
    top_k = np.array(2)
    assert client.head_argmax("codes", X, top_k=2, logits=True).index.shape == (2, 3, 2)
    with pytest.raises(lanewise.InvalidArgumentError, match="logits"):
        client.head_argmax("codes", X, top_k=2, logits=1.0)
    for _ in range(2):
        top_k += 1
        assert client.head_argmax("codes", X, top_k=top_k).index.shape == (2, 3, top_k)


def test_every_op_of_the_schema_has_a_method():
    calls = lanewise._schema.message_class("StreamRequest").DESCRIPTOR.oneofs_by_name["call"]
    for call in calls.fields:
        arguments = inspect.signature(getattr(lanewise.Client, call.name)).parameters
        # These fields need no argument. The client infers scalar and column_major from the
        # operands, and chooses default_seed itself.
        implied = {"scalar", "column_major", "default_seed"}
        assert set(call.message_type.fields_by_name) <= {*arguments, *implied}
