"""More of the `voice` suite: Kokoro, and other people's vocoders and codecs as they export them."""

import contextlib
import importlib
import json
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import voice_suite
from native import BUILD, Bench, Tensor
from servers import serve_files
from timing import Case, Cases, Contender, Row, Work, same_cores
from voice_layers import multiplies_for_an_output
from voice_peers import PEERS, Runner, onnx_runtime

Feed = Mapping[str, Tensor]
KOKORO_SENTENCES = {
    2: "Good morning, everyone.",
    10: f"{voice_suite.CLAUSE}, while the gulls wheeled above the rocks and the tide crept in.",
}
EXPORT_SECONDS = 3


def least_work(path: Path, feed: Feed) -> Work:
    """Of the convolutions and products, whose shapes ONNX Runtime's profiler gives."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_profiling, options.log_severity_level = True, 3
    # Otherwise it leaves out the shapes of the weights.
    options.add_session_config_entry("session.disable_prepacking", "1")
    with tempfile.TemporaryDirectory() as folder:
        options.profile_file_prefix = f"{folder}/profile"
        session = onnxruntime.InferenceSession(path, options)
        session.run(None, feed)
        events = json.loads(Path(session.end_profiling()).read_text())
    total = 0.0
    for node in (event["args"] for event in events if "input_type_shape" in event.get("args", {})):
        shapes: list[Any] = [next(iter(each.values())) for each in node["input_type_shape"]]
        shapes += [[], []]
        x, weight = shapes[:2]
        y = next(iter(node["output_type_shape"][0].values()))
        if node["op_name"] in ("MatMul", "Gemm"):
            total += math.prod(y) * x[-1]
        elif node["op_name"] == "LSTM":
            total += x[0] * x[1] * math.prod(weight[:2]) * (weight[2] + weight[1] // 4)
        elif node["op_name"] in ("Conv", "ConvTranspose"):
            taps = math.ceil(weight[2] / max(round(y[2] / x[2]), 1))
            total += y[2] * math.prod(weight[:2]) * multiplies_for_an_output(taps)
    return Work(path.stat().st_size, round(total))


@contextlib.contextmanager
def on_a_server(bench: Bench, path: Path) -> Iterator[tuple[Any, Runner]]:
    with (
        serve_files(bench, [path]) as server,
        voice_suite.lanewise.Client(server.address, timeout=600) as client,
    ):
        session = client.session(path.stem)
        yield server, lambda feed: session.run(None, feed)[0]


def graph_case(
    bench: Bench,
    stack: contextlib.ExitStack,
    path: Path,
    feed: Feed,
    agrees: Callable[..., bool],
    least_decibels: float | None = None,
) -> Case:
    """Every result must satisfy `agrees`, and ours must also reach `least_decibels`."""
    ours = stack.enter_context(on_a_server(bench, path))[1]
    expected = onnx_runtime(path, threads=1)(feed)
    if least_decibels is not None:
        agreement = voice_suite.decibels(expected, ours(feed))
        assert agreement >= least_decibels, f"our result agrees to only {agreement:.0f} dB"
    peers: dict[str, Contender] = {}
    notes: Row = {}
    for name, make in PEERS.items():
        try:
            result = (run := make(path, bench.threads))(feed)
        except RuntimeError:  # OpenVINO's error for a file that it cannot take.
            notes[name] = "cannot run this file"
            continue
        if result.shape == expected.shape and agrees(expected, result):
            peers[name] = partial(lambda run, _: run(feed), run)
        else:
            notes[name] = "gives a wrong result"

    def check(_: int, result: Tensor) -> None:
        assert result.shape == expected.shape
        assert agrees(expected, result)

    return Case(
        lambda _: ours(feed),
        peers,
        check,
        least_work(path, feed),
        notes=lambda: notes | {"values": expected.size},
        turn_calls=1,
        turn_seconds=0.5,
        times_every_library=True,
    )


def kokoro_feed(kokoro: Any, text: str, seconds: float) -> Feed:
    """A made-up style speaks at its own pace, so the speed is set to give that length."""
    session, speed = onnxruntime.InferenceSession(kokoro.download()), 1.0
    for _ in range(2):
        speed *= session.run(None, kokoro.inputs_for(text, speed))[0].size / kokoro.RATE / seconds
    feed: Feed = kokoro.inputs_for(text, speed)
    return feed


def kokoro_case(bench: Bench, stack: contextlib.ExitStack, seconds: int) -> Case:
    def as_loud(expected: Tensor, result: Tensor) -> bool:
        """Its phases are chaotic, so waveforms cannot be compared. A made-up style also gives a few
        huge samples that differ between runtimes, so the typical sample is what counts."""
        return bool(0.5 < np.median(np.abs(result)) / np.median(np.abs(expected)) < 2)

    kokoro = importlib.import_module("kokoro_model")
    feed = kokoro_feed(kokoro, KOKORO_SENTENCES[seconds], seconds)
    return graph_case(bench, stack, kokoro.download(), feed, as_loud)


def kokoro_start_up_row(bench: Bench) -> Row:
    """With the peak memory for the most ids that it takes."""
    kokoro = importlib.import_module("kokoro_model")
    path, ids = kokoro.download(), kokoro.inputs_for(KOKORO_SENTENCES[10])["input_ids"][0, 1:-1]
    feed = kokoro.inputs_of(np.resize(ids, 510).tolist())
    np.savez(saved := BUILD / "voice-inputs.npz", allow_pickle=False, **feed)
    with on_a_server(bench, path) as (server, ours):
        notes: Row = {"long_sentence_seconds": round(ours(feed).size / kokoro.RATE)}
        notes["peak_MB"] = server.megabytes("VmHWM")
    notes["peer_peak_MB"] = voice_suite.in_peer_process(bench, path, saved)[1]
    return voice_suite.start_up_times(bench, path) | {"notes": notes}


def export_case(bench: Bench, stack: contextlib.ExitStack, name: str) -> Case:
    exports = importlib.import_module("exports")
    model = exports.MODELS[name]
    path = exports.export(name, 20, dynamo=name in exports.WHOLE_ONLY_WITH_DYNAMO, dynamic=True)
    feed = model.feed(EXPORT_SECONDS * model.per_second)
    # With two threads, ONNX Runtime's ScatterND sometimes loses one of two additions to the same
    # sample. A looser bound for such a file lets it be timed all the same.
    nodes = onnx.load(path, load_external_data=False).graph.node
    races = bench.threads > 1 and any(node.op_type == "ScatterND" for node in nodes)
    least = 40 if races else 60

    def close(expected: Tensor, result: Tensor) -> bool:
        return np.array_equal(expected, result) or voice_suite.decibels(expected, result) >= least

    return graph_case(bench, stack, path, feed, close, least_decibels=70)


def graph_cases(bench: Bench) -> Cases:
    builders = {f"Kokoro, {s} s": partial(kokoro_case, seconds=s) for s in KOKORO_SENTENCES}
    for name in importlib.import_module("exports").MODELS:
        builders[f"{name} export, {EXPORT_SECONDS} s"] = partial(export_case, name=name)
    for label, build in builders.items():
        with same_cores(bench), contextlib.ExitStack() as stack:
            yield label, partial(build, bench, stack)
    yield "Kokoro, start to ready", partial(kokoro_start_up_row, bench)
