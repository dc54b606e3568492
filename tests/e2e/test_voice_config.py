"""The config beside a voice, as the server lists it."""

import json

import pytest

from command_line import lanewise, report_of
from harness import serve
from voice_files import CONFIG, write_voice

BROKEN = {
    "cut": (json.dumps(CONFIG).encode()[:50], "is not valid JSON"),
    "latin": (b'{"caf\xe9": 1}', "is not valid JSON"),
    "list": ([], "got an array, expected an object"),
    "other": ({"model_type": "vits"}, "audio.sample_rate: missing"),
    "rate": (CONFIG | {"audio": {"sample_rate": "fast"}}, 'audio.sample_rate: got "fast"'),
    "scale": (CONFIG | {"inference": {"length_scale": 0}}, "inference.length_scale: got 0"),
    "ids": (CONFIG | {"num_symbols": 5}, "expected a whole number from 0 to 4"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("configs")
    configs = {name: config for name, (config, _) in BROKEN.items()}
    for name, config in (configs | {"good": CONFIG, "edited": CONFIG, "bare": None}).items():
        write_voice(folder / f"{name}.onnx", config)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serve(None, *folder.glob("*.onnx"), "--admin") as running:
        yield running


def models_of(server):
    return {each["name"]: each for each in report_of("models --target", server.address)["models"]}


def test_a_config_becomes_properties_but_no_part_of_the_fingerprint(server):
    models = models_of(server)
    added = dict(models["good"]["properties"].items() - models["bare"]["properties"].items())
    assert json.loads(added.pop("phoneme_id_map")) == CONFIG["phoneme_id_map"]
    assert added == {
        "sample_rate": "8000",
        "num_symbols": "30",
        "num_speakers": "3",
        "noise_scale": "0.5",
        "length_scale": "2",
        "noise_w": "0.8",
    }
    assert len({model["fingerprint"] for model in models.values()}) == 1
    assert "phoneme_id_map=(see --json)" in lanewise("models --target", server.address).stdout
    assert "sample_rate=8000" in server.log
    assert "phoneme_id_map=" not in server.log


def test_a_broken_config_is_named_and_its_voice_still_loads(server):
    models = models_of(server)
    for name, (_, message) in BROKEN.items():
        properties = models[name]["properties"]
        assert properties["config_error"].startswith(f"{name}.onnx.json: ")
        assert message in properties["config_error"]
        assert "sample_rate" not in properties


def test_a_reload_takes_an_edited_config(server, folder):
    (folder / "edited.onnx.json").write_text('{"audio": {"sample_rate": 16000}}', "utf-16")
    assert lanewise("reload --target", server.address).returncode == 0
    assert models_of(server)["edited"]["properties"]["sample_rate"] == "16000"
