"""The `rpc` suite's cases about the server itself: overhead, batching, overload and idleness."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from native import Bench, Handle, Tensor, bind
from servers import Server, serve, start
from timing import Case, Cases, Contender, Row, Work

RESOURCE_EXHAUSTED = 8


def caller(server: Server, model: str, x: Tensor, y: Tensor, callers: int, calls: int) -> Contender:
    """Returns a contender that makes dense calls.

    For inputs 0 and 1 it also compares the result with `y`, and returns whether they are close.
    """
    client, found = Handle("Client", server.address), np.empty_like(y)
    timed, checked = (
        bind("CallDense", client, model, x, callers, calls, out) for out in (None, found)
    )
    return lambda n: timed() if n >= 2 else (checked(), np.allclose(found, y, atol=1e-3))[1]


def assert_true(_: int, close: Any) -> None:
    assert close


def dense_cases(bench: Bench) -> Cases:
    normal: Any = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    weights = {"small": normal((16, 16)), "large": normal((6144, 1024))}
    with (
        serve(bench, "dense", weights) as server,
        start("lanewise-echo", ["sync"]) as sync,
        start("lanewise-echo", ["async"]) as one_thread,
    ):

        def beside_echo(rows: int) -> Case:
            x = normal((rows, 16))
            return Case(
                caller(server, "small", x, x @ weights["small"].T, 1, 1),
                {"gRPC echo": caller(sync, "small", x, x, 1, 1)},
                assert_true,
                Work(max(2 * x.nbytes, 4096), x.size * 16),
                {"one-thread echo": caller(one_thread, "small", x, x, 1, 1)},
            )

        def together() -> Case:
            x = normal((1, 1024))
            y = x @ weights["large"].T
            return Case(
                caller(server, "large", x, y, 16, 8),
                {"one caller": caller(server, "large", x, y, 1, 128)},
                assert_true,
                Work(8 * weights["large"].nbytes, 128 * weights["large"].size),
            )

        yield "dense 1x16->16, 64 bytes each way", partial(beside_echo, 1)
        yield "dense 65536x16->16, 4 MiB each way", partial(beside_echo, 65536)
        yield "dense 1x1024->6144, 128 calls from 16 callers", together


def overload(bench: Bench, server: Server, x: Tensor) -> Row:
    """Compares the server's throughput at twice its capacity with its peak throughput.

    The row's times are per successful call. The peak is measured at a rate that only just keeps the
    queue full.
    """

    def offer(rate: float, seconds: int) -> Tensor:
        log = np.zeros((int(rate) * seconds, 3))
        bind("OfferHeads", server.address, "codes", x, int(rate), log)()
        assert set(log[:, 0]) <= {0, RESOURCE_EXHAUSTED}
        return log

    def served(log: Tensor, first: int, last: int) -> float:
        return float(((log[:, 0] == 0) & (log[:, 1] >= first) & (log[:, 1] < last)).sum()) / (
            last - first
        )

    # The peak and the overload are measured in turns, so that a drift in the machine's speed
    # affects both alike.
    rough = served(offer(2000, 2), 1, 2)
    peaks, kept, logs, resident = [], [], [], []
    for _ in range(3):
        peaks.append(served(offer(1.15 * rough, 3), 1, 3))
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(offer, 2 * max(peaks), 3)
            time.sleep(2.5)
            resident.append(server.megabytes("VmRSS"))
        logs.append(running.result())
        kept.append(served(logs[-1], 1, 3))
    log = np.concatenate(logs)
    before = server.cpu_seconds()
    time.sleep(5)
    return {
        "threads": bench.threads,
        "ours_us": round(1e6 / float(np.median(kept)), 1),
        "peer": "our peak",
        "peer_us": round(1e6 / float(np.median(peaks)), 1),
        "limit_us": round(1e6 / max(*peaks, *kept), 1),
        "references_us": {},
        "notes": {
            "served_p99_ms": round(1e3 * float(np.quantile(log[log[:, 0] == 0, 2], 0.99))),
            "refused_p99_ms": round(1e3 * float(np.quantile(log[log[:, 0] != 0, 2], 0.99)), 1),
            "resident_mb": resident,
            "idle_cpu_percent": round((server.cpu_seconds() - before) / 5 * 100, 3),
        },
    }
