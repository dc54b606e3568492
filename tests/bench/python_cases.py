"""The `rpc` suite's cases for the Python package, against bare grpcio and tritonclient."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import tritonclient.grpc as triton

from native import Bench, Tensor
from servers import serve
from timing import Case, Cases, Work, rotating

sys.path.insert(0, str(Path(__file__).parents[2] / "client" / "python"))
import lanewise

# For each case, the shape of x and the number of outputs for each row. The layers are tiny, so that
# nearly all the time is the client's. The second case sends as many bytes as the main `heads` case,
# which has a query for each of 15 heads.
SHAPES = {
    "64 bytes each way": ((1, 16), 16),
    "60 KiB out, 120 bytes back": ((15, 1024), 2),
    "4 MiB each way": ((65536, 16), 16),
}


def triton_call(address: str, model: str, output: str) -> Callable[[Tensor], Any]:
    client = triton.InferenceServerClient(address)

    def call(x: Tensor) -> Any:
        tensor = triton.InferInput("x", x.shape, "FP32")
        tensor.set_data_from_numpy(x)
        return client.infer(model, [tensor]).as_numpy(output)

    return call


def case(address: str, model: str, weight: Tensor, shape: tuple[int, int]) -> Case:
    inputs = list(np.random.default_rng(1).standard_normal((4, *shape), dtype=np.float32))
    client = lanewise.Client(address)
    # The bare call sends the same bytes, made in advance, and does not parse its reply.
    calls = [lanewise.ops.DENSE(None, model=model, x=x) for x in inputs]
    channel = grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])
    bare: Any = channel.unary_unary(calls[0].method.path)

    def check(number: int, found: Any) -> None:
        y = calls[0].result(found).y if isinstance(found, bytes) else found
        np.testing.assert_allclose(y, inputs[number % len(inputs)] @ weight.T, atol=1e-3)

    return Case(
        rotating(inputs, lambda x: client.dense(model, x).y),
        {
            "grpcio: bare bytes": rotating([call.request for call in calls], bare),
            "tritonclient": rotating(inputs, triton_call(address, model, "y")),
        },
        check,
        Work(max(inputs[0].nbytes, 4096), shape[0] * weight.size),
        turn_seconds=0.2,
        times_every_library=True,
    )


def python_cases(bench: Bench) -> Cases:
    random = np.random.default_rng(0)
    weights = {
        name: random.standard_normal((outputs, shape[1]), dtype=np.float32)
        for name, (shape, outputs) in SHAPES.items()
    }
    with serve(bench, "dense", weights) as server:
        for name, (shape, _) in SHAPES.items():
            yield f"Python, {name}", partial(case, server.address, name, weights[name], shape)
