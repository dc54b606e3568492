"""The `frame` suite: Qwen3-TTS frames timed at the caller, against llama.cpp and its own code."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from frame_peers import MAX_ROWS, FrameJob
from frame_streams import real_time_streams
from native import Bench, Tensor
from servers import serve_models
from timing import Case, Cases, Contender, same_cores

sys.path.insert(0, str(Path(__file__).parents[2] / "client" / "python"))
import lanewise

# Maps each of our precisions to the llama.cpp weight type that is about as accurate.
PRECISIONS = {"bf16": "BF16", "int8": "Q8_0"}


def callers(job: FrameJob, address: str, model: str, count: int) -> Contender:
    """Returns a contender in which `count` callers each ask for one frame at the same time.

    Each caller has its own thread and client, and uses the default sampling.
    """
    clients = [lanewise.Client(address) for _ in range(count)]
    threads = ThreadPoolExecutor(count)

    def frames(number: int) -> tuple[Tensor, Tensor]:
        x, first = job.input(number, count)

        def call(row: int) -> lanewise.ops.PredictFrameResult:
            return clients[row].predict_frame(model, x[row, None], first[row, None])

        results = list(threads.map(call, range(count)))
        return np.vstack([r.codes for r in results]), np.vstack([r.embedding for r in results])

    return frames


def case(bench: Bench, job: FrameJob, address: str, precision: str, count: int) -> Case:
    """Builds the case for `count` callers, whose rows a peer gets as one batch.

    llama.cpp's Q4_0 changes too many picks to count as a peer, so it is only a reference.
    """
    references = job.llama_peers(bench, count, "Q4_0") if precision == "int8" else {}
    for reference in references.values():
        job.check(0, reference(0))
    if count > 1:
        references["one caller"] = callers(job, address, precision, 1)
    return Case(
        callers(job, address, precision, count),
        job.llama_peers(bench, count, PRECISIONS[precision]) | job.torch_peers(count),
        job.check,
        job.work(count, precision == "int8"),
        references,
        turn_seconds=0.2,
        turn_calls=2,
        times_every_library=True,
    )


def cases(bench: Bench) -> Cases:
    job = FrameJob()
    models = [
        {"name": precision, "file": "model.safetensors", "predictor": {"precision": precision}}
        for precision in PRECISIONS
    ]
    with same_cores(bench), serve_models(bench, job.checkpoint(), models) as server:
        for precision in PRECISIONS:
            for count, who in (1, "one caller"), (MAX_ROWS, f"{MAX_ROWS} callers"):
                name = f"Qwen3-TTS 0.6B, {precision}, {who}"
                yield name, partial(case, bench, job, server.address, precision, count)
        yield (
            "Qwen3-TTS 0.6B, int8, real-time streams",
            partial(real_time_streams, bench, server, "int8", job.work(1, True)),
        )
