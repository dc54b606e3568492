"""The `heads` suite: the kernel in process."""

import ctypes
from collections.abc import Iterator
from dataclasses import replace

import ml_dtypes
import numpy as np

from heads_job import HeadsJob, gaussian_inputs, gaussian_weights
from heads_peers import heads_peers
from native import Bench, Handle, Tensor, bind
from real_heads import MODELS, real_job
from timing import Case, Contender, Row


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


def case(bench: Bench, name: str, job: HeadsJob, screen: bool = True) -> Case:
    totals = (ctypes.c_int64 * 4)()  # A lanewise::HeadStats.

    def notes() -> Row:
        searches, *counts = totals
        names = ["survivors", "rescored", "full_scans"]
        return {name: round(count / searches, 2) for name, count in zip(names, counts, strict=True)}

    ours = shim_contender(
        job, "RunHeads", bench, Handle("Heads", bench, job.weights, screen), totals
    )
    return Case(
        name, ours, heads_peers(job, bench.threads), job.check, job.work(screen), notes=notes
    )


def headline_jobs() -> dict[str, HeadsJob]:
    one = HeadsJob(gaussian_weights(15, 2048, 1024), gaussian_inputs(1, 15, 1024))
    return {
        "15x2048x1024 f32, 1 query": one,
        "15x2048x1024 f32, 15 single-head queries in turn": replace(one, in_turn=True),
        "15x2048x1024 f32, 16 queries": replace(one, inputs=gaussian_inputs(16, 15, 1024)),
    }


def cases(bench: Bench) -> Iterator[Case]:
    jobs = headline_jobs()
    for name, job in jobs.items():
        yield case(bench, name, job)
    for name, job in jobs.items():
        if not job.in_turn:
            yield case(bench, name + ", full scan", job, screen=False)
            bf16 = replace(job, weights=job.weights.astype(ml_dtypes.bfloat16))
            yield case(bench, name.replace("f32", "bf16"), bf16)
    name, job = next(iter(jobs.items()))
    yield case(bench, name + ", top 50", replace(job, top_k=50))
    evict = bind("ReadBuffer", bench, Handle("Buffer", 512 << 20))
    yield replace(case(bench, name + ", cold caches", job), before_each=evict)
    yield case(
        bench,
        "31x2051x1024 f32, 1 query",
        HeadsJob(gaussian_weights(31, 2051, 1024), gaussian_inputs(1, 31, 1024)),
    )
    for heads, vocab, width in [
        (15, 2048, 1024),
        (4, 2048, 1536),
        (9, 1028, 2048),
        (9, 1088, 1024),
    ]:
        job = HeadsJob(gaussian_weights(heads, vocab, width), gaussian_inputs(1, width))
        yield case(bench, f"{heads}x{vocab}x{width} f32, 1 shared query", job)
    for model in MODELS:
        job = real_job(model)
        yield case(bench, "{} {}x{} f32, 1 real query".format(model, *job.weights.shape[1:]), job)
