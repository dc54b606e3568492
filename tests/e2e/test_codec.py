"""Whole signals through codecs, against NumPy. tests/interop/pytorch has the models' own code."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from tritonclient.utils import InferenceServerException

from codecs_made import CODEBOOK_SIZE, CODEBOOKS, Mimi, Qwen
from command_line import failure_of, lanewise, report_of
from harness import NATIVE_SERVER, serve
from open_stream import assert_same_bits
from predictors import Predictor
from rpcs import Connection

MODELS = {"mimi": Mimi(), "qwen": Qwen()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("codecs")
    for name, model in MODELS.items():
        model.save(folder / name)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    files = [folder / "mimi/model.safetensors", f"{folder}/qwen/"]
    with serve(None, *files, "--admin", "--threads=3") as running:
        yield running


def decode(server, name, codes):
    return server.infer(name, codes=codes).as_numpy("y")


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("frames", "batch"), [(1, 1), (2, 3), (45, 2)])
def test_the_audio_is_the_references(server, name, frames, batch):
    codes = MODELS[name].codes(frames, batch)
    expected = MODELS[name].decode(codes)
    assert np.mean(np.abs(expected) == 1) < 0.5
    np.testing.assert_allclose(decode(server, name, codes), expected, 0, 1e-4)


@pytest.mark.parametrize("codebooks", range(1, CODEBOOKS))
def test_mimi_takes_any_number_of_codebooks(server, codebooks):
    codes = MODELS["mimi"].codes(5, codebooks=codebooks)
    found = decode(server, "mimi", codes.astype(np.int32))
    np.testing.assert_allclose(found, MODELS["mimi"].decode(codes), 0, 1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_the_bits_depend_on_no_batch_thread_count_or_instruction_set(server, folder, name):
    codes = MODELS[name].codes(60, 3)
    together = decode(server, name, codes)
    with serve(None, folder / name, "--threads=1", "--isa=scalar", command=NATIVE_SERVER) as plain:
        assert_same_bits(decode(plain, name, codes[1:2]), together[1:2])
        start = decode(plain, name, codes[..., :3])
    assert_same_bits(start, together[..., : start.shape[-1]])


@pytest.mark.parametrize("shape", [(0, 4, 5), (2, 4, 0), (2**40, 4, 0)])
def test_no_codes_give_no_samples(server, shape):
    result = server.infer("mimi", codes=np.zeros(shape, np.int64))
    samples = shape[2] * MODELS["mimi"].frame_samples
    assert list(result.get_output("y").shape) == [shape[0], 1, samples]


@pytest.mark.parametrize(
    ("name", "codes", "message"),
    [
        ("mimi", [[[0, CODEBOOK_SIZE]]], r"codes: got 16 at \[0, 0, 1\], expected 0 to 15"),
        ("mimi", [[[0], [-1]]], r"codes: got -1 at \[0, 1, 0\]"),
        ("mimi", [[[0]] * 5], r"got shape \[1, 5, 1\], expected .* with 1 to 4 codebooks"),
        ("qwen", [[[0]] * 3], r"got shape \[1, 3, 1\], expected .* with 4 codebooks"),
        ("mimi", [[0, 1]], r"codes: got shape \[1, 2\], expected \[B, Q, frames\]"),
        ("mimi", [[[0.0]]], "codes: got f64"),
        ("mimi", np.zeros((1, 1, 10**6), np.int32), "bytes of output"),
    ],
)
def test_bad_codes_are_named(server, name, codes, message):
    with pytest.raises(InferenceServerException, match=message):
        decode(server, name, np.asarray(codes))


def test_a_listing_says_what_a_frame_is(server):
    with Connection(server.address) as connection:
        models = connection.models()
    assert dict(models["mimi"].properties) == {
        "model_type": "mimi",
        "sample_rate": "24000",
        "frame_samples": "80",
        "codebooks": "4",
        "min_codebooks": "1",
        "codebook_size": "16",
    }
    assert (models["qwen"].op, models["qwen"].properties["min_codebooks"]) == ("codec", "4")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model_type", "encodec"),
        ("hidden_act", "relu"),
        ("use_causal_conv", False),
        ("use_conv_shortcut", True),
        ("pad_mode", "reflect"),
        ("audio_channels", 2),
        ("trim_right_ratio", 0.5),
        ("attention_bias", True),
        ("sliding_window", None),
        ("sliding_window", 10**6),
        ("frame_rate", 25),
        ("upsampling_ratios", [8, 0]),
        ("num_semantic_quantizers", 4),
        ("num_hidden_layers", 1),
        ("num_key_value_heads", 3),
        ("rope_scaling", {"rope_type": "yarn"}),
    ],
)
def test_an_unsupported_config_value_is_refused_by_its_key(tmp_path, key, value):
    assert key in failure_of("check", MODELS["mimi"].save(tmp_path / "mimi", **{key: value}))


def test_weights_that_do_not_suit_the_config_are_named(tmp_path):
    folder = MODELS["mimi"].save(tmp_path / "mimi", num_filters=8)
    assert "the config implies the shape [32, 12, 7]" in failure_of("check", folder)
    config = Qwen.config["decoder_config"] | {"hidden_act": "gelu"}
    folder = MODELS["qwen"].save(tmp_path / "qwen", decoder_config=config)
    assert "decoder_config.hidden_act" in failure_of("check", folder)
    (folder / "config.json").unlink()
    assert "no config.json beside the weights" in failure_of("check", folder)

    folder = MODELS["qwen"].save(folder)
    for name in [
        "rvq_rest.vq.layers.1._codebook.embedding_sum",
        "2.block.0.alpha",
        "4.conv.weight",
    ]:
        full = next(each for each in MODELS["qwen"].tensors if each.endswith(name))
        spoilt = {full: MODELS["qwen"].tensors[full] * np.float32("nan")}
        save_file(MODELS["qwen"].tensors | spoilt, folder / "model.safetensors")
        assert full in failure_of("check", folder)


def test_init_finds_codecs_and_an_upload_keeps_their_fingerprints(server, folder, tmp_path):
    Predictor("qwen").save(tmp_path / "tts", None)
    MODELS["qwen"].save(tmp_path / "tts/speech_tokenizer")
    notes = report_of("init", tmp_path / "tts")["models"]
    assert [(each["name"], each["op"]) for each in (notes[0], notes[-1])] == [
        ("frame", "predictor"),
        ("codec", "codec"),
    ]
    entries = json.loads(lanewise("init --output -", folder / "mimi").stdout)["models"]
    assert [(each["name"], each["codec"]) for each in entries] == [("mimi", {})]

    result = lanewise("upload", tmp_path / "tts/models.json", "codec", "--target", server.address)
    assert result.returncode == 0, result.stderr
    with Connection(server.address) as connection:
        models = connection.models()
    assert models["codec"].fingerprint == models["qwen"].fingerprint


def test_a_fingerprint_follows_what_the_config_means(tmp_path):
    changes = {"plain": {}, "noted": {"torch_dtype": "float32"}, "other": {"sliding_window": 8}}
    folders = [MODELS["mimi"].save(tmp_path / name, **each) for name, each in changes.items()]
    with serve(None, *folders) as server, Connection(server.address) as connection:
        plain, noted, other = (connection.models()[name].fingerprint for name in changes)
    assert plain == noted != other
