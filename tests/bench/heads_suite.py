"""The `heads` suite: head argmax, timed by the reply's compute_us."""

from dataclasses import dataclass, replace
from functools import partial

import ml_dtypes
import numpy as np

from heads_job import HeadsJob, gaussian_inputs, gaussian_weights
from heads_peers import heads_peers
from native import Bench, Handle, Tensor, bind
from real_heads import MODELS, real_job
from served import Served, compute_us
from timing import Case, Cases, Row, same_cores


@dataclass
class Answer:
    picks: Tensor  # [H, B] or [H, B, k]
    compute_us: int  # The sum over all the calls that made the picks.


def case(bench: Bench, job: HeadsJob, screen: bool = True) -> Case:
    model = {"name": "codes", "heads": {"weight": "weights", "screen": screen}}
    served = Served(bench, [model], {"weights": job.weights})

    def ours(number: int) -> Answer:
        call = partial(served.client.head_argmax, "codes", top_k=job.top_k or None)
        x = job.input(number)
        if job.in_turn:
            replies = [call(x[:, head], heads=[head]) for head in range(len(job.weights))]
        else:
            replies = [call(x)]
        picks = np.concatenate([reply.index for reply in replies], 1).swapaxes(0, 1)
        return Answer(picks, sum(reply.compute_us for reply in replies))

    def notes() -> Row:
        searches = served.counter("lanewise_screen_searches_total")
        return {
            name: round(served.counter(f"lanewise_screen_{name}_total") / searches, 2)
            for name in (["survivors", "fallbacks"] if screen else [])
        }

    return Case(
        ours,
        heads_peers(job, bench.threads),
        lambda number, result: job.check(number, getattr(result, "picks", result)),
        job.work(screen),
        notes=notes,
        our_time_us=compute_us,
    )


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


def all_cases(bench: Bench) -> Cases:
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


def cases(bench: Bench) -> Cases:
    with same_cores(bench):
        yield from all_cases(bench)
