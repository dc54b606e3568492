"""Measures the calls answered in time under overload; see docs/performance.md.

Its arguments go to the server.
"""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from native import BUILD
from servers import Server, start

SECONDS = 4
# The shape of x. A call of 64 rows runs alone, and those of 16 share passes.
SHAPES = {"alone": "64x64", "batched": "16x64"}
WAYS = {"unary": [], "streamed": ["--streaming"]}
# Each deadline is a multiple of the time that one call takes on an idle server.
DEADLINES = {"short": 6, "long": 60}


def load(address: str, *flags: str) -> dict[str, Any]:
    command = [str(BUILD / "bin" / "lanewise"), "load", "m", *flags]
    command += ["--target", address, "--max-attempts=1", "--json=-"]
    report: dict[str, Any] = json.loads(
        subprocess.run(command, capture_output=True, check=False).stdout
    )
    return report


def rate_of(address: str, seconds: float, *flags: str) -> float:
    """Runs a load, and returns its successful calls per second."""
    return float(load(address, *flags, f"--duration={seconds}")["ok"] / seconds)


def busy_share(server: Server, after: float) -> float:
    time.sleep(after)
    before = server.cpu_seconds()
    time.sleep(SECONDS)
    return (server.cpu_seconds() - before) / SECONDS


def measure(server: Server, kind: str) -> None:
    address, shape = server.address, f"--shape={SHAPES[kind]}"
    call_seconds = 1 / rate_of(address, 2, shape)
    for sent, (name, calls), factor in itertools.product(WAYS, DEADLINES.items(), [2, 10]):
        flags, timeout = [shape, *WAYS[sent]], calls * call_seconds
        closed_loop = [*flags, "--callers=8", "--warmup=0.5"]
        timed = [*flags, f"--timeout={timeout}", "--poisson"]
        before = rate_of(address, 1.5, *closed_loop)
        flood = [f"--rate={factor * before}", "--max-in-flight=100000", f"--warmup={0.5 + timeout}"]
        with ThreadPoolExecutor(1) as pool:
            busy = pool.submit(busy_share, server, 0.5 + timeout)
            report = load(address, *timed, *flood, f"--duration={SECONDS}")
        calm = load(address, *timed, f"--rate={before / 2}", "--warmup=1", "--duration=1")
        # The machine's speed drifts, so capacity is measured before and after the overload.
        capacity = (before + rate_of(address, 1.5, *closed_loop)) / 2
        late = report["errors_by_status"].get("DEADLINE_EXCEEDED", 0)
        cells = [kind, sent, f"{name}, {timeout * 1e3:.0f} ms", f"{factor}x of {capacity:.0f}/s"]
        cells += [f"{report['ok'] / SECONDS / capacity:.0%}", f"{busy.result():.2f}"]
        cells += [f"{late} of {late + report['ok']}", f"{calm['ok']} of {calm['sent']}"]
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    print("| Calls | Sent | Deadline | Load | In time | Cores busy | Late | A second after |")
    print("|---|---|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "w.npy", np.random.default_rng(0).standard_normal((4, 32768, 64), "f4"))
        model = {"name": "m", "file": "w.npy", "heads": {"screen": False}}
        (folder / "models.json").write_text(json.dumps({"models": [model]}))
        flags = [f"--models={folder / 'models.json'}", "--listen=0", *sys.argv[1:]]
        with start("lanewise-server", flags) as server:
            for kind in SHAPES:
                measure(server, kind)


if __name__ == "__main__":
    main()
