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
# As a multiple of one call's time on an idle server.
DEADLINES = {"short": 6, "long": 60}


def load(address: str, *flags: str) -> dict[str, Any]:
    command = [str(BUILD / "bin" / "lanewise"), "load", "m", *flags]
    command += ["--target", address, "--max-attempts=1", "--json=-"]
    report: dict[str, Any] = json.loads(
        subprocess.run(command, capture_output=True, check=False).stdout
    )
    return report


def measure(address: str, kind: str) -> None:
    shape = f"--shape={SHAPES[kind]}"
    call_seconds = 1 / load(address, shape, "--duration=2")["ok"] * 2
    for way, (name, calls), factor in itertools.product(
        [[], ["--streaming"]], DEADLINES.items(), [2, 10]
    ):
        capacity = (
            load(address, shape, *way, "--callers=16", "--warmup=1", "--duration=2")["ok"] / 2
        )
        timed = [shape, *way, f"--timeout={calls * call_seconds}", "--poisson"]
        flood = [
            f"--rate={factor * capacity}",
            "--warmup=3",
            f"--duration={SECONDS}",
            "--max-in-flight=100000",
        ]
        in_time = load(address, *timed, *flood)["ok"] / SECONDS
        after = load(address, *timed, f"--rate={capacity / 4}", "--warmup=1", "--duration=1")
        cells = [
            kind,
            "streamed" if way else "unary",
            f"{name}, {calls * call_seconds * 1e3:.0f} ms",
        ]
        cells += [f"{factor}x of {capacity:.0f}/s", f"{in_time / capacity:.0%}"]
        print("|", " | ".join([*cells, f"{after['ok']} of {after['sent']}"]), "|", flush=True)


def main() -> None:
    print("| Calls | Sent | Deadline | Load | In time, of capacity | A second after, at 0.25x |")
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
