"""The `listeners` suite: how many people can hear a voice or a codec at once, with no underrun.

Our listeners are simulated by `lanewise load`, on the server's own cores. A peer is a library
rather than a server, so it is credited with an upper bound: as many listeners as it could feed in
process if it were never idle and no request came at a bad moment. A row's times are one second
divided by the count of listeners, so that the ratio of two times is the ratio of the counts.
"""

import itertools
import json
import math
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from codec_files import FRAME_RATE, mimi, work_of
from mimi_peers import LIVE_PEERS
from native import BUILD, Bench
from servers import CODEC, Server, serve_checkpoint, serve_files
from timing import Cases, Row, least_us, same_cores
from voice_layers import SAMPLES_PER_FRAME
from voice_peers import PEERS
from voice_suite import SENTENCES, VOICES, download, inputs_for
from voice_suite import work_of as work_of_voice

VOICE = VOICES[0]
TRIAL_SECONDS = 4
# Long enough for a backlog to be heard, and for Mimi's attention window to fill.
CONFIRMING_SECONDS = 24
# The time to first audio is limited too, or a server could avoid underruns by starting late.
LIMITS = ["--max-underruns=0", "--max-first-audio=500", "--max-errors=0"]
MISSED_A_LIMIT = 3  # The exit status of `lanewise load`.


def load(server: Server, model: str, *flags: str) -> Row:
    command = [str(BUILD / "bin" / "lanewise"), "load", model, f"--target={server.address}"]
    command += ["--warmup=1", "--json=-", *LIMITS, *flags]
    done = subprocess.run(command, env={}, capture_output=True, timeout=600, check=False)
    assert done.returncode in (0, MISSED_A_LIMIT), done.stderr
    report: Row = json.loads(done.stdout)
    return report


def our_listeners(server: Server, model: str, *flags: str) -> Row:
    """Finds how many listeners the server can hold.

    A sweep of short trials gives a count, which is then lowered until a long trial passes.
    """
    sweep = load(server, model, "--sweep", "--streams=8", f"--duration={TRIAL_SECONDS}", *flags)
    count = int(sweep["sweep"]["best"] or 0)
    while count > 0:
        run = load(server, model, f"--streams={count}", f"--duration={CONFIRMING_SECONDS}", *flags)
        if not run["failures"]:
            first = run["listeners"]["first_audio_ms"]
            return {"listeners": count, "first_audio_ms": {p: first[p] for p in ("p50", "p99")}}
        count = math.floor(count * 0.9)
    raise RuntimeError(f"the server cannot hold one listener of {model}")


def arrangements(bench: Bench) -> Iterator[tuple[int, int]]:
    """Yields (copies, threads for each) for a peer: one copy on all cores, or a copy on each."""
    yield from {(1, bench.threads), (bench.threads, 1)}


def seconds_side_by_side(calls: Sequence[Callable[[], object]], repeats: int) -> float:
    """Returns the median time of a call while all of `calls` run at once.

    Threads are enough for that, because the peers release the GIL.
    """

    def repeat(call: Callable[[], object]) -> list[float]:
        call()
        marks = [time.perf_counter()]
        for _ in range(repeats):
            call()
            marks.append(time.perf_counter())
        return [after - before for before, after in itertools.pairwise(marks)]

    with ThreadPoolExecutor(len(calls)) as pool:
        return statistics.median(itertools.chain(*pool.map(repeat, calls)))


def row(bench: Bench, ours: Row, peer: str, peer_count: int, limit_us: float) -> Row:
    if peer_count == 0:
        raise RuntimeError("no peer can hold one listener, so there is nothing to compare")
    return {
        "threads": bench.threads,
        "ours_us": round(1e6 / ours["listeners"], 1),
        "peer": peer,
        "peer_us": round(1e6 / peer_count, 1),
        "limit_us": limit_us,
        "references_us": {},
        "notes": ours | {"peer_at_most": peer_count},
    }


def voice_row(bench: Bench) -> Row:
    """Measures the voice. A peer gets one listener for each second of audio it makes a second."""
    path = download(VOICE)
    feed = inputs_for(path, SENTENCES["6 s"])
    counts = dict.fromkeys(PEERS, 0)
    for (name, make), (copies, threads) in itertools.product(PEERS.items(), arrangements(bench)):
        calls = [partial(make(path, threads), feed) for _ in range(copies)]
        samples = calls[0]().size
        speed = copies * samples / 22_050 / seconds_side_by_side(calls, 5)
        counts[name] = max(counts[name], math.floor(speed))
    with serve_files(bench, [path]) as server:
        ours = our_listeners(server, VOICE)
    work = work_of_voice(path, feed["input"].size, samples // SAMPLES_PER_FRAME)
    peer = max(counts, key=counts.__getitem__)
    return row(bench, ours, peer, counts[peer], round(least_us(bench, work) * 22_050 / samples, 1))


def codec_row(bench: Bench) -> Row:
    """Measures Mimi. A peer's count is the largest batch that it decodes in a frame's 80 ms."""
    codec, peer, count = mimi(), "", 0
    # The peers likeliest to win come first, so that each of the others needs only one trial.
    # rustymimi is left out because it cannot decode a batch.
    names = [name for name in reversed(LIVE_PEERS) if name != "rustymimi"]
    for name, (copies, threads) in itertools.product(names, arrangements(bench)):
        batch = count // copies + 1
        while True:
            frame = codec.random_codes(1, batch)
            calls = [partial(LIVE_PEERS[name](codec, threads, batch), frame) for _ in range(copies)]
            load_factor = seconds_side_by_side(calls, 9) * FRAME_RATE
            if load_factor > 1:
                break
            peer, count = name, copies * batch
            batch = max(batch + 1, math.floor(batch / load_factor))
    with serve_checkpoint(bench, codec.folder) as server:
        ours = our_listeners(server, CODEC, "--utterance-frames=250")
    # Listeners can share the reading of the weights, so the limit is that of their multiplies.
    return row(bench, ours, peer, count, round(least_us(bench, work_of(codec, 125)) / 10, 1))


def cases(bench: Bench) -> Cases:
    with same_cores(bench):
        yield f"{VOICE}, a second shared by listeners", partial(voice_row, bench)
        yield "Mimi, a second shared by listeners", partial(codec_row, bench)
