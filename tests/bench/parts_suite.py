"""The `parts` suite: how soon a Piper sentence starts to sound, and what the parts cost in CPU."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from codec_files import cached
from native import Bench, Tensor
from servers import Server, serve_files
from timing import ROUNDS, Case, Cases, Contender, Row, Work, least_us, same_cores
from voice_layers import SAMPLES_PER_FRAME
from voice_peers import PEERS
from voice_suite import SENTENCES, VOICES, decibels, download, inputs_for, lanewise, work_of

VOICE = VOICES[0]
# A medium voice's vocoder reads this many frames to each side of the one that it makes.
OVERLAP = 11
CALLS_IN_A_TURN = 6
Feed = Mapping[str, Tensor]


@dataclass
class Heard:
    first_us: float
    parts: list[Tensor]


def listen(session: lanewise.RemoteSession, feed: Feed) -> Heard:
    start = time.perf_counter()
    parts = session.run_parts(feed)
    first = next(parts)
    return Heard((time.perf_counter() - start) * 1e6, [first, *parts])


def split_at_vocoder(path: Path) -> tuple[Path, Path, str]:
    """The voice up to its vocoder, the vocoder, and the name of the tensor between them."""
    model = onnx.load(path)
    latent: str = next(node for node in model.graph.node if node.name.startswith("/dec/")).input[0]
    axes = ["batch_size", 192, "frames"]
    model.graph.value_info.append(onnx.helper.make_tensor_value_info(latent, 1, axes))

    def part(name: str, inputs: list[str], output: str) -> Path:
        def write(to: Path) -> None:
            onnx.save(onnx.utils.Extractor(model).extract_model(inputs, [output]), to)

        return cached(f"{path.stem}-{name}.onnx", write)

    front = part("front", [each.name for each in model.graph.input], latent)
    return front, part("vocoder", [latent], "output"), latent


def chunked_peers(path: Path, threads: int, feed: Feed, frames: int) -> dict[str, Contender]:
    """Returns peers that make only the first `frames` of audio, by running the vocoder on a chunk.

    Other servers stream Piper's voices in this way.
    """
    front, vocoder, latent = split_at_vocoder(path)

    def first_chunk(front: Any, vocoder: Any, _: int) -> Tensor:
        chunk = np.ascontiguousarray(front(feed)[..., : frames + OVERLAP])
        return np.asarray(vocoder({latent: chunk})[..., : frames * SAMPLES_PER_FRAME])

    return {
        name: partial(first_chunk, make(front, threads), make(vocoder, threads))
        for name, make in PEERS.items()
    }


def first_audio_case(
    bench: Bench, path: Path, session: lanewise.RemoteSession, feed: Feed, chunked: bool
) -> Case:
    runners = {name: make(path, bench.threads) for name, make in PEERS.items()}
    expected = runners["ONNX Runtime"](feed)
    parts = listen(session, feed).parts
    assert len(parts) > 1
    assert np.array_equal(np.concatenate(parts, -1), session.run(None, feed)[0])
    # A peer's first chunk is no longer than our first part.
    frames = max(parts[0].size // SAMPLES_PER_FRAME, 1)
    peers: dict[str, Contender] = (
        chunked_peers(path, bench.threads, feed, frames)
        if chunked
        else {name: partial(lambda run, _: run(feed), run) for name, run in runners.items()}
    )

    def check(_: int, result: Heard | Tensor) -> None:
        audio = np.concatenate(result.parts, -1) if isinstance(result, Heard) else result
        wanted = expected[..., : audio.size]
        assert np.array_equal(audio, wanted) or decibels(wanted, audio) >= 60

    notes: Row = {"seconds": round(expected.size / 22_050, 1), "parts": len(parts)}
    notes["first_part_ms"] = round(parts[0].size / 22.05)
    return Case(
        lambda _: listen(session, feed),
        peers,
        check,
        work_of(path, feed["input"].size, frames),
        notes=notes.copy,
        turn_calls=3,
        turn_seconds=0.5,
        times_every_library=True,
        our_time_us=lambda heard: heard.first_us,
    )


def cpu_row(
    bench: Bench, server: Server, work: Work, calls: dict[str, Callable[[], object]]
) -> Row:
    """Compares the server's CPU time, over all threads, for the calls "parts" and "whole"."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(2 * ROUNDS):
        for name, call in calls.items():
            before = server.cpu_seconds()
            for _ in range(CALLS_IN_A_TURN):
                call()
            samples[name].append((server.cpu_seconds() - before) * 1e6 / CALLS_IN_A_TURN)
    us = {name: round(statistics.median(times), 1) for name, times in samples.items()}
    return {
        "threads": bench.threads,
        "ours_us": us["parts"],
        "peer": "the whole sentence",
        "peer_us": us["whole"],
        "limit_us": least_us(bench, work) * bench.threads,
        "references_us": {},
        "notes": {"more_CPU": f"{us['parts'] / us['whole'] - 1:.1%}"},
    }


def cases(bench: Bench) -> Cases:
    path = download(VOICE)
    feed = inputs_for(path, SENTENCES["6 s"])
    with (
        same_cores(bench),
        serve_files(bench, [path]) as server,
        lanewise.Client(server.address) as client,
    ):
        session = client.session(VOICE)
        first_audio = partial(first_audio_case, bench, path, session, feed)
        yield f"{VOICE}, first audio against a whole sentence", partial(first_audio, False)
        yield f"{VOICE}, first audio against vocoder chunks", partial(first_audio, True)

        def cpu() -> Row:
            frames = session.run(None, feed)[0].size // SAMPLES_PER_FRAME
            calls: dict[str, Callable[[], object]] = {
                "parts": partial(listen, session, feed),
                "whole": partial(session.run, None, feed),
            }
            return cpu_row(bench, server, work_of(path, feed["input"].size, frames), calls)

        yield f"{VOICE}, server CPU in parts", cpu
