"""The `rpc` suite's cases about `lanewise load`: its speed beside a bare loop, and its memory."""

import json
import statistics
import subprocess
import time
from functools import partial

import numpy as np

from native import BUILD, Bench, bind
from servers import Server, serve
from timing import ROUNDS, Cases, Row

CALLERS = 32


def command(server: Server, rows: int, seconds: int) -> list[str]:
    flags = f"--callers={CALLERS} --shape={rows}x16 --duration={seconds} --json=-"
    return [
        str(BUILD / "bin" / "lanewise"),
        "load",
        "fc",
        "--target",
        server.address,
        *flags.split(),
    ]


def generated(server: Server, rows: int, *flags: str) -> float:
    report = json.loads(subprocess.check_output([*command(server, rows, 1), *flags], env={}))
    assert report["errors"] == 0
    return float(report["achieved_rate"])


def looped(server: Server, rows: int) -> float:
    count = np.zeros(1)
    bind("LoopRun", server.address, "fc", np.ones((rows, 16), np.float32), CALLERS, count)()
    return float(count[0])


def megabytes_over_time(server: Server, rows: int) -> list[float]:
    """Runs `lanewise load` for a minute, and returns its peak memory after every 15 s."""
    with subprocess.Popen(command(server, rows, 61), stdout=subprocess.PIPE, env={}) as process:
        peaks = []
        for _ in range(4):
            time.sleep(15)
            peaks.append(Server("", process.pid).megabytes("VmHWM"))
        process.communicate()
    return peaks


def case(bench: Bench, server: Server, rows: int) -> Row:
    rounds = [
        (generated(server, rows), looped(server, rows), generated(server, rows, "--streaming"))
        for _ in range(2 * ROUNDS)
    ]
    ours, loop, streamed = (1e6 / statistics.median(rates) for rates in zip(*rounds, strict=True))
    return {
        "threads": bench.threads,
        "ours_us": round(ours, 2),
        "peer": "a bare asynchronous loop",
        "peer_us": round(loop, 2),
        "limit_us": round(1e6 / max(max(rates[:2]) for rates in rounds), 2),
        "references_us": {"--streaming": round(streamed, 2)},
        "notes": {"generator_mb": megabytes_over_time(server, rows)} if rows == 1 else {},
    }


def generator_cases(bench: Bench) -> Cases:
    with serve(bench, "dense", {"fc": np.ones((16, 16), np.float32)}) as server:
        for rows, size in [(1, "64 bytes"), (960, "60 KiB")]:
            name = f"lanewise load, {CALLERS} callers, {size} each way"
            yield name, partial(case, bench, server, rows)
