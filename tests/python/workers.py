"""Run by test_workers.py, since what a fork does depends on all that its process did before."""

import asyncio
import contextlib
import multiprocessing
import os
import sys

import grpc
import numpy as np

import lanewise

X = np.ones((1, 16), np.float32)


def work(number, sent):
    with sent.stream() as stream:
        results = [inherited.dense("same", X * number), stream.dense("same", X).result()]
    return int(sum(result.y[0, 0] for result in results))


async def call_async():
    async with lanewise.AsyncClient(address) as client:
        await client.dense("same", X)


address, method, before = sys.argv[1:]
inherited = lanewise.Client(address)
if __name__ == "__main__":
    if before == "call with no fork handlers":
        # The package has already read this variable, but gRPC has not. So gRPC alone acts like a
        # build that has no fork handlers.
        os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    with inherited.stream() as stream:
        if before == "async":
            asyncio.run(call_async())
        elif before == "another library's call":
            channel = grpc.insecure_channel(address)
            channel.unary_unary("/lanewise.v1.Lanewise/ListModels")(b"")
        elif before != "nothing":
            inherited.dense("same", X)
        if "stream" in before:
            stream.dense("same", X).result()
        if before == "closed stream":
            stream.close()
        with contextlib.closing(multiprocessing.get_context(method).Pool(2)) as pool:
            try:
                print(pool.starmap(work, [(number, inherited) for number in range(6)]))
            except lanewise.ForkError as error:
                print(error)
        pool.join()
    assert work(1, inherited) == 2
    assert "torch" not in sys.modules
