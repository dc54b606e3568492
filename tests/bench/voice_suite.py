"""The `voice` suite: whole voices on a server, timed at the caller, beside peers in process."""

import importlib
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from native import BUILD, Bench, Tensor
from servers import Server, serve_files
from timing import Case, Cases, Row, Work, same_cores
from voice_layers import SAMPLES_PER_FRAME, convolutions
from voice_peers import PEERS, Runner

sys.path[:0] = [str(BUILD.parent / each) for each in ("client/demo", "client/python")]
sys.path.insert(0, str(BUILD.parent / "tests" / "reference"))
import lanewise  # noqa: E402
from piper_voices import VOICES, decibels, inputs_for  # noqa: E402
from voices import download  # noqa: E402

__all__ = ["VOICES", "cases", "comparisons", "decibels", "download", "inputs_for", "lanewise"]

CLAUSE = (
    "the lighthouse keeper climbed the narrow stairs each evening, "
    "and watched the ships come home across the bay"
)
SENTENCES = {"three words": "Good morning, everyone.", "6 s": f"{CLAUSE}."}
# A script that opens a model in ONNX Runtime, and runs it if it is given inputs. It prints the
# seconds that opening took, and then its peak memory in KiB.
PEER_PROCESS = """
import re, sys, time, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[2])
start = time.perf_counter()
session = onnxruntime.InferenceSession(sys.argv[1], options)
print(time.perf_counter() - start)
if sys.argv[3:]:
    session.run(None, dict(numpy.load(sys.argv[3])))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def work_of(path: Path, ids: int, frames: int) -> Work:
    """Counts the work of a voice's convolutions, and of nothing else.

    The text encoder and the duration predictor have a row for each phoneme id. The other parts grow
    with the number of frames.
    """
    layers = [*convolutions(path)]
    rows = [frames * x.rows_per_frame if part in ("flow", "dec") else ids for part, x in layers]
    work = sum(layer.multiply_adds(count) for (_, layer), count in zip(layers, rows, strict=True))
    return Work(sum(layer.weight.nbytes for _, layer in layers), work)


def speech_case(path: Path, text: str, ours: Runner, peers: dict[str, Runner]) -> Case:
    feed = inputs_for(path, text)
    expected = peers["ONNX Runtime"](feed)
    agreement = decibels(expected, ours(feed))
    assert agreement >= 75, agreement

    def check(_: int, result: Tensor) -> None:
        assert np.array_equal(result, expected) or decibels(expected, result) >= 60

    return Case(
        lambda _: ours(feed),
        {name: partial(lambda run, _: run(feed), run) for name, run in peers.items()},
        check,
        work_of(path, feed["input"].size, expected.size // SAMPLES_PER_FRAME),
        notes=lambda: {"seconds": round(expected.size / 22_050, 1), "dB": round(agreement)},
        turn_calls=1,
        turn_seconds=0.5,
        times_every_library=True,
    )


def in_peer_process(bench: Bench, path: Path, *feed: Path) -> tuple[float, float]:
    """Returns ONNX Runtime's microseconds to open the file, and its peak megabytes.

    It runs in a new process with an empty environment, so the allocator has its default settings.
    """
    command = [sys.executable, "-c", PEER_PROCESS, str(path), str(bench.threads), *map(str, feed)]
    seconds, kib = subprocess.check_output(command, env={}).split()
    return float(seconds) * 1e6, round(int(kib) * 1024 / 1e6, 1)


def start_up_times(bench: Bench, path: Path) -> Row:
    """Compares the server's time from start to ready with ONNX Runtime's time to load the file."""
    ours, theirs = [], []
    for _ in range(3):
        theirs.append(in_peer_process(bench, path)[0])
        start = time.perf_counter()
        with serve_files(bench, [path]):
            ours.append((time.perf_counter() - start) * 1e6)
    start = time.perf_counter()
    path.read_bytes()
    return {
        "threads": bench.threads,
        "limit_us": round((time.perf_counter() - start) * 1e6, 1),
        "ours_us": round(statistics.median(ours), 1),
        "peer": "ONNX Runtime",
        "peer_us": round(statistics.median(theirs), 1),
        "references_us": {},
    }


def start_up_row(bench: Bench, path: Path) -> Row:
    """Returns the start-up times, with notes of each side's peak memory for a long sentence."""
    with serve_files(bench, [path]) as server, lanewise.Client(server.address) as client:
        [clause] = client.session(path.stem).run(None, inputs_for(path, SENTENCES["6 s"]))
    # Voices speak at different speeds, and each is to speak for half a minute.
    feed = inputs_for(path, ", and ".join([CLAUSE] * round(30 * 22_050 / clause.size)) + ".")
    np.savez(saved := BUILD / "voice-inputs.npz", allow_pickle=False, **feed)
    with serve_files(bench, [path]) as server, lanewise.Client(server.address) as client:
        [audio] = client.session(path.stem).run(None, feed)
        notes: Row = {"long_sentence_seconds": round(audio.size / 22_050)}
        notes["peak_MB"] = server.megabytes("VmHWM")
    notes["peer_peak_MB"] = in_peer_process(bench, path, saved)[1]
    return start_up_times(bench, path) | {"notes": notes}


def speech_cases(bench: Bench, path: Path, server: Server) -> Cases:
    peers: dict[str, Runner] = {}

    def build(text: str) -> Case:
        for name, make in PEERS.items():
            if name not in peers:
                peers[name] = make(path, bench.threads)
        return speech_case(path, text, lambda feed: session.run(None, feed)[0], peers)

    with lanewise.Client(server.address) as client:
        session: Any = client.session(path.stem)
        for label, text in SENTENCES.items():
            yield f"{path.stem}, {label}", partial(build, text)


def summary(rows: list[Row]) -> str:
    ratios = [row["peer_us"] / row["ours_us"] for row in rows if " export, " in row["case"]]
    if not ratios:
        return "no exports were run"
    mean = statistics.geometric_mean(ratios)
    return f"exports: geometric mean {mean:.2f}x, worst {min(ratios):.2f}x"


def comparisons(row: Row) -> dict[str, float]:
    return {name: us / row["ours_us"] for name, us in row.get("peers_us", {}).items()}


def cases(bench: Bench) -> Cases:
    for path in map(download, VOICES):
        with same_cores(bench), serve_files(bench, [path]) as server:
            yield from speech_cases(bench, path, server)
        yield f"{path.stem}, start to ready", partial(start_up_row, bench, path)
    # graph_cases imports this module, so importing it at the top would be circular.
    yield from importlib.import_module("graph_cases").graph_cases(bench)
