"""The `rpc` suite: a server process on loopback, timed at the caller, against peers in process."""

import contextlib
import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton

from heads_job import HeadsJob
from heads_peers import heads_peers
from heads_suite import headline_jobs, shim_contender
from native import BUILD, Bench, Handle, Tensor
from timing import Case, Cases, Contender, Row


@contextlib.contextmanager
def serve(bench: Bench, weights: Tensor) -> Iterator[tuple[str, int]]:
    """Gives the address and the process id of a server with one model, "codes"."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "w.npy"), weights)
        manifest = Path(folder, "models.json")
        manifest.write_text(
            json.dumps({"models": [{"name": "codes", "file": "w.npy", "heads": {}}]})
        )
        command = [
            str(BUILD / "bin" / "lanewise-server"),
            f"--models={manifest}",
            f"--isa={bench.isa}",
        ]
        command += ["--listen=127.0.0.1:0", f"--threads={bench.threads}"]
        with subprocess.Popen(command, env={}, stderr=subprocess.PIPE, text=True) as server:
            try:
                log = ""
                for line in server.stderr or ():
                    log += line
                    if listening := re.search(r"listening on (\S+)", line):
                        yield listening[1], server.pid
                        return
                raise RuntimeError(log)
            finally:
                server.terminate()


def triton_contender(job: HeadsJob, address: str) -> Contender:
    client = triton.InferenceServerClient(address)

    def run(number: int) -> object:
        x = triton.InferInput("x", job.input(number).shape, "FP32")
        x.set_data_from_numpy(job.input(number))
        return client.infer("codes", [x]).as_numpy("index").T

    return run


def cases(bench: Bench) -> Cases:
    jobs = headline_jobs()
    headline_name, headline = next(iter(jobs.items()))
    with serve(bench, headline.weights) as (address, pid):

        def memory() -> Row:
            peak_kib = Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]
            return {"server_peak_mb": round(int(peak_kib) * 1024 / 1e6, 1)}

        def case(job: HeadsJob, ours: Contender) -> Case:
            return Case(
                ours, heads_peers(job, bench.threads), job.check, job.work(True), notes=memory
            )

        client = Handle("Client", address)
        for name, job in jobs.items():
            yield name, partial(case, job, shim_contender(job, "CallHeads", client, "codes"))
        yield (
            headline_name + ", from tritonclient",
            partial(case, headline, triton_contender(headline, address)),
        )
