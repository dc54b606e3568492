"""The `speech` suite: `lanewise-speech` beside the command and the HTTP server of piper-tts."""

import contextlib
import http.client
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import wave
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from native import BUILD, Bench
from servers import Server
from timing import Cases, Row, least_us, same_cores
from voice_layers import SAMPLES_PER_FRAME
from voice_suite import SENTENCES, VOICES, download, work_of

sys.path.insert(0, str(BUILD.parent / "tests" / "reference"))
from prose import chapter

VOICE, SENTENCE = VOICES[0], SENTENCES["6 s"]
OURS, PEER = "ours", "piper-tts"
# Piper has no flag for threads, and would start one for each of the machine's cores.
WITH_THREADS = """
import runpy, sys, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv.pop(1))
onnxruntime.SessionOptions = lambda: options
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""
ENVIRONMENT = os.environ | {
    "PATH": str(BUILD / "bin") + os.pathsep + os.environ["PATH"],
    "PYTHONPATH": str(BUILD.parent / "client" / "python"),
}


def commands(bench: Bench, ours: str, theirs: str) -> dict[str, list[str]]:
    path, threads = str(download(VOICE)), str(bench.threads)
    return {
        OURS: [sys.executable, "-m", "lanewise.speech", ours, path, "--threads", threads],
        PEER: [sys.executable, "-c", WITH_THREADS, threads, theirs, "--model", path],
    }


def in_turns(rounds: int, contenders: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """Runs the contenders in turns, and returns the median of the seconds that each reports."""
    samples = [{name: call() for name, call in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in samples) for name in contenders}


def row(bench: Bench, seconds: Mapping[str, float], frames: int, notes: Row) -> Row:
    """Builds a result row. Its roofline counts only the convolutions that make the audio frames."""
    return {
        "threads": bench.threads,
        "ours_us": round(seconds[OURS] * 1e6, 1),
        "peer": PEER,
        "peer_us": round(seconds[PEER] * 1e6, 1),
        "limit_us": round(least_us(bench, work_of(download(VOICE), 0, 100)) * frames / 100, 1),
        "references_us": {},
        "notes": notes,
    }


def peak_megabytes(command: Sequence[str]) -> float:
    """Runs the command, and returns the sum of the peak memory of its process and its children."""
    peaks: dict[int, float] = {}
    with subprocess.Popen(command, env=ENVIRONMENT) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError, IndexError):  # The process may be exiting.
                children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
                for pid in [process.pid, *map(int, children.split())]:
                    peaks[pid] = Server("", pid).megabytes("VmHWM")
            time.sleep(0.02)
    assert process.returncode == 0
    return round(sum(peaks.values()))


def say_row(bench: Bench, text: str, rounds: int, with_memory: bool) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        source, lines = Path(folder, "text"), commands(bench, "say", "piper")
        lines[OURS] += ["--file", str(source), "--output", f"{folder}/{OURS}.wav"]
        lines[PEER] += ["--input-file", str(source), "--output-file", f"{folder}/{PEER}.wav"]

        def seconds_for(command: Sequence[str]) -> float:
            start = time.perf_counter()
            subprocess.run(command, env=ENVIRONMENT, check=True)
            return time.perf_counter() - start

        source.write_text(chapter(100))
        # This also brings both programs and the voice into the page cache.
        short = {name: peak_megabytes(command) for name, command in lines.items()}
        source.write_text(text)
        seconds = in_turns(rounds, {name: partial(seconds_for, x) for name, x in lines.items()})
        samples = {}
        for name in lines:
            with wave.open(f"{folder}/{name}.wav") as file:
                samples[name] = file.getnframes()
        assert 0.85 < samples[OURS] / samples[PEER] < 1.15, samples
        notes: Row = {"seconds": round(samples[OURS] / 22_050, 1)}
        if with_memory:
            notes |= {"peak_MB": peak_megabytes(lines[OURS]), "at_100_words": short[OURS]}
            notes["peer_at_100_words"] = short[PEER]
    return row(bench, seconds, samples[OURS] // SAMPLES_PER_FRAME, notes)


@contextlib.contextmanager
def listening(command: Sequence[str]) -> Iterator[int]:
    """Starts an HTTP server and yields its port.

    Nothing reads its log after that, which is safe because a few dozen requests fit in the pipe.
    """
    with subprocess.Popen(
        command, env=ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            ports = (re.search(r"on http://127.0.0.1:(\d+)", line) for line in process.stderr or ())
            yield int(next(filter(None, ports))[1])
        finally:
            process.terminate()


def first_audio(port: int, path: str, body: Mapping[str, str]) -> float:
    """The seconds until the first sample of a WAV reply, which is past any header."""
    start = time.perf_counter()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        reply = connection.getresponse()
        head = reply.read(100)
        seconds = time.perf_counter() - start
        assert head.startswith(b"RIFF"), head
        assert len(reply.read()) > 5 * 2 * 22_050
    # Idle threads spin for a while, and would take a core from the other server.
    time.sleep(0.15)
    return seconds


def http_row(bench: Bench) -> Row:
    lines = commands(bench, "serve", "piper.http_server")
    with (
        listening([*lines[OURS], "--listen=0"]) as ours,
        listening([*lines[PEER], "--host=127.0.0.1", "--port=0"]) as theirs,
    ):
        order = {"input": SENTENCE, "response_format": "wav"}
        calls = {
            OURS: partial(first_audio, ours, "/v1/audio/speech", order),
            PEER: partial(first_audio, theirs, "/synthesize", {"text": SENTENCE}),
        }
        in_turns(2, calls)
        return row(bench, in_turns(15, calls), 1, {})


def cases(bench: Bench) -> Cases:
    with same_cores(bench):
        yield "say, a 6 s sentence from process start", partial(say_row, bench, SENTENCE, 7, False)
        yield "say, a chapter of 2,000 words", partial(say_row, bench, chapter(2000), 1, True)
        yield "serve, the first audio of a 6 s sentence", partial(http_row, bench)
