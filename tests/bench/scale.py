"""Measures time and memory at a usual size and at ten times that; see docs/performance.md."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from safetensors.numpy import save_file

from native import BUILD, Tensor
from servers import start

sys.path.insert(0, str(BUILD.parent / "client" / "demo"))
from voices import download

FACTOR, ROUNDS = 10, 3
VOICE = "en_US-ljspeech-medium"
FLAGS = ["--listen=0", "--threads=1", "--max-queue=1024"]
COLUMNS = ["load ms", "call ms", "CPU ms a call", "loaded MB", "calls' MB"]


@dataclass
class Setup:
    """A model of `op` for each weight, and the `lanewise load` flags for calling the first one."""

    op: str
    weights: Sequence[Tensor]
    load: Sequence[str] = ()
    seconds: float = 1

    def save(self, folder: Path) -> Path:
        tensors = {f"m{number}": weight for number, weight in enumerate(self.weights)}
        save_file(tensors, folder / "w.safetensors")
        models = [{"name": n, "file": "w.safetensors", self.op: {"weight": n}} for n in tensors]
        return write_manifest(folder, models)


@dataclass
class Voices:
    """A published voice loaded `count` times, and the `lanewise load` flags for the first copy."""

    count: int
    load: Sequence[str]
    seconds: float = 1

    def save(self, folder: Path) -> Path:
        file = str(download(VOICE))
        models = [{"name": f"m{number}", "file": file, "graph": {}} for number in range(self.count)]
        return write_manifest(folder, models)


def write_manifest(folder: Path, models: Sequence[object]) -> Path:
    (folder / "models.json").write_text(json.dumps({"models": models}))
    return folder / "models.json"


def normal(count: int, *shape: int) -> Tensor:
    """Returns random weights, in f16 to halve the size of the files."""
    random, values = np.random.default_rng(0), np.empty((count, *shape), np.float16)
    for part in values:
        part[:] = random.standard_normal(shape, np.float32)
    return values


# Each case has the name of what grows, its usual size, and a function from a size to a setup.
CASES: list[tuple[str, int, Callable[[int], Setup | Voices]]] = [
    ("vocabulary of 15 heads, 1024 wide", 2048, lambda n: Setup("heads", [normal(15, n, 1024)])),
    (
        "batch for 15 heads of 2048 x 1024",
        16,
        lambda n: Setup("heads", [normal(15, 2048, 1024)], [f"--shape={n}x1024"]),
    ),
    (
        "batch for dense 1024 -> 3072",
        64,
        lambda n: Setup("dense", [*normal(1, 3072, 1024)], [f"--shape={n}x1024"]),
    ),
    ("models, each dense 256 -> 256", 100, lambda n: Setup("dense", [*normal(n, 256, 256)])),
    (
        "busy connections to one of those",
        50,
        lambda n: Setup("dense", [*normal(1, 256, 256)], [f"--connections={n}", f"--callers={n}"]),
    ),
    ("ids in a Piper voice's sentence", 200, lambda n: Voices(1, [f"--shape=1x{n}"])),
    ("Piper voices", 1, lambda n: Voices(n, ["--shape=1x200"])),
    # The sentences are short, so that each listener hears several.
    (
        "listeners to a Piper voice",
        2,
        lambda n: Voices(1, ["--shape=1x100", f"--streams={n}"], seconds=3),
    ),
]


def measure(manifest: Path, setup: Setup | Voices, empty_mb: float) -> list[float]:
    """Starts a new server, runs the setup's load, and returns a figure for each of COLUMNS."""
    began = time.monotonic()
    with start("lanewise-server", [f"--models={manifest}", *FLAGS]) as server:
        load_ms, loaded_mb = 1e3 * (time.monotonic() - began), server.megabytes("VmRSS")
        Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # Forgets the peak so far.
        cpu_before = server.cpu_seconds()
        flags = [f"--target={server.address}", f"--duration={setup.seconds}", *setup.load]
        command = [str(BUILD / "bin" / "lanewise"), "load", "m0", "--json=-", *flags]
        command.append("--max-errors=0")
        report = json.loads(subprocess.check_output(command, env={}))
        calls = report["ok"] + 1  # `lanewise load` makes one more call before it starts.
        cpu_ms = 1e3 * (server.cpu_seconds() - cpu_before) / calls
        memory = [loaded_mb - empty_mb, server.megabytes("VmHWM") - loaded_mb]
        return [load_ms, report["latency_ms"]["p50"], cpu_ms, *memory]


def compare(setups: Sequence[Setup | Voices], empty_mb: float) -> list[list[float]]:
    """Returns the median of each column for each setup.

    The setups take turns, so that a drift in the machine's speed affects them alike.
    """
    with tempfile.TemporaryDirectory() as root:
        runs = [(each.save(Path(tempfile.mkdtemp(dir=root))), each) for each in setups]
        rounds = [[measure(*run, empty_mb) for run in runs] for _ in range(ROUNDS)]
    return [list(map(median, zip(*rows, strict=True))) for rows in zip(*rounds, strict=True)]


def print_row(*cells: str) -> None:
    print(f"| {cells[0]:34} |", *(f"{cell:>13} |" for cell in cells[1:]), flush=True)


def figure(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench scale", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to run, by name")
    only = parser.parse_args().only
    with start("lanewise-server", FLAGS) as server:
        empty_mb = server.megabytes("VmRSS")
    print(f"One thread. Loaded memory is beyond an empty server's {empty_mb} MB.\n")
    print_row("What grows", "size", *COLUMNS)
    print_row("---", *["---:"] * (1 + len(COLUMNS)))
    for name, size, setup in CASES:
        if not re.search(only, name):
            continue
        usual, large = compare([setup(size), setup(FACTOR * size)], empty_mb)
        print_row(name, str(size), *map(figure, usual))
        print_row("", str(FACTOR * size), *map(figure, large))
        ratios = [f"{b / a:.1f}x" if a > 0 else "" for a, b in zip(usual, large, strict=True)]
        print_row("", "ratio", *ratios)


if __name__ == "__main__":
    main()
