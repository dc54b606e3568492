"""Server processes on loopback."""

import contextlib
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from native import BUILD, Bench, Tensor

CODEC = "codec"


@dataclass
class Server:
    address: str
    pid: int
    metrics_url: str = ""

    def megabytes(self, field: str) -> float:
        kib = Path(f"/proc/{self.pid}/status").read_text().split(f"{field}:")[1].split()[0]
        return round(int(kib) * 1024 / 1e6, 1)

    def cpu_seconds(self) -> float:
        tasks = Path(f"/proc/{self.pid}/task")
        return (
            sum(int((tasks / t / "schedstat").read_text().split()[0]) for t in os.listdir(tasks))
            / 1e9
        )


@contextlib.contextmanager
def start(program: str, arguments: Sequence[str]) -> Iterator[Server]:
    command = [str(BUILD / "bin" / program), *arguments]
    with subprocess.Popen(command, env={}, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            for line in process.stderr or ():
                log += line
                if listening := re.search(r"listening on (\S+)", line):
                    metrics = re.findall(r"metrics at (\S+)", log)
                    yield Server(listening[1], process.pid, *metrics)
                    return
            raise RuntimeError(log)
        finally:
            process.terminate()


def serve_files(
    bench: Bench, files: Sequence[Path | str]
) -> contextlib.AbstractContextManager[Server]:
    flags = [*map(str, files), f"--isa={bench.isa}", f"--threads={bench.threads}"]
    return start("lanewise-server", [*flags, "--listen=0", "--metrics-listen=0"])


def serve_manifest(bench: Bench, manifest: Path) -> contextlib.AbstractContextManager[Server]:
    return serve_files(bench, [f"--models={manifest}"])


@contextlib.contextmanager
def serve(bench: Bench, op: str, weights: Mapping[str, Tensor]) -> Iterator[Server]:
    """Runs a server that has a model of `op` for each of the weights."""
    with tempfile.TemporaryDirectory() as folder:
        for name, weight in weights.items():
            np.save(Path(folder, f"{name}.npy"), weight)
        models = [{"name": name, "file": f"{name}.npy", op: {}} for name in weights]
        with serve_models(bench, Path(folder), models) as server:
            yield server


def serve_models(
    bench: Bench, folder: Path, models: Sequence[object]
) -> contextlib.AbstractContextManager[Server]:
    """Runs a server with these manifest entries, whose files are in `folder`."""
    manifest = folder / "models.json"
    manifest.write_text(json.dumps({"models": models}))
    return serve_manifest(bench, manifest)


@contextlib.contextmanager
def serve_checkpoint(bench: Bench, checkpoint: Path) -> Iterator[Server]:
    """Runs a server that has the codec in the folder `checkpoint`, under the name CODEC."""
    entry = {"name": CODEC, "file": str(checkpoint.absolute() / "model.safetensors"), "codec": {}}
    with (
        tempfile.TemporaryDirectory() as folder,
        serve_models(bench, Path(folder), [entry]) as ours,
    ):
        yield ours
