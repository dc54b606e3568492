"""The `rpc` suite: a server process on loopback, timed at the caller, against peers in process."""

from functools import partial

import numpy as np

from generator_cases import generator_cases
from heads_job import HeadsJob
from heads_peers import heads_peers
from heads_suite import headline_jobs
from native import Bench, Handle, Tensor, bind
from python_cases import python_cases, triton_call
from servers import serve
from serving_cases import dense_cases, overload
from timing import Case, Cases, Contender, Row, same_cores


def cpp_contender(job: HeadsJob, client: Handle) -> Contender:
    """Makes the calls through the C++ client."""
    heads, batch = len(job.weights), len(job.inputs[0])
    call_heads = partial(bind, "CallHeads", client, "codes")
    if job.in_turn:
        picks = np.empty((heads, batch, max(job.top_k, 1)), np.int32)
        calls = [
            [call_heads(x[:, h].copy(), h, job.top_k, picks[h]) for h in range(heads)]
            for x in job.inputs
        ]
    else:
        index = np.empty((batch, heads, max(job.top_k, 1)), np.int32)
        calls = [[call_heads(x, -1, job.top_k, index)] for x in job.inputs]
        picks = index.swapaxes(0, 1)

    def run(number: int) -> Tensor:
        for call in calls[number % len(calls)]:
            call()
        return picks

    return run


def triton_contender(job: HeadsJob, address: str) -> Contender:
    call = triton_call(address, "codes", "index")
    return lambda number: call(job.input(number)).T


def cases(bench: Bench) -> Cases:
    jobs = headline_jobs()
    headline_name, headline = next(iter(jobs.items()))
    with same_cores(bench), serve(bench, "heads", {"codes": headline.weights}) as server:

        def memory() -> Row:
            return {"server_peak_mb": server.megabytes("VmHWM")}

        def case(job: HeadsJob, ours: Contender) -> Case:
            return Case(
                ours, heads_peers(job, bench.threads), job.check, job.work(True), notes=memory
            )

        client = Handle("Client", server.address)
        for name, job in jobs.items():
            yield name, partial(case, job, cpp_contender(job, client))
        yield (
            headline_name + ", from tritonclient",
            partial(case, headline, triton_contender(headline, server.address)),
        )
    with serve(bench, "heads", {"codes": headline.weights}) as server:
        x = headline.input(0)[0, :8].copy()
        yield (
            "15x2048x1024 f32, 8 shared queries, twice the capacity",
            partial(overload, bench, server, x),
        )
    yield from dense_cases(bench)
    yield from python_cases(bench)
    yield from generator_cases(bench)
