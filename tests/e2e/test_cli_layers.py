"""`lanewise init --layers`, and the names that PyTorch gives to a checkpoint's tensors."""

import json

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

from command_line import failure_of, lanewise, report_of
from harness import gaussian, serve, write_manifest
from predictors import Predictor

W, B, X = gaussian(0, 4, 4), gaussian(1, 4), gaussian(2, 2, 4)


def save(folder, tensors, metadata=None):
    save_file(tensors, folder / "model.safetensors", metadata)
    return folder / "model.safetensors"


def dense(folder, weight, **options):
    model = {"name": "m", "file": "model.safetensors", "dense": {"weight": weight, **options}}
    return write_manifest(folder, model)


@pytest.mark.parametrize(
    ("parts", "cure"),
    [
        ("weight_v weight_g", "lanewise-convert"),
        ("parametrizations.weight.original1 parametrizations.weight.original0", "lanewise-convert"),
        ("weight_orig weight_u weight_v", "lanewise-convert"),
        ("weight_orig weight_mask", "lanewise-convert"),
        ("parametrizations.weight.original", "remove_parametrizations"),
    ],
)
def test_a_part_is_never_served_as_its_weight(tmp_path, parts, cure):
    names = [f"lm_head.{part}" for part in parts.split()]
    path = save(tmp_path, dict.fromkeys([*names, "wte.weight"], W))
    assert cure in failure_of("init", path)
    names = [name.replace("lm_head", "proj") for name in names]
    path = save(tmp_path, dict.fromkeys([*names, "other.weight"], W))
    for pattern in "proj", r"^proj\.weight$":
        assert cure in failure_of("init --layers", pattern, path)
    for name in names[0], "proj.weight":
        assert cure in failure_of("check", dense(tmp_path, name))
    assert len(report_of("init --force --layers other", path)["models"]) == 1


def test_a_layer_with_an_adapter_is_refused(tmp_path):
    names = ["fc.base_layer.weight", "fc.lora_A.default.weight", "fc.lora_B.default.weight"]
    path = save(tmp_path, dict.fromkeys(names, W))
    assert "merge_and_unload" in failure_of("init --layers base_layer", path)


def test_what_is_no_layer_is_left_out_and_named(tmp_path):
    layers = {
        "fc": W,
        "fc.weight": W,
        "time_embed.weight": W,
        "pointwise.weight": W[..., None],
        "upsample.0.dwconv.weight": W[:, None],
    }
    others = {
        "text_embedding.weight": (W, "embedding"),
        "emb.3.weight": (W, "embedding"),
        "emb_g": (W, "embedding"),
        "emb_v": (W, "embedding"),
        "attention.emb_rel_k": (W[None], "embedding"),
        "rvq.0.codebook.embed_sum": (W, "codebook"),
        "block.alpha1.0": (B[None, :, None], "no layer's weight"),
        "stft.inverse_basis": (W[:, None], "no layer's weight"),
        "conv.weight": (gaussian(3, 4, 4, 3), "convolution"),
        "encoder.layers.0.conv.weight": (W[:, None], "convolution"),
        "upsample.conv.weight": (W[:, None], "transposed"),
        "small.weight": (W.astype(ml_dtypes.float8_e4m3fn), "type"),
        "broken.weight": (W * np.inf, "would refuse"),
        "long" * 40 + ".weight": (W, "128 bytes"),
    }
    tensors = layers | {name: tensor for name, (tensor, _) in others.items()}
    path = save(tmp_path, tensors | {"time_embed.bias": B, "norm.weight": B})
    report = report_of("init --layers .*", path)
    reasons = {each["name"]: each["reason"] for each in report["left_out"]}
    assert reasons.keys() == {*others, "norm.weight"}
    for name, (_, word) in others.items():
        assert word in reasons[name], name
    assert len(report_of("check", tmp_path / "models.json")["models"]) == len(layers)
    said = lanewise("init --force --layers .*", path).stdout
    assert 'Left out "conv.weight" (f32 [4, 4, 3]): a full' in said
    assert 'such as "norm.weight": 1 in all' in said


def test_layers_that_are_stored_inputs_first(tmp_path):
    fused = {"h.attn.c_attn.weight": gaussian(4, 4, 12)}
    square = {"h.attn.c_proj.weight": W, "h.attn.c_proj.bias": B, "d.kernel": W, "d.bias": B}
    report_of("init --layers .*", save(tmp_path, fused | square))
    with serve(tmp_path / "models.json") as server:
        for name in "h.attn.c_proj", "d.kernel":
            assert_allclose(server.infer(name, x=X).as_numpy("y"), X @ W + B, atol=1e-5)
    path = save(tmp_path, square | {"h.attn.c_attn.weight": gaussian(4, 12, 4)})
    assert "KN" not in lanewise("init --output - --layers attn", path).stdout


def test_a_layout_is_refused_for_what_the_converter_has_transposed(tmp_path, manifest):
    save(tmp_path, {"w": W}, {"lanewise:w": json.dumps({"transposed": True})})
    heads = {"name": "m", "file": "model.safetensors", "heads": {"weight": "w", "layout": "DV"}}
    assert "already transposed" in failure_of("check", write_manifest(tmp_path, heads))
    assert "already transposed" in failure_of("check", dense(tmp_path, "w", layout="KN"))
    with serve(manifest, "--admin") as server:
        said = failure_of("upload", tmp_path / "models.json", "--target", server.address)
    assert "already transposed" in said


def test_an_embedding_is_a_head_only_if_it_may_be_tied(tmp_path):
    own_head = {"lm_head.weight": W.astype(ml_dtypes.float8_e4m3fn)}
    assert "no heads" in failure_of("init", save(tmp_path, {"wte.weight": W} | own_head))
    (tmp_path / "config.json").write_text('{"tie_word_embeddings": false}')
    assert "no heads" in failure_of("init", save(tmp_path, {"wte.weight": W}))


def test_wrappers_are_dropped_anywhere_in_a_name(tmp_path):
    model = Predictor("qwen")
    report_of("init", model.save(tmp_path / "plain"))
    model.tensors = {
        "module." + name.replace(".model.", ".model._orig_mod."): tensor
        for name, tensor in model.tensors.items()
    }
    assert report_of("init", model.save(tmp_path / "wrapped"))["models"][0]["op"] == "predictor"
    plain, wrapped = (report_of("check", each) for each in sorted(tmp_path.glob("*/models.json")))
    assert plain == wrapped


def test_a_manifest_may_keep_wrappers_and_names_that_would_clash_do(tmp_path):
    def fingerprint(name):
        return report_of("check", dense(tmp_path, name))["models"][0]["fingerprint"]

    save(tmp_path, {"module.fc.weight": W})
    expected = fingerprint("module.fc.weight")
    assert fingerprint("fc.weight") == expected
    save(tmp_path, {"module.fc.weight": W, "fc.weight": -W})
    assert fingerprint("module.fc.weight") == expected != fingerprint("fc.weight")
