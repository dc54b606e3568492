"""What callers do to a server. Each function is one round, which the soak repeats."""

import contextlib
import pickle
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from listeners import unfinished_calls
from oracle import LONG, VERSIONS, Question
from routes import OPEN_INFERENCE, ROUTES, TYPED, Pending, Streamed, message_class
from rpcs import Connection, failure

# A call with a short deadline may miss it, or be refused because it would.
TOO_LATE = ["DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED"]


def mistake(question, random):
    """Returns the same question with one thing wrong in its call, so that it must be refused."""
    call, status = question.call.but(fingerprint=""), "INVALID_ARGUMENT"
    name, x = next(iter(call.inputs.items()))
    kind = random.choice(["dtype", "missing", "shape", "model", "range"])
    if kind == "model" and name == "x":
        call, status = call.but(model="absent"), "NOT_FOUND"
    elif kind == "shape" and name == "x":
        call = call.but(inputs=call.inputs | {name: np.zeros([2] * x.ndim, x.dtype)})
    elif kind == "range" and call.op in LONG:
        # A phoneme's id or a code that the model lacks, as the last of many good ones.
        beyond = x.copy()
        beyond.flat[-1] = 1000
        call = call.but(inputs=call.inputs | {name: beyond})
    elif kind == "missing":
        call = call.but(inputs={key: each for key, each in call.inputs.items() if key != name})
    else:
        wrong = np.float32 if call.op in ("graph", "codec") else np.int64
        call = call.but(inputs=call.inputs | {name: x.astype(wrong)})
    return Question(call, dict.fromkeys(VERSIONS, status) | {None: "NOT_FOUND"})


def some_questions(oracle, random, most):
    """Draws up to `most` questions, of which about a tenth are mistakes.

    Half of them go to one model, so that they meet in its batches.
    """
    count, model = random.randint(1, most // 2), random.choice(oracle.questions).call.model
    chosen = random.choices(oracle.by_model[model], k=count)
    # Every op gets an equal share of the rest. The best of three draws is taken, so that few are
    # calls that the server must refuse.
    for op in random.choices(list(oracle.by_op), k=count):
        offered = random.choices(oracle.by_op[op], k=3)
        chosen.append(max(offered, key=oracle.has_answer))
    random.shuffle(chosen)
    return [mistake(each, random) if random.random() < 0.1 else each for each in chosen]


def unary_calls(soak, random, impatient=False):
    """Sends a burst of unary calls. If `impatient`, some are cancelled or get a tight deadline."""
    oracle, sent = soak.oracle, []
    since = oracle.settled
    for question in some_questions(oracle, random, 24):
        route = random.choice(ROUTES)
        fate = random.choice(["CANCELLED", "DEADLINE_EXCEEDED", None]) if impatient else None
        deadline = {"timeout": 10 ** random.uniform(-4, -2)} if fate == "DEADLINE_EXCEEDED" else {}
        pending = Pending(soak.connection.channel, route, question.call, **deadline)
        if fate == "CANCELLED":
            time.sleep(random.uniform(0, 0.002))
            pending.future.cancel()
        sent.append((question, pending, TOO_LATE if deadline else [fate] if fate else []))
    for question, pending, also in sent:
        oracle.judge(question, pending.outcome(), since, pending.route.name, also)


def impatient_calls(soak, random):
    unary_calls(soak, random, impatient=True)


def streamed_calls(soak, random):
    """Sends calls on a stream of a new connection, and sometimes leaves before the last reply."""
    oracle, route = soak.oracle, random.choice(ROUTES)
    since, waiting = oracle.settled, dict(enumerate(some_questions(oracle, random, 100)))
    timeout_ms = int(route is not OPEN_INFERENCE and random.random() < 0.2)
    also = TOO_LATE if timeout_ms else []
    leave_at = random.randrange(len(waiting)) if random.random() < 0.2 else None
    with Connection(soak.server.address) as connection:
        calls = [question.call for question in waiting.values()]
        for place, outcome in Streamed(connection.channel, route, calls, timeout_ms):
            assert place in waiting, f"a second reply to request {place} of a stream"
            oracle.judge(waiting.pop(place), outcome, since, f"{route.name} stream", also)
            if len(waiting) == leave_at:
                oracle.count("event", "abandoned streams")
                return
    assert not waiting, f"a stream ended with {len(waiting)} requests unanswered"


def malformed_requests(soak, random):
    call, route = random.choice(soak.oracle.questions).call, random.choice(ROUTES)
    good = route.request(call).SerializeToString()
    shape = random.choice([[2**32, 2**32], [-1, 4], [65536, 16384], [1] * 9])
    huge = message_class("MatmulRequest")(a={"dtype": "DATA_TYPE_F32", "shape": shape})
    for path, request, status in [
        (route.path(call), good + b"\x0a\x7f cut off", "INVALID_ARGUMENT"),
        # Protobuf has no wire type 7.
        (route.path(call), b"\x07" + random.randbytes(300), "INVALID_ARGUMENT"),
        (route.path(call), b"\x0a\x02\xff\xff" + good, "INVALID_ARGUMENT"),
        ("/lanewise.v1.Lanewise/Matmul", huge.SerializeToString(), "INVALID_ARGUMENT"),
        (f"/lanewise.v1.Lanewise/Absent{random.getrandbits(32)}", good, "UNIMPLEMENTED"),
    ]:
        outcome = failure(soak.connection.channel.unary_unary(path), request, timeout=300)
        assert outcome.startswith(status), f"{path} {request[:40]}: {outcome}, expected {status}"
        soak.oracle.count("event", "malformed requests")

    host, port = soak.server.address.split(":")
    preface = random.choice([b"", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"])
    with socket.create_connection((host, port)) as raw, contextlib.suppress(ConnectionError):
        raw.sendall(preface + random.randbytes(random.randrange(200)))
    soak.oracle.count("event", "connections that are not gRPC")


def killed_client(soak, random):
    """Kills a client with calls in flight, parts unread, sequences open and an upload half sent."""
    calls = [question.call for question in some_questions(soak.oracle, random, 60)]
    half = message_class("UploadModelRequest")(
        model={"name": "never", "dense": {}}, size=2**21, chunk=bytes(2**20)
    )
    unary = [(TYPED.path(call), TYPED.request(call).SerializeToString()) for call in calls]
    calls = unfinished_calls(soak.oracle, random) + calls
    streams = [("/lanewise.v1.Admin/UploadModel", [half.SerializeToString()])] + [
        (route.stream, [route.stream_request(call, 0).SerializeToString() for call in calls])
        for route in ROUTES
    ]
    command = [sys.executable, Path(__file__).with_name("victim.py"), soak.server.address]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as victim:
        try:
            pickle.dump((unary, streams), victim.stdin)
            victim.stdin.flush()
            assert victim.stdout.readline(), "a client ended before it was killed"
            time.sleep(random.uniform(0, 0.05))
        finally:
            victim.kill()
    soak.oracle.count("event", "killed clients")
