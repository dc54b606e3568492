"""`lanewise inspect`, `init` and `check`."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from command_line import failure_of, lanewise, report_of
from harness import assert_picks, gaussian, head_scores, serve, write_manifest

W = gaussian(70, 11, 19, 8)  # [H, V, D]
X = gaussian(71, 2, 8)
OTHER = gaussian(72, 1, 23, 8)


def numbered(pattern):
    return {pattern.format(i): head for i, head in enumerate(W)}


CHECKPOINTS = {
    "qwen": (
        numbered("talker.code_predictor.lm_head.{}.weight")
        | {"talker.codec_head.weight": OTHER[0]},
        {"codes": W, "first_code": OTHER},
    ),
    "csm": (
        {"audio_head": W.transpose(0, 2, 1), "codebook0_head.weight": OTHER[0]},
        {"codes": W, "first_code": OTHER},
    ),
    "csm_hf": (
        {"depth_decoder.codebooks_head.weight": W.transpose(0, 2, 1), "lm_head.weight": OTHER[0]},
        {"codes": W, "first_code": OTHER},
    ),
    "moshi": (
        numbered("linears.{}.weight")
        | numbered("layers.0.linears.{}.weight")
        | {"text_linear.weight": OTHER[0]},
        {"codes": W, "text": OTHER},
    ),
    "dia": ({"decoder.logits_dense.weight": W.transpose(2, 0, 1)}, {"codes": W}),
    "parler": (numbered("decoder.lm_heads.{}.weight"), {"codes": W}),
    "parler_fused": (
        numbered("decoder.model.decoder.embed_tokens.{}.weight")
        | {"decoder.lm_heads.weight": W.reshape(-1, 8)},
        {"codes": W},
    ),
    "untied": ({"lm_head.weight": OTHER[0]}, {"lm_head": OTHER}),
    "tied": ({"transformer.wte.weight": OTHER[0]}, {"lm_head": OTHER}),
}


def save(folder, tensors):
    path = folder / "model.safetensors"
    save_file({name: np.ascontiguousarray(t) for name, t in tensors.items()}, path)
    return path


def test_init_recognises_each_layout(tmp_path):
    models, expected = [], {}
    for family, (tensors, heads) in CHECKPOINTS.items():
        (tmp_path / family).mkdir()
        save(tmp_path / family, tensors)
        printed = json.loads(lanewise("init --output -", family, cwd=tmp_path).stdout)["models"]
        assert [model["name"] for model in printed] == list(heads)
        models += [model | {"name": f"{family}/{model['name']}"} for model in printed]
        expected |= {f"{family}/{name}": weights for name, weights in heads.items()}
    with serve(write_manifest(tmp_path, *models)) as server:
        for name, weights in expected.items():
            assert_picks(server.infer(name, x=X), head_scores(weights, X))


def test_init_writes_beside_the_file_and_replaces_nothing(tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    save(tmp_path, CHECKPOINTS["dia"][0]).rename(tmp_path / "blob")
    (snapshot / "model.safetensors").symlink_to("../blob")
    assert report_of("init", snapshot)["manifest"] == str(snapshot / "models.json")
    (snapshot / "models.json").write_text("edited")
    assert "--force" in failure_of("init", snapshot)
    assert (snapshot / "models.json").read_text() == "edited"
    assert lanewise("init --force", snapshot).returncode == 0
    assert '"file": "model.safetensors"' in (snapshot / "models.json").read_text()
    assert lanewise("init model.safetensors --output ../m.json", cwd=snapshot).returncode == 0
    assert report_of("check", tmp_path / "m.json")["models"][0]["properties"]["heads"] == "11"


def test_init_takes_layers_that_match(tmp_path):
    tensors = {"b.10.dw.weight": W[:, :1], "b.10.dw.bias": W[:, 0, 0], "b.9.fc.weight": W[0]}
    path = save(tmp_path, tensors | {"b.9.q": np.ones((4, 4), np.int8), "b.full": W, "a": W[0]})
    assert "--layers" in failure_of("init", path)
    assert "no matrix" in failure_of("init --layers full", path)
    assert "regular expression" in failure_of("init --layers (", path)
    models = report_of("init --layers ^b", path)["models"]
    ops = [("b.9.fc", "dense"), ("b.9.q", "sparse"), ("b.10.dw", "depthwise")]
    assert [(model["name"], model["op"]) for model in models] == ops
    assert "b.10.dw.bias" in (tmp_path / "models.json").read_text()
    assert len(report_of("check", tmp_path / "models.json")["models"]) == 3


def test_inspect_lists_in_numeric_order_and_escapes_names(tmp_path):
    path = save(tmp_path, numbered("h.{}") | {"z\x1b[2J\u009b": np.zeros((2, 0), np.int64)})
    report = report_of("inspect", path)
    assert [tensor["name"] for tensor in report["tensors"]][8:11] == ["h.8", "h.9", "h.10"]
    assert report["tensors"][0] == {"name": "h.0", "dtype": "f32", "shape": [19, 8], "bytes": 608}
    assert report["bytes"] == W.nbytes
    assert r"z\x1b[2J\xc2\x9b" in lanewise("inspect", path).stdout


def test_check_agrees_with_the_server(manifest, server):
    checked = report_of("check", manifest)
    served = report_of("models --target", server.address)["models"][0]
    assert checked["models"][0].items() <= served.items()
    assert served["weight_bytes"] == checked["weight_bytes"] <= checked["load_bytes"]


@pytest.mark.parametrize("command", ["inspect", "init", "check", "upload"])
def test_an_unreadable_file_is_one_line(tmp_path, command):
    assert "absent: cannot open" in failure_of(command, tmp_path / "absent")
    cut = save(tmp_path, numbered("linears.{}.weight"))
    cut.write_bytes(cut.read_bytes()[:-1])
    model = {"name": "m", "file": cut.name, "heads": {"weight": "linears.*.weight"}}
    given = write_manifest(tmp_path, model) if command in ("check", "upload") else cut
    assert "cut off" in failure_of(command, given)
