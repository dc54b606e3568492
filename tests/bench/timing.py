"""Times contenders in turns, so that a drift in the machine's speed affects them all alike."""

import contextlib
import math
import os
import statistics
import time
import timeit
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from native import Bench, Handle, bind

# A contender is Lanewise or a peer, as a function that runs the job on the input with a given
# number.
Contender = Callable[[int], Any]
Row = dict[str, Any]

ROUNDS = 5
# Peers' idle threads spin for this long, and would take a core from the next contender.
SETTLE_SECONDS = 0.15


@dataclass
class Work:
    """The least work that our algorithm must do in a call, from which the roofline is computed."""

    bytes_read: int
    multiply_adds: int
    in_bytes: bool = False  # Whether the multiplies are 8-bit.
    # The working set is this many times bytes_read. It is above 1 if calls rotate through several
    # layers, and below 1 if a call reads some bytes more than once.
    rotation: float = 1


@dataclass
class Case:
    ours: Contender
    # Peers are named "library: set-up". Only each library's fastest set-up goes on to the timed
    # rounds, and only if it takes less than twice the time of the fastest peer.
    peers: Mapping[str, Contender]
    # Raises unless a result, ours or a peer's, is right for the input with the given number.
    check: Callable[[int, Any], None]
    work: Work
    # Timed in the same rounds and reported beside the peers, but not counted among them.
    references: Mapping[str, Contender] = field(default_factory=dict)
    before_each: Callable[[], object] | None = None
    notes: Callable[[], Row] = field(default=dict)
    turn_seconds: float = 0.05
    turn_calls: int = 6  # The fewest calls in a turn. The first third are the warm-up.
    times_every_library: bool = False  # If true, even libraries that are far behind are timed.
    # Reads our time from our result, in place of the caller's clock.
    our_time_us: Callable[[Any], float] | None = None


# A suite yields each case's name with a function that builds it, because setting up peers is slow.
# For a case that cannot be timed in turns, that function measures it and returns its row.
Cases = Iterator[tuple[str, Callable[[], Case | Row]]]


def rotating(inputs: Sequence[Any], run: Callable[[Any], Any]) -> Contender:
    return lambda number: run(inputs[number % len(inputs)])


@contextlib.contextmanager
def same_cores(bench: Bench) -> Iterator[None]:
    """Keeps this thread, and the threads and servers that it starts, to one core for each thread.

    On a shared host one core may be a third slower than the next for seconds on end.
    """
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[: bench.threads])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def reader(bench: Bench, work: Work) -> Callable[[], object]:
    """Returns a probe that reads the whole working set once, at the best speed of the machine.

    Divide its time by `work.rotation` to get the least time for one call's reads.
    """
    return bind("ReadBuffer", bench, Handle("Buffer", round(work.bytes_read * work.rotation)))


def least_us(bench: Bench, work: Work) -> float:
    """Returns the roofline time of `work`, for a case that is not measured by a Timer."""
    multiply = bind("Multiply", bench, int(work.in_bytes), work.multiply_adds)
    read_seconds, multiply_seconds = (
        statistics.median(timeit.repeat(probe, number=1, repeat=ROUNDS))
        for probe in (reader(bench, work), multiply)
    )
    return round(1e6 * max(read_seconds / work.rotation, multiply_seconds), 1)


class Timer:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.calls = 0
        self.peer_ran_last = True

    def turn(self, contender: Contender, case: Case) -> list[float]:
        """Microseconds for each call of one turn, after a warm-up that refills the caches."""
        if self.bench.threads > 1 and self.peer_ran_last:
            time.sleep(SETTLE_SECONDS)
        self.peer_ran_last = contender in [*case.peers.values(), *case.references.values()]
        times: list[float] = []
        start = time.perf_counter()
        while len(times) < case.turn_calls or time.perf_counter() - start < case.turn_seconds:
            if case.before_each:
                case.before_each()
            self.calls += 1
            before = time.perf_counter()
            if contender is case.ours and case.our_time_us:
                times.append(case.our_time_us(contender(self.calls)))
                continue
            contender(self.calls)
            times.append((time.perf_counter() - before) * 1e6)
        # A call that fills a turn on its own is too long for cold caches to matter.
        return times[max(len(times) // 3, 1) :] or times

    def finalists(self, case: Case) -> dict[str, Contender]:
        if case.times_every_library and not any(":" in name for name in case.peers):
            return dict(case.peers)
        trials = dict.fromkeys(case.peers, math.inf)
        for name in [*case.peers] * 2:
            if trials[name] < math.inf and trials[name] > 2 * min(trials.values()):
                continue  # It is too far behind for noise to be the cause.
            trials[name] = min(trials[name], *self.turn(case.peers[name], case))
        fastest_last = sorted(trials, key=lambda name: -trials[name])
        best = {
            name.split(":")[0]: name
            for name in fastest_last
            if case.times_every_library or trials[name] < 2 * min(trials.values())
        }
        return {name: case.peers[name] for name in best.values()}

    def measure(self, case: Case) -> Row:
        for contender in [case.ours, *case.peers.values()]:
            for number in range(2):
                case.check(number, contender(number))
        self.peer_ran_last = True
        peers = self.finalists(case)
        read = reader(self.bench, case.work)
        multiply = bind("Multiply", self.bench, int(case.work.in_bytes), case.work.multiply_adds)
        contenders = {"ours": case.ours, **case.references, **peers}
        contenders |= {"read": lambda _: read(), "multiply": lambda _: multiply()}
        samples: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(ROUNDS):
            for name, contender in contenders.items():
                samples[name] += self.turn(contender, case)
        us = {name: round(statistics.median(times), 2) for name, times in samples.items()}
        us["read"] = round(us["read"] / case.work.rotation, 2)
        peer = min(peers, key=lambda name: us[name])
        return {
            "threads": self.bench.threads,
            "ours_us": us["ours"],
            "peer": peer,
            "peer_us": us[peer],
            "limit_us": max(us["read"], us["multiply"]),
            "read_us": us["read"],
            "multiply_us": us["multiply"],
            "peers_us": {name: us[name] for name in peers},
            "references_us": {name: us[name] for name in case.references},
            "notes": case.notes(),
        }
