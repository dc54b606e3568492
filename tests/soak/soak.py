"""Runs every op at once on a server whose models change and whose callers misbehave.

It fails on a wrong answer, an unexpected status, a crash, or resources that do not stay flat.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path
from random import Random

import callers
import listeners
import usage
from changes import change_models, write_versions
from harness import METRICS, serve, wait_for
from oracle import Lessons, Oracle
from routes import ROUTES
from rpcs import Connection

# Each activity has a thread, and rests this many seconds between rounds, on average.
ACTIVITIES = [
    (callers.unary_calls, 0.01),
    (callers.unary_calls, 0.01),
    (callers.impatient_calls, 0.02),
    (callers.streamed_calls, 0.02),
    (callers.streamed_calls, 0.02),
    (listeners.read_parts, 0.02),
    (listeners.feed_sequences, 0.02),
    (listeners.feed_sequences, 0.02),
    (callers.malformed_requests, 0.1),
    (callers.killed_client, 2),
    (change_models, 1),
]
ROUTE_NAMES = [route.name + kind for route in ROUTES for kind in ["", " stream"]]
# The ways of taking audio in pieces, each with an op that has it.
IN_PIECES = [
    (op, f"{route.name} {way}")
    for op, way in [("graph", "parts"), ("codec", "parts"), ("codec", "sequence")]
    for route in listeners.ROUTES
]
# These events happen only by chance, so a run goes on until it has seen each of them.
RARE_EVENTS = [
    "hang-ups between parts",
    "hang-ups with sequences open",
    "bad chunks",
    "sequences that outlived their weights",
]
# The server asks a connection to close once it reaches --max-connection-age, which is low here so
# that this happens often.
FLAGS = ["--admin", "--threads=2", "--max-connection-age=20", METRICS]


class Soak:
    def __init__(self, folder, oracle, server, connection, cores):
        self.folder, self.oracle, self.server, self.connection = folder, oracle, server, connection
        self.cores, self.failures, self.readings = cores, [], [usage.reading(server)]
        self.seconds = self.cores_used = 0
        self.stopping, self.may_work = threading.Event(), threading.Event()

    def repeat(self, activity, rest, seed):
        """Runs the activity at least once, and then again until the soak stops."""
        random = Random(seed)
        try:
            activity(self, random)
            while not self.stopping.wait(random.uniform(0, 2 * rest)):
                self.may_work.wait()
                activity(self, random)
        except Exception:
            self.failures.append(f"{activity.__name__}: {traceback.format_exc(-1)}")
            self.stopping.set()

    def cpu_seconds(self):
        return sum(os.times()[:4]) + self.server.cpu_seconds()

    def untried(self):
        pairs = [(op, route) for op in self.oracle.by_op for route in ROUTE_NAMES]
        wanted = [("right", *pair) for pair in pairs + IN_PIECES]
        wanted += [("event", name) for name in RARE_EVENTS]
        return [key[1:] for key in wanted if not self.oracle.counts[key]]

    def watch(self, seconds):
        """Takes a reading each second, and holds the threads back while they are over budget."""
        start, used = time.monotonic(), self.cpu_seconds()
        while not self.stopping.wait(0.05) and self.server.process.poll() is None:
            self.seconds = time.monotonic() - start
            self.cores_used = (self.cpu_seconds() - used) / self.seconds
            (self.may_work.set if self.cores_used < self.cores else self.may_work.clear)()
            if self.seconds > len(self.readings):
                self.readings.append(usage.reading(self.server))
            if self.seconds > seconds and not self.untried():
                return
            assert self.seconds < seconds + 300, f"never saw {self.untried()}"

    def run(self, seconds, seed):
        threads = [
            threading.Thread(target=self.repeat, args=(activity, rest, f"{seed} {number}"))
            for number, (activity, rest) in enumerate(ACTIVITIES)
        ]
        for thread in threads:
            thread.start()
        try:
            self.watch(seconds)
        except Exception:
            self.failures.append(traceback.format_exc(-1))
        finally:
            self.stopping.set()
            self.may_work.set()
            for thread in threads:
                thread.join()
        if (status := self.server.process.poll()) is not None:
            self.server.exit_status = status
            log = self.server.read_log()[-2000:]
            self.failures.insert(0, f"the server ended with status {status}:\n{log}")
        elif not self.failures:
            self.check_resources()

    def check_resources(self):
        if len(self.readings) >= usage.FEWEST:
            self.failures += usage.leaks(self.readings)
        self.connection.channel.close()
        idle = ["calls_in_flight", "calls_waiting", "streams", "sequences", "connections"]
        idle.append("call_memory_bytes")
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not any(self.held(idle).values()))
        self.failures += [
            f"{name} is {value:.0f} above what it should be with no callers"
            for name, value in self.held(idle).items()
            if value
        ]

    def held(self, names):
        metric = self.server.metric
        unlisted = metric("model_memory_bytes") - metric("model_weight_bytes")
        return {name: metric(name) for name in names} | {"model_memory_bytes": unlisted}

    def summary(self):
        counts = self.oracle.counts
        right = sum(count for key, count in counts.items() if key[0] == "right")
        lines = [
            f"{right:,} right answers in {self.seconds:.0f} s, on {self.cores_used:.2f} cores:",
            f"  {'':12}" + "".join(f"{route:>{len(route) + 5}}" for route in ROUTE_NAMES),
        ]
        for op in self.oracle.by_op:
            cells = [f"{counts['right', op, route]:{len(route) + 5},}" for route in ROUTE_NAMES]
            lines.append(f"  {op:12}" + "".join(cells))
        pieces = [f"{counts['right', op, way]:,} {op} by {way}" for op, way in IN_PIECES]
        lines.append(f"In pieces: {', '.join(pieces)}.")
        for kind, title in {"status": "Statuses that were due", "event": "Meanwhile"}.items():
            found = [f"{n:,} {key[1]}" for key, n in counts.most_common() if key[0] == kind]
            lines.append(f"{title}: {', '.join(found)}.")
        return "\n".join([*lines, usage.describe(self.readings)])


@contextlib.contextmanager
def soaking(lessons, cores):
    folder, oracle = lessons.folder, Oracle(lessons)
    manifest = write_versions(folder, oracle, dict.fromkeys(oracle.models, 0))
    with serve(manifest, *FLAGS) as server, Connection(server.address) as connection:
        yield Soak(folder, oracle, server, connection, cores)


def main():
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("minutes", nargs="?", type=float, default=30, help="by default, 30")
    parser.add_argument("--cores", type=float, default=0.8, help="to use in all; by default, 0.8")
    parser.add_argument("--seed", type=int, default=0, help="for the callers' choices")
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        soaking(Lessons(Path(folder)), args.cores) as soak,
    ):
        server = f"process {soak.server.process.pid} at {soak.server.address}"
        print(f"Soaking {server} for {args.minutes:g} minutes", flush=True)
        soak.run(60 * args.minutes, args.seed)
        print(soak.summary(), *[f"FAILED: {each}" for each in soak.failures], sep="\n", flush=True)
    print("The soak failed." if soak.failures else "The soak passed.")
    return bool(soak.failures)


if __name__ == "__main__":
    sys.exit(main())
