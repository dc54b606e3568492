"""Checked by mypy, never run: each way of calling has its own precise types."""

import asyncio
from concurrent.futures import Future
from typing import Any, assert_type

from numpy.typing import NDArray

from lanewise import AsyncClient, Chain, Client, Convolution, ModelInfo
from lanewise.ops import ChainResult, DenseResult, PredictFrameResult, RunResult


async def use(client: Client, async_client: AsyncClient, x: NDArray[Any]) -> None:
    assert_type(client.dense("m", x), DenseResult)
    assert_type(await async_client.dense("m", x), DenseResult)
    assert_type(client.stream().dense("m", x), Future[DenseResult])
    assert_type(async_client.stream().dense("m", x), asyncio.Future[DenseResult])
    assert_type(await async_client.upload("m", {"w": x}, dense={"weight": "w"}), ModelInfo)
    assert_type(Convolution(client, "m").push(x), NDArray[Any])
    assert_type(Convolution(client.stream(), "m").push(x), Future[NDArray[Any]])
    assert_type(Chain(client.stream(), "m").push(x), Future[NDArray[Any]])
    assert_type(await async_client.chain("m", x), ChainResult)
    assert_type(client.stream().predict_frame("m", x, [0]), Future[PredictFrameResult])
    assert_type(next(client.session("m").run_parts({"x": x})), NDArray[Any])
    assert_type(await anext(async_client.run_parts("m", {"x": x})), RunResult)
    assert_type(client.sequence("m").submit(x), Future[NDArray[Any]])
    assert_type(await async_client.sequence("m").push(x), NDArray[Any])
    # Strict mode reports an ignore that is not needed, so these must be errors.
    client.dense("m", x, top_k=1)  # type: ignore[call-arg]
    client.head_argmax("m", x, top_k="1")  # type: ignore[arg-type]
    client.head_argmax("m", x, embed="mean")  # type: ignore[arg-type]
    client.stream().reload()  # type: ignore[attr-defined]
