"""`lanewise load` with a voice's listeners. Lateness is asserted only for a paused server."""

import json
import re
import time

import numpy as np
import pytest

from command_line import Page, background_load, failure_of, lanewise
from graphs import sentence
from harness import METRICS, serve, wait_for
from voice_files import CONFIG, SAMPLE_RATE, SAMPLES_PER_ID, write_voice

ODD = "<b>&amp;.txt"
FILES = {
    "ids.txt": "# Two of them\n" + "1 0 7 " * 50 + "\n" + "[" + "4, 0, " * 100 + "2]\n",
    "phonemes.txt": "həlˈoʊ wˈɜːld.\n",  # noqa: RUF001
    ODD: "Hello, Oslo!\r\n",
    "unknown.txt": "həlo\nʃi\n",
    "empty.txt": "",
    "broken.json": "{",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("listeners")
    for name, config in {"voice": CONFIG, "bare": None, "broken": b"{"}.items():
        write_voice(folder / f"{name}.onnx", config)
    for name, text in FILES.items():
        (folder / name).write_text(text, "utf-8")
    (folder / "windows.txt").write_text(FILES["phonemes.txt"], "utf-16")
    for name, array in sentence(100, length_scale=4).items():
        np.save(folder / f"{name}.npy", array)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serve(None, *folder.glob("*.onnx"), METRICS) as running:
        running.infer("voice", **sentence(3))  # A first call makes the model's metrics appear.
        yield running


@pytest.fixture
def load(server, folder):
    def run(words, code=0, seconds=0.5):
        words = f"load {words} --duration {seconds} --json - --target {server.address}"
        result = lanewise(words, cwd=folder)
        assert result.returncode == code, result.stderr
        return json.loads(result.stdout)

    return run


def await_sentences(server, count):
    goal = server.metric("calls_total", model="voice") + count
    wait_for(lambda: server.metric("calls_total", model="voice") >= goal)


def seconds_of(ids):
    return ids * SAMPLES_PER_ID / SAMPLE_RATE


def test_each_listener_asks_for_a_second_of_audio_in_each_second(load):
    report = load("voice --streams 3 --shape 1x250 --verify", seconds=1)
    heard = report["listeners"]
    assert (report["mode"], report["errors"], report["wrong"]) == ("listeners", 0, 0)
    assert report["ok"] + report["unsent"] <= 3 / seconds_of(250)
    assert report["unsent"] > 0 or report["ok"] == 3 / seconds_of(250)
    assert heard["audio_s"] == report["ok"] * seconds_of(250)
    assert heard["parts"] >= heard["utterances"] >= report["ok"]
    assert 0 < heard["first_audio_ms"]["p50"] <= heard["first_audio_ms"]["max"]
    factor = report["latency_ms"]["max"] / 1e3 / seconds_of(250)
    assert heard["real_time_factor"]["max"] == pytest.approx(factor, rel=0.01)


@pytest.mark.parametrize("words", ["voice", "bare --voice-config voice.onnx.json"])
@pytest.mark.parametrize("mode", ["--streams 2", "--callers 1"])
def test_sentences_are_made_from_the_config(load, words, mode):
    report = load(f"{words} {mode} --verify")
    sentences = report["sentences"]
    assert (sentences["form"], sentences["count"]) == ("made up", 16)
    assert 100 <= sentences["fewest_ids"] < sentences["most_ids"] <= 280
    assert {each["source"] for each in report["inputs"].values()} == {"config"}
    assert ("listeners" in report) == ("--streams" in mode)


@pytest.mark.parametrize(
    ("file", "form", "lengths"),
    [
        ("ids.txt", "ids", (150, 201)),
        ("phonemes.txt", "phonemes", (31, 31)),
        ("windows.txt", "phonemes", (31, 31)),
        (ODD, "text", (23, 23)),
    ],
)
def test_sentences_come_from_a_file(load, file, form, lengths):
    report = load(f"voice --streams 1 --sentences {file} --verify")
    sentences = report["sentences"]
    assert (sentences["form"], sentences["fewest_ids"], sentences["most_ids"]) == (form, *lengths)
    spoken = sum(lengths[turn % 2] for turn in range(report["ok"]))
    assert report["listeners"]["audio_s"] == pytest.approx(seconds_of(spoken), abs=1e-3)


def test_files_replace_the_config(load):
    report = load("voice --streams 1 --input input.npy --input scales=scales.npy")
    assert report["listeners"]["audio_s"] == pytest.approx(report["ok"] * 2 * seconds_of(100))
    files = " ".join(f"--input {name}={name}.npy" for name in sentence(1))
    report = load(f"bare --streams 1 --sample-rate {2 * SAMPLE_RATE} {files}")
    assert report["listeners"]["audio_s"] == pytest.approx(report["ok"] * seconds_of(100))


def test_a_paused_server_delays_the_first_audio(server, folder, tmp_path):
    words = f"voice --streams 4 --max-first-audio 500 --target {server.address}"
    page = tmp_path / "r.html"
    with background_load(words, "--sentences", folder / ODD, "--html", page) as load:
        await_sentences(server, 8)
        server.pause()
        time.sleep(1)
        server.resume()
        await_sentences(server, 200)
    assert load.report["listeners"]["first_audio_ms"]["p99"] > 800
    assert "over --max-first-audio 500" in load.report["failures"][0]
    for text in [load.summary, Page(page).text]:
        assert re.search(r"first audio after.*real-time factor.*Underruns", text, re.DOTALL)
        assert f"{ODD}, with its letters standing in for phonemes" in text
    assert "b" not in Page(page).tags


def test_a_sweep_of_a_voice_is_of_listeners(load):
    sweep = load("voice --sweep --max-p99 0", code=3, seconds=0.1)["sweep"]
    assert [step["level"] for step in sweep["steps"]] == [4, 2, 1]
    assert {step["mode"] for step in sweep["steps"]} == {"listeners"}
    assert (sweep["best"], sweep["max_underruns"], sweep["max_first_audio_ms"]) == (None, 0, 500)


def test_listeners_lose_nothing_with_a_replica(server, folder):
    with serve(None, folder / "voice.onnx", METRICS) as mortal:
        mortal.infer("voice", **sentence(3))
        targets = f"--target {mortal.address},{server.address}"
        with background_load(f"voice --streams 6 --verify {targets}") as load:
            await_sentences(mortal, 30)
            mortal.pause()
            time.sleep(0.5)  # Sentences pile up at the paused replica.
            mortal.kill()
            await_sentences(server, 30)
    assert (load.report["errors"], load.report["wrong"]) == (0, 0)
    assert len(load.report["servers"]) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("bare --streams 1", "the server has no config for it"),
        ("broken --streams 1", "could not use its config (broken.onnx.json: is not valid JSON"),
        ("bare --voice-config broken.json", "--voice-config: broken.json: is not valid JSON"),
        ("voice --sentences absent.txt", "--sentences: absent.txt: cannot open"),
        ("voice --sentences empty.txt", "empty.txt: has no sentence"),
        ("voice --sentences unknown.txt", 'line 2: the voice has no phoneme "ʃ"'),
        ("voice --sentences ids.txt --shape 1x9", "the ids have a file or a shape too"),
        ("voice --shape 9", "expected sentences x ids"),
        ("voice --max-underruns 0", "--max-underruns: needs listeners"),
        ("voice --param parts=true", "only a voice's listeners read parts"),
        ("voice --streams 1 --frame-rate 5", "ask for sentences, not frames"),
        ("voice --streams 1 --utterance-frames 5", "needs a codec"),
        ("lanewise.matmul --sentences ids.txt", "lacks a Piper voice's inputs"),
        ("lanewise.matmul --sample-rate 8000", "expected a graph"),
    ],
)
def test_a_mistake_shows_before_the_load(server, folder, words, message):
    assert message in failure_of(
        f"load {words} --duration 600 --target", server.address, cwd=folder
    )
