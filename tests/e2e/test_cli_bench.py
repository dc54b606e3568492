"""`lanewise bench` runs, and its figures are consistent. Their speed is not judged."""

import numpy as np
import onnx
import pytest

from command_line import failure_of, lanewise, report_of
from graphs import small_voice, styled_sentence, styled_voice
from harness import gaussian, write_manifest


def test_kernels_stand_beside_their_rooflines():
    rows = report_of("bench --only sparse --threads 3 --seconds 0.01")["kernels"]
    assert [row["threads"] for row in rows] == [1, 3, 1, 3]
    for row in rows:
        assert row["roofline_share"] == pytest.approx(row["limit_us"] / row["us"])
    assert "% " in lanewise("bench --only depthwise --threads 1 --seconds 0.01").stdout
    assert "--only" in failure_of("bench --only nothing")
    assert "--isa" in failure_of("bench --isa nothing")


def test_a_manifest_gets_a_thread_count(tmp_path):
    np.save(tmp_path / "fc.npy", gaussian(0, 64, 32))
    np.save(tmp_path / "long.npy", gaussian(0, 2, 1, 99))
    models = [{"name": name, "file": "fc.npy", "dense": {}} for name in ["fc", "twin"]]
    manifest = write_manifest(
        tmp_path, *models, {"name": "dw", "file": "long.npy", "depthwise": {}}
    )
    report = report_of("bench --threads 5 --seconds 0.002", manifest)
    times = [row for row in report["models"] if "us" in row]
    grid = [("fc", batch, threads) for batch in (1, 4, 16, 64) for threads in (1, 2, 4, 5)]
    assert [(row["model"], row["batch"], row["threads"]) for row in times] == grid
    assert {row["model"] for row in report["models"] if "error" in row} == {"dw"}
    totals = {
        threads: sum(row["us"] / row["batch"] for row in times if row["threads"] == threads)
        for threads in (1, 2, 4, 5)
    }
    near_best = [threads for threads, us in totals.items() if us <= 1.1 * min(totals.values())]
    assert report["recommended_threads"] == near_best[0]


def test_a_graph_is_split_by_kind_and_by_layer(tmp_path):
    onnx.save(styled_voice(), path := tmp_path / "voice.onnx")
    np.save(tmp_path / "ids.npy", styled_sentence(7)["ids"])
    report = report_of("bench --seconds 0.01 --threads 2 --input", tmp_path / "ids.npy", path)
    assert [each["made_up"] for each in report["inputs"]] == [False, True, True]
    assert report["outputs"] == [{"name": "y", "shape": [1, 1, 7 * 20 + 1 - 6]}]
    kinds = {row["kind"]: row for row in report["kinds"]}
    convolutions = [row for row in report["layers"] if row["kind"] == "Conv"]
    assert kinds["Conv"]["nodes"] == len(convolutions) == 6
    assert kinds["Conv"]["us"] == pytest.approx(sum(row["us"] for row in convolutions))
    assert all(row["us"] > 0 for row in convolutions)
    assert sum(row["us"] for row in kinds.values()) <= report["us"]
    assert "24 to 24, 11-tap, FFT of 32" in {row["summary"] for row in convolutions}
    assert "ids: Add" in failure_of("bench --length 17", path)
    assert 'no input called "text"' in failure_of("bench --input text=x.npy", path)


def test_a_voice_gets_inputs_that_make_it_speak(tmp_path):
    onnx.save(small_voice(), path := tmp_path / "voice.onnx")
    printed = lanewise("bench --seconds 0.01 --length 9", path).stdout
    for line in ["input   input [1,9], made up", "output  output [1,1,36]", "share  kind"]:
        assert line in printed
