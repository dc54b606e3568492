"""The `frame` suite's count of real-time speech streams, by `lanewise load`."""

import json
import math
import statistics
import subprocess
import timeit

from native import BUILD, Bench
from servers import Server
from timing import Row, Work, reader

FRAME_RATE = 12.5
MAX_LATE_PERCENT = 0.1
MAX_STREAMS = 64
TRIAL_SECONDS = 2
# A count of streams is confirmed on this many frames, since fewer could not show a share as small
# as MAX_LATE_PERCENT. They are split between several seeds, each of which staggers the streams
# differently.
CONFIRMING_FRAMES = 1200
CONFIRMING_SEEDS = 4


def load(server: Server, model: str, seconds: float, *flags: str) -> Row:
    command = [str(BUILD / "bin" / "lanewise"), "load", model, f"--target={server.address}"]
    command += [f"--duration={seconds}", "--warmup=0.5", "--json=-", *flags]
    report: Row = json.loads(subprocess.check_output(command, env={}, timeout=seconds + 60))
    assert report["errors"] == 0, report["error_messages"]
    return report


def frames(server: Server, model: str, streams: int, seconds: float, seed: int) -> Row:
    flags = f"--streams={streams}", f"--frame-rate={FRAME_RATE}", f"--seed={seed}"
    counts: Row = load(server, model, seconds, *flags)["frames"]
    return counts


def confirm(server: Server, model: str, streams: int) -> list[Row] | None:
    """Runs the long trials. Returns their frame counts, or None if too many frames are late."""
    seconds = math.ceil(CONFIRMING_FRAMES / CONFIRMING_SEEDS / FRAME_RATE / streams)
    allowed = CONFIRMING_FRAMES * MAX_LATE_PERCENT / 100
    runs: list[Row] = []
    for seed in range(1, CONFIRMING_SEEDS + 1):
        runs.append(frames(server, model, streams, seconds, seed))
        if sum(run["late"] for run in runs) >= allowed:
            return None
    return runs


def real_time_streams(bench: Bench, server: Server, model: str, work: Work) -> Row:
    """Finds how many streams the server can keep up with.

    The row's time is the median latency of a frame with that many streams, or with one caller if
    the server cannot keep up with any.
    """
    busy = {n: load(server, model, TRIAL_SECONDS, f"--callers={n}") for n in (1, 8, 16)}
    read_seconds = statistics.median(timeit.repeat(reader(bench, work), number=1, repeat=30))
    read_seconds /= work.rotation

    # Add streams until a short trial clearly fails, then remove them until the long trials pass.
    streams = 0
    while streams < MAX_STREAMS:
        if frames(server, model, streams + 1, TRIAL_SECONDS, 0)["late_percent"] > 10:
            break
        streams += 1
    runs = None
    while streams > 0 and not (runs := confirm(server, model, streams)):
        streams -= 1

    notes: Row = {"streams": streams}
    if runs:
        notes |= {key: sum(run[key] for run in runs) for key in ("due", "late")}
    notes |= {
        "frames_per_second_by_callers": {n: round(busy[n]["achieved_rate"], 1) for n in busy},
        "gb_per_second_needed": round(work.bytes_read * FRAME_RATE / 1e9, 1),
        "gb_per_second_measured": round(work.bytes_read / read_seconds / 1e9, 1),
    }
    median_ms = statistics.median(run["latency_ms"]["p50"] for run in runs or [busy[1]])
    return {
        "threads": bench.threads,
        "ours_us": round(1e3 * median_ms, 1),
        "peer": "real time",
        "peer_us": 1e6 / FRAME_RATE,
        "limit_us": round(1e6 * read_seconds, 1),
        "references_us": {},
        "notes": notes,
    }
