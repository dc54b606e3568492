"""Measures the calls answered in time under overload; see docs/performance.md.

Its arguments go to the server.
"""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from native import BUILD
from servers import start

SECONDS = 5
# The shape of x. A call of 64 rows runs alone, and those of 16 share passes.
SHAPES = {"alone": "64x64", "batched": "16x64"}
WAYS = {"unary": [], "streamed": ["--streaming"]}
# As a multiple of one call's time on an idle server.
DEADLINES = {"short": 6, "long": 60}


def load(address: str, *flags: str) -> dict[str, Any]:
    command = [str(BUILD / "bin" / "lanewise"), "load", "m", *flags]
    command += ["--target", address, "--max-attempts=1", "--json=-"]
    report: dict[str, Any] = json.loads(
        subprocess.run(command, capture_output=True, check=False).stdout
    )
    return report


def rate_of(address: str, seconds: float, *flags: str) -> float:
    """Successful calls a second."""
    return float(load(address, *flags, f"--duration={seconds}")["ok"] / seconds)


def measure(address: str, kind: str) -> None:
    shape = f"--shape={SHAPES[kind]}"
    call_seconds = 1 / rate_of(address, 2, shape)
    for sent, (name, calls), factor in itertools.product(WAYS, DEADLINES.items(), [2, 10]):
        flags = [shape, *WAYS[sent]]
        busy = [*flags, "--callers=8", "--warmup=0.5"]
        timed = [*flags, f"--timeout={calls * call_seconds}", "--poisson"]
        before = rate_of(address, 1.5, *busy)
        flood = [f"--rate={factor * before}", "--max-in-flight=100000"]
        flood.append(f"--warmup={0.5 + calls * call_seconds}")
        in_time = rate_of(address, SECONDS, *timed, *flood)
        calm = load(address, *timed, f"--rate={before / 2}", "--warmup=1", "--duration=1")
        # The machine's speed drifts, so capacity is taken on both sides.
        capacity = (before + rate_of(address, 1.5, *busy)) / 2
        cells = [kind, sent, f"{name}, {calls * call_seconds * 1e3:.0f} ms"]
        cells += [f"{factor}x of {capacity:.0f}/s", f"{in_time / capacity:.0%}"]
        print("|", " | ".join([*cells, f"{calm['ok']} of {calm['sent']}"]), "|", flush=True)


def main() -> None:
    print(
        "| Calls | Sent | Deadline | Load | In time, of capacity | A second after, at half load |"
    )
    print("|---|---|---|---|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "w.npy", np.random.default_rng(0).standard_normal((4, 65536, 64), "f4"))
        model = {"name": "m", "file": "w.npy", "heads": {"screen": False}}
        (folder / "models.json").write_text(json.dumps({"models": [model]}))
        flags = [f"--models={folder / 'models.json'}", "--listen=0", *sys.argv[1:]]
        with start("lanewise-server", flags) as server:
            for kind in SHAPES:
                measure(server.address, kind)


if __name__ == "__main__":
    main()
