"""`lanewise load`. Times get only lower bounds, which pausing the server makes certain."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import time

import numpy as np
import pytest
from hdrh.histogram import HdrHistogram

from command_line import CLI, Page, background_load, failure_of, lanewise
from harness import METRICS, gaussian, head_scores, serve, wait_for, write_manifest

ODD = "<script>&amp;"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, weights):
    folder = tmp_path_factory.mktemp("load")
    x = gaussian(80, 2, 72)
    arrays = {"w": weights, "dw": gaussian(81, 5, 1, 7), "q": np.ones((4, 8), np.int8), "x": x}
    picks = head_scores(weights, x).argmax(-1)
    for name, array in (arrays | {"picks": picks, "others": picks + 1}).items():
        np.save(folder / f"{name}.npy", array)
    write_manifest(
        folder,
        {"name": "codes", "file": "w.npy", "heads": {}},
        {"name": ODD, "file": "x.npy", "dense": {}},
        {"name": "dw", "file": "dw.npy", "depthwise": {"stride": [2], "pads": [6, 0]}},
        {"name": "q", "file": "q.npy", "sparse": {}},
    )
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serve(folder / "models.json", METRICS, "--admin") as running:
        for model in ["codes", "dw"]:  # A first call makes each model's metrics appear.
            lanewise(f"load {model} --duration 0.05 --target {running.address}")
        yield running


@pytest.fixture
def load(server, folder):
    def run(words, code=0):
        result = lanewise(f"load {words} --json - --target {server.address}", cwd=folder)
        assert result.returncode == code, result.stderr
        return json.loads(result.stdout)

    return run


def await_calls(server, count, model="codes"):
    goal = server.metric("calls_total", model=model) + count
    wait_for(lambda: server.metric("calls_total", model=model) >= goal)


@pytest.mark.parametrize("way", ["", "--streaming", "--connections 2"])
def test_a_rate_sends_what_it_says(load, server, way):
    before = server.metric("calls_total", model="codes")
    report = load(f"codes --rate 50 --duration 0.6 --warmup 0.2 --shape 3x72 {way}")
    assert (report["sent"], report["ok"], report["errors"]) == (30, 30, 0)
    assert server.metric("calls_total", model="codes") - before == 1 + 10 + 30
    assert report["inputs"]["x"]["source"] == "generated"
    assert report["inputs"]["x"]["shape"] == [3, 72]
    latency = report["latency_ms"]
    assert 0 < report["transport_ms"]["p50"] < latency["p50"] <= latency["p99"] <= latency["max"]
    # The HdrHistogram library must decode the report's histogram to the same figures.
    decoded = HdrHistogram.decode(report["latency_histogram_us"])
    assert decoded.get_total_count() == 30
    for percent in (50, 90):
        found = decoded.get_value_at_percentile(percent) / 1e3
        assert found == pytest.approx(latency[f"p{percent}"], rel=1e-3)


def test_poisson_arrivals_follow_the_seed(load):
    counts = [load(f"q --rate 80 --duration 0.4 --poisson --seed {s}")["sent"] for s in (1, 1, 2)]
    assert counts[0] == counts[1] != counts[2]
    assert all(12 < count < 56 for count in counts)


@pytest.mark.parametrize("way", ["", "--streaming"])
def test_speech_streams_carry_state_and_verify(load, way):
    words = f"dw --streams 3 --frame-rate 10 --calls-per-frame 4 --shape 1x5x3 --verify {way}"
    report = load(words + " --duration 0.5")
    assert (report["frames"]["due"], report["ok"], report["wrong"]) == (15, 60, 0)
    assert report["carries_state"]


def test_one_head_asks_for_one_head(load, server):
    before = server.metric("screen_searches_total", model="codes")
    report = load("codes --callers 3 --one-head --duration 0.2")
    assert server.metric("screen_searches_total", model="codes") - before == 1 + report["ok"]


@pytest.mark.parametrize("mode", ["--rate 50", "--rate 50 --max-in-flight 1", "--streams 4"])
def test_a_paused_server_shows_in_the_tail(server, mode):
    with background_load(f"codes {mode} --target {server.address}") as load:
        await_calls(server, 5)
        server.pause()
        time.sleep(1)
        server.resume()
        await_calls(server, 70)
    report = load.report
    assert report["interrupted"]
    assert "interrupted" in load.summary
    assert report["latency_ms"]["p99"] > 800
    # About 50 calls fell due during the pause. They count as slow only if latency is timed from
    # when a call was due, rather than from when it was sent.
    decoded = HdrHistogram.decode(report["latency_histogram_us"])
    slow = [each for each in decoded.get_recorded_iterator() if each.value_iterated_to > 300e3]
    assert sum(each.count_at_value_iterated_to for each in slow) >= 28
    assert "--streams" not in mode or report["frames"]["late"] >= 40
    assert ("--max-in-flight" in mode) == ("--max-in-flight" in str(report["warnings"]))


@pytest.mark.parametrize("mode", ["--rate 50", "--streams 4"])
def test_a_stall_at_the_end_shows_too(server, mode):
    try:
        with background_load(f"codes {mode} --max-p99 900 --target {server.address}") as load:
            await_calls(server, 5)
            server.pause()
            time.sleep(0.5)
    finally:
        server.resume()
    assert load.report["unanswered"] > 0
    assert "--max-p99" in load.report["failures"][0]
    assert "--rate" in mode or load.report["unsent"] >= 12


def test_a_dead_server_is_noticed(server, folder):
    with serve(folder / "models.json", METRICS) as mortal:
        words = (
            f"load codes --rate 50 --duration 2 --verify --max-attempts 1 --target {mortal.address}"
        )
        with subprocess.Popen([*CLI, *words.split()], stdout=subprocess.PIPE, text=True) as load:
            await_calls(mortal, 20)
            mortal.kill()
            assert "over --max-errors 0" in load.stdout.read()
        assert load.returncode == 3
    both = f"load codes --duration 0.2 --target {server.address},{mortal.address}"
    assert "only 1 of the target's 2 addresses answered" in lanewise(both).stdout


def test_reports_survive_a_closed_pipe_and_spare_a_log(server, tmp_path):
    command = [*CLI, "load", "lanewise.matmul", "--duration=0.1", f"--target={server.address}"]
    sweep = ["--sweep", "--callers=1", "--max-p99=0", "--json", tmp_path / "r.json"]
    with subprocess.Popen([*command, *sweep], stdout=subprocess.PIPE) as piped:
        piped.stdout.close()
    assert json.loads((tmp_path / "r.json").read_text())["ok"] > 0
    (tmp_path / "log").write_text("earlier\n")
    with (tmp_path / "log").open("a") as log:
        subprocess.run([*command, "--json", "/dev/stdout"], stdout=log, check=True)
    assert re.match(r'earlier\n.*"sent".*Transport', (tmp_path / "log").read_text(), re.DOTALL)


def test_a_generator_that_falls_behind_says_so(server):
    with background_load(f"codes --rate 50 --target {server.address}") as load:
        await_calls(server, 5)
        load.send_signal(signal.SIGSTOP)
        time.sleep(1)
        load.send_signal(signal.SIGCONT)
        await_calls(server, 60)
    assert "the generator is a bottleneck" in load.summary


def test_an_impossible_rate_still_ends(load):
    report = load("q --rate 1e7 --duration 0.2 --max-in-flight 50 --max-errors 1", code=3)
    assert report["sent"] + report["unsent"] == pytest.approx(2e6, rel=0.01)


def test_recorded_outputs(load):
    words = "codes --input x.npy --duration 0.2 --expect "
    report = load(words + "picks.npy")
    assert (report["wrong"], report["inputs"]["x"]["file"]) == (0, "x.npy")
    report = load(words + "index=others.npy", code=3)
    assert report["wrong"] == report["ok"] > 0


def test_verify_notices_a_changed_model_and_errors_are_counted(server, folder, tmp_path):
    def upload(seed):
        np.save(tmp_path / "w.npy", gaussian(seed, 4, 4))
        manifest = write_manifest(tmp_path, {"name": "fc", "file": "w.npy", "dense": {}})
        assert lanewise("upload", manifest, "--target", server.address).returncode == 0

    upload(0)
    server.infer("fc", x=gaussian(0, 1, 4))
    with background_load(f"fc --rate 100 --verify --target {server.address}") as load:
        await_calls(server, 30, "fc")
        upload(1)
        await_calls(server, 10, "fc")
        lanewise("unload fc --target", server.address)
        wait_for(lambda: 'status="NOT_FOUND"' in server.scrape())
    report = load.report
    assert 5 <= report["wrong"] < report["ok"]
    assert report["errors_by_status"] == {"NOT_FOUND": report["errors"]}
    assert "output y differs" in report["failures"][0]


def test_thresholds_set_the_exit_code(load):
    words = "q --streams 1 --duration 0.2 "
    assert not load(words + "--max-p99 1e6 --max-errors 0 --max-late 100 --min-rate 0.01")[
        "failures"
    ]
    for flag in ["--max-p50 0", "--max-p99 0", "--min-rate 1e6"]:
        assert flag.split()[0] in load(words + flag, code=3)["failures"][0]
    assert "--max-late" in load(words + "--frame-rate 1e5 --max-late 1", code=3)["failures"][-1]


def test_a_sweep_brackets_its_answer_on_one_page(load, tmp_path):
    words = f"{ODD} --sweep --rate 20 --duration 0.15 --max-p99 200 --max-in-flight 200"
    report = load(f"{words} --shape 256x72 --html {tmp_path / 'r.html'}")
    best, steps = report["sweep"]["best"], report["sweep"]["steps"]
    assert report["level"] == best == max(s["level"] for s in steps if not s["failures"])
    assert best < min(s["level"] for s in steps if s["failures"]) <= max(1.05 * best, best + 1)
    page = Page(tmp_path / "r.html")
    assert page.tags.count("svg") == 5
    assert "script" not in page.tags
    assert ODD in page.text
    assert not re.search(r"\b(nan|inf)\b", (tmp_path / "r.html").read_text())
    assert load("q --sweep --callers 2 --duration 0.1 --max-p99 0", 3)["sweep"]["best"] is None


def test_progress_shows_only_on_a_terminal(server):
    words = f"load codes --duration 0.3 --target {server.address}"
    assert lanewise(words).stderr == ""
    ours, theirs = pty.openpty()
    subprocess.run([*CLI, *words.split()], stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    assert b"ok/s" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("absent", 'unknown model "absent"'),
        ("codes --shape 1x70", "x: got shape [1, 70]"),
        ("codes --shape 1xq", "expected lengths"),
        ("codes --shape 99999x99999", "expected at most"),
        ("codes --shape y=1", "no input y"),
        ("codes --input absent.npy", "absent.npy: cannot open"),
        ("codes --expect picks.npy", "inputs from files"),
        ("codes --input x.npy --expect x.npy", "but the output is int32 [2, 3]"),
        ("dw --one-head", "is a depthwise model"),
        ("codes --html ./r.json", "is the --json file too"),
        ("codes --html x.npy/r.html", "Not a directory"),
        ("codes --sweep", "needs a bound"),
        ("codes --html absent/r.html", "absent/r.html: cannot write"),
    ],
)
def test_a_mistake_shows_before_the_load(server, folder, words, message):
    words = f"load {words} --duration 600 --json r.json --target {server.address}"
    assert message in failure_of(words, cwd=folder)
    assert not (folder / "r.json").exists()


def test_an_unreachable_server():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        target = f"127.0.0.1:{closed.getsockname()[1]}"
        assert f"cannot reach {target}" in failure_of("load codes --rate 5 --target", target)
