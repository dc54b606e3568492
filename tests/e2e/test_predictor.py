"""Whole frames, against NumPy. tests/interop/pytorch has the models' own code."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save_file
from tritonclient.utils import InferenceServerException

from command_line import failure_of, lanewise, report_of
from harness import gaussian, serve, write_manifest
from predictors import CODES, LLAMA3, VOCAB, WIDTH, Predictor
from rpcs import Connection

MODELS = {
    "qwen": Predictor("qwen", WIDTH),
    "qwen-wide": Predictor("qwen"),
    "csm": Predictor("csm"),
}
GENERATION = {
    "qwen-wide": {"subtalker_temperature": 3, "subtalker_top_k": 2, "top_k": 1},
    "csm": {"do_sample": True, "depth_decoder_temperature": 2.5},
}
FIRST = np.array([0, VOCAB - 1, 8], np.int32)
FORCED = np.random.default_rng(1).integers(0, VOCAB, (3, CODES - 1))


def entry(name, folder, **options):
    return {"name": name, "file": f"{folder}/model.safetensors", "predictor": options}


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predictors")
    for name, model in MODELS.items():
        model.save(folder / name, GENERATION.get(name))
    models = [entry(name, name) for name in MODELS]
    return write_manifest(folder, *models, entry("int8", "qwen", precision="int8"))


@pytest.fixture(scope="module")
def server(manifest):
    with serve(manifest, "--admin", "--threads=2") as running:
        yield running


def x_for(name):
    return gaussian(2, 3, MODELS.get(name, MODELS["qwen"]).input_width)


def frame(server, name, parameters=None, **tensors):
    result = server.infer(name, parameters, **{"x": x_for(name), "first_code": FIRST} | tensors)
    return [result.as_numpy(output) for output in ["codes", "embedding", "logits"]]


@pytest.mark.parametrize("name", MODELS)
def test_forced_codes_give_the_references_logits(server, name):
    codes, embedding, logits = frame(
        server, name, {"logits": True, "temperature": 0}, forced=FORCED
    )
    expected, total = MODELS[name].frame(x_for(name), FIRST, FORCED)
    np.testing.assert_allclose(logits, expected, atol=3e-5)
    np.testing.assert_allclose(embedding, total, atol=1e-6)
    np.testing.assert_array_equal(codes, expected.argmax(-1))


@pytest.mark.parametrize("name", MODELS)
def test_each_greedy_code_feeds_the_next_step(server, name):
    banned = np.arange(0, VOCAB, 2)
    codes, embedding, logits = frame(server, name, {"temperature": 0}, banned=banned)
    expected, total = MODELS[name].frame(x_for(name), FIRST, codes)
    expected[..., banned] = -np.inf
    np.testing.assert_array_equal(codes, expected.argmax(-1))
    np.testing.assert_allclose(embedding, total, atol=1e-6)
    assert logits is None


def test_int8_is_near(server):
    logits = frame(server, "int8", {"logits": True}, forced=FORCED)[2]
    expected = MODELS["qwen"].frame(x_for("qwen"), FIRST, FORCED)[0]
    assert 1e-3 < np.std(logits - expected) / np.std(expected) < 0.06


def test_sampling_defaults_come_from_the_generation_config(server):
    def codes(name, **parameters):
        return frame(server, name, {"seed": 4} | parameters)[0].tolist()

    assert codes("qwen") == codes("qwen", temperature=0.9, top_k=50, top_p=1.0)
    assert codes("qwen") != codes("qwen", temperature=0)
    assert codes("qwen-wide") == codes("qwen-wide", temperature=3, top_k=2)
    assert codes("qwen-wide") != codes("qwen-wide", top_k=0)
    assert codes("csm") == codes("csm", temperature=0)
    assert codes("csm", top_k=9) == codes("csm", top_k=9, temperature=2.5) != codes("csm")

    drawn, _, logits = frame(server, "qwen-wide", {"seed": 4, "logits": True})
    ranks = (logits > np.take_along_axis(logits, drawn[..., None], -1)).sum(-1)
    assert set(ranks.flat) == {0, 1}


def test_concurrent_streams_get_what_they_would_alone(server):
    def call(i):
        row = slice(i % 3, i % 3 + 1)
        parameters = {"seed": i % 4, "temperature": 1.0 + i % 5, "top_k": i}
        tensors = {"x": x_for("int8")[row], "first_code": FIRST[row], "counter": np.array([i])}
        return [each.tobytes() for each in frame(server, "int8", parameters, **tensors)[:2]]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(48))) == [call(i) for i in range(48)]


@pytest.mark.parametrize(
    ("parameters", "tensors", "message"),
    [
        ({}, {"first_code": np.array([0, 76, 0])}, "first_code: got 76 at [1], expected 0 to 75"),
        ({}, {"first_code": FIRST[:2]}, "first_code: got shape [2], expected [3]"),
        ({}, {"first_code": gaussian(0, 3)}, "first_code: got f32"),
        ({}, {"forced": FORCED * 0 + VOCAB}, "forced: got 67 at [0, 0], expected -1 to 66"),
        ({}, {"forced": FORCED[:, 1:]}, "forced: got shape [3, 3], expected [3, 4]"),
        ({}, {"x": gaussian(0, 3, 5)}, "x: got shape [3, 5], expected [B, 72]"),
        ({}, {"x": x_for("qwen") * np.float32("nan")}, "x: got NaN at [0, 0]"),
        ({"temperature": -0.5}, {}, "temperature: got -0.5"),
        ({"top_p": 2}, {}, "top_p: got 2, expected 0 to 1"),
        ({"seed": "1"}, {}, "seed: got a string, expected an integer"),
    ],
)
def test_a_bad_call_is_named(server, parameters, tensors, message):
    with pytest.raises(InferenceServerException) as failure:
        frame(server, "qwen", parameters, **tensors)
    assert failure.value.status() == "StatusCode.INVALID_ARGUMENT"
    assert message in failure.value.message()


def load_error(model, folder):
    model.save(folder / "m")
    return failure_of("check", write_manifest(folder, entry("frame", "m")))


@pytest.mark.parametrize(
    ("family", "change", "message"),
    [
        ("qwen", {"hidden_act": "gelu"}, 'code_predictor_config.hidden_act: got "gelu"'),
        ("qwen", {"use_sliding_window": True}, "use_sliding_window: got true, expected false"),
        ("qwen", {"layer_types": ["sliding_attention"] * 2}, "layer_types: got an array"),
        ("qwen", {"head_dim": 11}, "head_dim: got 11, expected an even number"),
        ("qwen", {"num_key_value_heads": 4}, "num_key_value_heads: got 4, expected a divisor"),
        ("qwen", {"hidden_size": "72"}, 'hidden_size: got "72", expected an integer'),
        ("qwen", {"num_hidden_layers": 3}, "layers.2.input_layernorm.weight"),
        ("qwen", {"num_hidden_layers": 1}, "num_hidden_layers leaves it out"),
        ("qwen", {"num_code_groups": 4}, "num_code_groups leaves it out"),
        ("csm", {"intermediate_size": 51}, 'gate_proj.weight" (bf16 [50, 72]), but the config'),
        ("csm", {"mlp_bias": True}, "depth_decoder_config.mlp_bias: got true"),
        ("csm", {"rope_scaling": {"rope_type": "yarn"}}, 'rope_scaling.rope_type: got "yarn"'),
        ("csm", {"rope_scaling": {"type": "llama3"}}, "rope_scaling.factor: got nothing"),
    ],
)
def test_a_config_that_does_not_fit_is_named(tmp_path, family, change, message):
    model = Predictor(family)
    model.settings.update(change)
    assert message in load_error(model, tmp_path)


def test_faulty_checkpoints_are_named(tmp_path):
    model = Predictor("qwen")
    name = f"{model.model}layers.1.self_attn.k_norm.weight"
    model.tensors[name][3] = np.inf
    assert name in load_error(model, tmp_path)
    model.tensors[bias := name.replace("k_norm.weight", "q_proj.bias")] = model.tensors[name]
    assert f'has tensor "{bias}", but' in load_error(model, tmp_path)
    del model.tensors[bias], model.tensors[name]
    assert name in load_error(model, tmp_path)
    model.config["model_type"] = "llama"
    assert 'model_type: got "llama"' in load_error(model, tmp_path)
    (tmp_path / "m" / "config.json").unlink()
    assert "no config.json beside the weights" in failure_of("check", tmp_path / "models.json")


def test_a_generation_setting_that_would_be_ignored_is_refused(tmp_path):
    Predictor("csm").save(tmp_path / "m", {"depth_decoder_repetition_penalty": 1.3})
    message = failure_of("check", write_manifest(tmp_path, entry("frame", "m")))
    assert "depth_decoder_repetition_penalty: got 1.3, expected 1" in message


def test_whole_numbers_may_be_written_as_floats(tmp_path):
    def check(way, top_k):
        model.save(tmp_path / "m", {"subtalker_top_k": top_k})
        return way("check", write_manifest(tmp_path, entry("frame", "m")))

    model = Predictor("qwen")
    expected = check(report_of, 20)
    model.config = json.loads(json.dumps(model.config), parse_int=float)
    assert check(report_of, 20.0) == expected
    assert "subtalker_top_k: got 20.5, expected an integer" in check(failure_of, 20.5)


@pytest.mark.parametrize("family", ["qwen", "csm"])
def test_an_upload_with_no_generation_config_is_as_its_manifest(server, tmp_path, family):
    Predictor(family).save(tmp_path / "m")
    manifest = write_manifest(tmp_path, entry("bare", "m"))
    (uploaded,) = report_of("upload", manifest, f"--target={server.address}")[0]["models"]
    assert uploaded["fingerprint"] == report_of("check", manifest)["models"][0]["fingerprint"]


def test_a_null_temperature_is_none_rather_than_the_default(tmp_path):
    Predictor("qwen").save(tmp_path / "m", {"subtalker_temperature": None})
    (model,) = report_of("check", write_manifest(tmp_path, entry("frame", "m")))["models"]
    assert model["properties"]["temperature"] == "1"


def test_init_takes_csm_in_both_its_forms(tmp_path):
    model = Predictor("csm")
    folder = model.save(tmp_path / "m")
    (folder / "model.safetensors").rename(folder / "shard.safetensors")
    index = {"weight_map": dict.fromkeys(model.tensors, "shard.safetensors")}
    (folder / "transformers.safetensors.index.json").write_text(json.dumps(index))
    assert report_of("init", folder)["models"][0]["op"] == "predictor"
    (folder / "models.json").unlink()
    original = {"audio_head": gaussian(0, 4, 8, VOCAB), "decoder.norm.scale": gaussian(1, 8)}
    save_file(original, folder / "model.safetensors")
    report_of("init", folder)
    checked = report_of("check", folder / "models.json")["models"]
    assert {each["op"] for each in checked} == {"predictor", "heads"}


def test_the_newer_form_of_rope_means_the_same(server, tmp_path):
    model = Predictor("csm")
    del model.settings["rope_scaling"]
    model.settings["rope_parameters"] = LLAMA3 | {"rope_theta": model.settings.pop("rope_theta")}
    model.save(tmp_path / "m")
    with serve(write_manifest(tmp_path, entry("csm", "m"))) as newer:
        found = [frame(each, "csm", {"logits": True}, forced=FORCED) for each in [server, newer]]
    np.testing.assert_array_equal(found[0][2], found[1][2])


@pytest.mark.parametrize("name", ["qwen-wide", "csm"])
def test_init_upload_and_load_take_a_checkpoint(server, tmp_path, name):
    folder = MODELS[name].save(tmp_path / "m", GENERATION[name])
    assert [each["op"] for each in report_of("init", folder)["models"]] == ["predictor", "heads"]
    target = f"--target={server.address}"
    report_of("upload", folder / "models.json", "frame", target)
    with Connection(server.address) as connection:
        listed = connection.models()
    assert listed["frame"].fingerprint == listed[name].fingerprint
    shape = f"--shape=2x{MODELS[name].input_width}"
    load = lanewise("load frame --streams 3 --duration 0.3 --verify --json -", shape, target)
    assert (load.returncode, json.loads(load.stdout)["errors"]) == (0, 0)


def test_the_fingerprint_covers_both_configs(tmp_path):
    def fingerprint(model, generation):
        model.save(tmp_path / "m", generation)
        report = report_of("check", write_manifest(tmp_path, entry("frame", "m")))
        return report["models"][0]["fingerprint"]

    model = Predictor("qwen")
    seen = [fingerprint(model, {}), fingerprint(model, {"subtalker_top_k": 3})]
    model.settings["rope_theta"] = 99
    seen.append(fingerprint(model, {}))
    assert len(set(seen)) == 3
    model.settings["transformers_version"] = "5.0"
    assert fingerprint(model, {"max_new_tokens": 9}) == seen[-1]
