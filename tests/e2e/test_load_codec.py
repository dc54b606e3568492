"""`lanewise load` and `call` with a codec. Lateness is asserted only for a paused server."""

import json
import re
import time

import numpy as np
import pytest

from codecs_made import CODEBOOK_SIZE, CODEBOOKS, Mimi, Qwen
from command_line import Page, background_load, failure_of, lanewise, report_of
from harness import METRICS, serve, wait_for

MIMI = Mimi()
ARRAYS = {"codes": MIMI.codes(7), "long": MIMI.codes(400), "flat": MIMI.codes(7)[0]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    MIMI.save(folder / "mimi", sampling_rate=20 * MIMI.frame_samples)
    Qwen().save(folder / "qwen")
    for name, array in (ARRAYS | {"wrong": ARRAYS["codes"] + CODEBOOK_SIZE}).items():
        np.save(folder / f"{name}.npy", array)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serve(None, folder / "mimi", folder / "qwen", METRICS) as running:
        # A first call makes the model's metrics appear.
        running.infer("mimi", codes=MIMI.codes(1))
        yield running


@pytest.fixture
def load(server, folder):
    def run(words, code=0):
        words = f"load {words} --duration 0.5 --json - --target {server.address}"
        result = lanewise(words, cwd=folder)
        assert result.returncode == code, result.stderr
        return json.loads(result.stdout)

    return run


def await_chunks(server, count):
    goal = server.metric("calls_total", model="mimi") + count
    wait_for(lambda: server.metric("calls_total", model="mimi") >= goal)


@pytest.mark.parametrize(
    ("words", "chunks", "shape", "utterance_frames"),
    [
        ("mimi", 10, [1, CODEBOOKS, 1], 250),
        ("mimi --shape 2x1x2 --utterance-frames 4", 5, [2, 1, 2], 4),
        ("mimi --input codes.npy", 10, [1, CODEBOOKS, 1], 7),
        ("qwen --frame-rate 40 --utterance-frames 9", 20, [1, CODEBOOKS, 1], 9),
    ],
)
def test_frames_go_in_real_time(load, words, chunks, shape, utterance_frames):
    report = load(f"{words} --streams 3 --verify")
    assert (report["ok"], report["errors"], report["wrong"]) == (3 * chunks, 0, 0)
    assert report["inputs"]["codes"]["shape"] == shape
    assert report["utterance_frames"] == utterance_frames
    heard = report["listeners"]
    assert (heard["audio_s"], heard["parts"]) == (3 * 0.5, 3 * chunks)
    assert heard["buffer_ms"] == pytest.approx(500 / chunks)
    assert heard["utterances"] >= 3 * chunks * shape[2] / utterance_frames


def test_callers_send_whole_signals(load):
    report = load("mimi --callers 2 --verify")
    assert report["inputs"]["codes"]["shape"] == [1, CODEBOOKS, 75]
    assert "listeners" not in report


def test_a_paused_server_is_heard_as_underruns(server, tmp_path):
    words = (
        f"mimi --streams 4 --utterance-frames 1000000 --max-underruns 0 --target {server.address}"
    )
    with background_load(words, "--html", tmp_path / "r.html") as load:
        await_chunks(server, 20)
        server.pause()
        time.sleep(1)
        server.resume()
        await_chunks(server, 100)
    heard = load.report["listeners"]
    assert heard["underruns"] >= 4
    assert heard["underrun_ms"]["max"] > 500
    assert heard["real_time_factor"]["max"] > 10
    assert sum(each["underruns"] for each in load.report["timeline"]) == heard["underruns"]
    assert "over --max-underruns 0" in load.report["failures"][0]
    assert "s of silence" in load.summary
    assert "s of silence" in Page(tmp_path / "r.html").text


def test_a_lost_sequence_is_an_error_and_its_listener_starts_another(server, folder):
    with serve(None, folder / "mimi", METRICS) as mortal:
        mortal.infer("mimi", codes=MIMI.codes(1))
        words = "mimi --streams 6 --utterance-frames 1000000"
        with background_load(f"{words} --target {mortal.address},{server.address}") as load:
            await_chunks(mortal, 30)
            mortal.kill()
            await_chunks(server, 120)
    report = load.report
    assert report["errors_by_status"] == {"UNAVAILABLE": report["errors"]}
    assert "the sequence cannot go on" in report["error_messages"]["UNAVAILABLE"]
    assert report["listeners"]["utterances"] > 6


def test_a_sweep_stops_at_the_servers_limit(folder, tmp_path):
    with serve(None, folder / "mimi", "--max-sequences=12") as small:
        words = "load mimi --sweep --duration 0.3 --buffer 1e5 --max-first-audio 1e5 --json -"
        result = lanewise(
            f"{words} --utterance-frames 1000000 --target {small.address} --html r.html",
            cwd=tmp_path,
        )
    assert result.returncode == 0, result.stderr
    sweep = json.loads(result.stdout)["sweep"]
    assert 4 <= sweep["best"] <= 12
    assert all((step["errors"] > 0) == (step["level"] > sweep["best"]) for step in sweep["steps"])
    assert sweep["best"] + 1 in [step["level"] for step in sweep["steps"]]
    page = Page(tmp_path / "r.html")
    assert page.tags.count("svg") == 8
    assert f"the highest level that passed is {sweep['best']:g} listeners" in page.text
    assert not re.search(r"\b(nan|inf)\b", (tmp_path / "r.html").read_text())


def test_call_joins_a_codecs_parts(server, folder):
    words = "call mimi --input long.npy --param parts=true --output y.npy --target"
    assert report_of(words, server.address, cwd=folder)["parts"] > 1
    whole = server.infer("mimi", codes=ARRAYS["long"]).as_numpy("y")
    np.testing.assert_array_equal(np.load(folder / "y.npy"), whole, strict=True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--shape 1x4", "expected signals x codebooks x frames"),
        ("--shape 1x9x1", "codes: "),
        ("--input flat.npy", "flat.npy: got shape [4, 7]"),
        ("--input wrong.npy", "codes"),
        ("--input codes.npy --input other=codes.npy", "expected only codes"),
        ("--param seed=1", "send no parameters"),
        ("--calls-per-frame 2", "one call for a sentence or a chunk"),
        ("--sample-rate 8000", "expected a graph"),
    ],
)
def test_a_mistake_shows_before_the_load(server, folder, words, message):
    words = f"load mimi --streams 1 {words} --duration 600 --target {server.address}"
    assert message in failure_of(words, cwd=folder)
