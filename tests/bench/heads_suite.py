"""The `heads` suite: the kernel in process."""

import ctypes
from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np

from heads_job import HeadsJob, gaussian_inputs, gaussian_weights
from heads_peers import heads_peers
from native import Bench, Handle, Tensor, bind
from real_heads import MODELS, real_job
from timing import Case, Cases, Contender, Row


def shim_contender(job: HeadsJob, function: str, *leading: object) -> Contender:
    """Runs a job through the shim's RunHeads or CallHeads."""
    heads, batch = len(job.weights), len(job.inputs[0])
    if job.in_turn:
        picks = np.empty((heads, batch, max(job.top_k, 1)), np.int32)
        calls = [
            [bind(function, *leading, x[:, h].copy(), h, job.top_k, picks[h]) for h in range(heads)]
            for x in job.inputs
        ]
    else:
        index = np.empty((batch, heads, max(job.top_k, 1)), np.int32)
        calls = [[bind(function, *leading, x, -1, job.top_k, index)] for x in job.inputs]
        picks = index.swapaxes(0, 1)

    def run(number: int) -> Tensor:
        for call in calls[number % len(calls)]:
            call()
        return picks

    return run


def case(bench: Bench, job: HeadsJob, screen: bool = True) -> Case:
    totals = (ctypes.c_int64 * 4)()  # A lanewise::HeadStats.

    def notes() -> Row:
        searches, *counts = totals
        names = ["survivors", "rescored", "full_scans"]
        return {name: round(count / searches, 2) for name, count in zip(names, counts, strict=True)}

    ours = shim_contender(
        job, "RunHeads", bench, Handle("Heads", bench, job.weights, screen), totals
    )
    return Case(ours, heads_peers(job, bench.threads), job.check, job.work(screen), notes=notes)


def headline_jobs() -> dict[str, HeadsJob]:
    one = HeadsJob(gaussian_weights(15, 2048, 1024), gaussian_inputs(1, 15, 1024))
    return {
        "15x2048x1024 f32, 1 query": one,
        "15x2048x1024 f32, 15 single-head queries in turn": replace(one, in_turn=True),
        "15x2048x1024 f32, 16 queries": replace(one, inputs=gaussian_inputs(16, 15, 1024)),
    }


def cold_case(bench: Bench, job: HeadsJob) -> Case:
    return replace(
        case(bench, job), before_each=bind("ReadBuffer", bench, Handle("Buffer", 512 << 20))
    )


def gaussian_case(bench: Bench, heads: int, vocab: int, width: int, shared: bool) -> Case:
    inputs = gaussian_inputs(1, width) if shared else gaussian_inputs(1, heads, width)
    return case(bench, HeadsJob(gaussian_weights(heads, vocab, width), inputs))


def real_case(bench: Bench, model: str) -> Case:
    return case(bench, real_job(model))


def cases(bench: Bench) -> Cases:
    jobs = headline_jobs()
    for name, job in jobs.items():
        yield name, partial(case, bench, job)
    for name, job in jobs.items():
        if not job.in_turn:
            yield name + ", full scan", partial(case, bench, job, screen=False)
            bf16 = replace(job, weights=job.weights.astype(ml_dtypes.bfloat16))
            yield name.replace("f32", "bf16"), partial(case, bench, bf16)
    name, job = next(iter(jobs.items()))
    yield name + ", top 50", partial(case, bench, replace(job, top_k=50))
    yield name + ", cold caches", partial(cold_case, bench, job)
    yield "31x2051x1024 f32, 1 query", partial(gaussian_case, bench, 31, 2051, 1024, shared=False)
    for shape in [(15, 2048, 1024), (4, 2048, 1536), (9, 1028, 2048), (9, 1088, 1024)]:
        name = "{}x{}x{} f32, 1 shared query".format(*shape)
        yield name, partial(gaussian_case, bench, *shape, shared=True)
    for model in MODELS:
        yield f"{model} f32, 1 real query", partial(real_case, bench, model)
