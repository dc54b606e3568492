"""Both codecs against their own PyTorch code, on signals longer than their attention windows."""

import contextlib

import numpy as np
import pytest
import safetensors.torch
import torch

import lanewise
from codec_references import Mimi, Qwen, published_mimi, seeded_mimi, seeded_qwen
from harness import serve, write_manifest
from piper_voices import decibels

LEAST_DECIBELS = 70
LAYERS = {"intermediate_size": 56, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL_MIMI = LAYERS | {
    "codebook_dim": 16,
    "codebook_size": 32,
    "hidden_size": 32,
    "num_filters": 6,
    "num_key_value_heads": 4,
    "num_quantizers": 5,
    "sliding_window": 11,
    "upsample_groups": 32,
    "upsampling_ratios": [5, 3],
    "vector_quantization_hidden_dimension": 16,
}
SMALL_QWEN = LAYERS | {
    "codebook_dim": 24,
    "codebook_size": 37,
    "decoder_dim": 48,
    "head_dim": 8,
    "hidden_size": 32,
    "latent_dim": 40,
    "num_key_value_heads": 4,
    "num_quantizers": 3,
    "sliding_window": 7,
    "upsample_rates": [3, 2],
}
ATTENTION = {"head_dim": 16, "num_key_value_heads": 2, "rope_theta": 300.0}
VARIANTS = {
    "mimi": {},
    "mimi, other attention": ATTENTION | {"norm_eps": 0.1},
    "mimi, a window of one": {"sliding_window": 1},
    "mimi, other kernels": {"kernel_size": 4, "last_kernel_size": 5, "residual_kernel_size": 2},
    "mimi, deeper stages": {"num_residual_layers": 3, "dilation_growth_rate": 3, "compress": 3},
    "mimi, two semantic codebooks": {"num_semantic_quantizers": 2},
    "qwen": {},
    "qwen, other attention": ATTENTION | {"rms_norm_eps": 0.1},
    "qwen, other rates": {"upsample_rates": [7, 2, 4], "upsampling_ratios": [3]},
}
# The server may refuse these configs, but if it accepts one it must give the right audio.
UNUSUAL = [
    ("mimi", "attention_bias", True),
    ("mimi", "audio_channels", 2),
    ("mimi", "hidden_act", "relu"),
    ("mimi", "pad_mode", "replicate"),
    ("mimi", "rope_scaling", {"rope_type": "linear", "factor": 4.0}),
    ("mimi", "trim_right_ratio", 0.5),
    ("mimi", "upsample_groups", 4),
    ("mimi", "use_causal_conv", False),
    ("mimi", "use_conv_shortcut", True),
    ("qwen", "attention_bias", True),
    ("qwen", "hidden_act", "gelu"),
    ("qwen", "rope_scaling", {"rope_type": "linear", "factor": 4.0}),
]


def small(kind, folder, config):
    if kind == "mimi":
        return Mimi(seeded_mimi(folder / kind, **SMALL_MIMI | config))
    return Qwen(seeded_qwen(folder / kind, SMALL_MIMI, **SMALL_QWEN | config))


@contextlib.contextmanager
def serving(codec, folder):
    entry = {"name": "codec", "file": str(codec.folder / "model.safetensors"), "codec": {}}
    with serve(write_manifest(folder, entry)) as server, lanewise.Client(server.address) as client:
        yield client


def upload(client, codec):
    """Uploads from the checkpoint's files, so that the server gets the config as it was saved."""
    tensors = safetensors.torch.load_file(codec.folder / "model.safetensors")
    return client.upload("codec", tensors, codec={"config": codec.folder / "config.json"})


def assert_decodes(client, codec, codes):
    """Checks the audio of `codes` when it is decoded whole, in parts and live.

    The last frame is also checked alone, so that the earlier ones cannot hide a fault in it.
    """
    expected, found = codec.decode(codes), client.run("codec", {"codes": codes}).outputs["y"]
    samples = expected.shape[2] // codes.shape[2]
    assert decibels(expected, found) >= LEAST_DECIBELS
    assert decibels(expected[..., -samples:], found[..., -samples:]) >= LEAST_DECIBELS
    parts = client.session("codec").run_parts({"codes": codes})
    np.testing.assert_array_equal(np.concatenate(list(parts), 2), found)
    with client.sequence("codec") as sequence:
        cuts = [1, 2, 5, *range(codes.shape[2] - 8, codes.shape[2])]
        chunks = [sequence.push(chunk) for chunk in np.split(codes, cuts, 2)]
    np.testing.assert_array_equal(np.concatenate(chunks, 2), found)


@pytest.fixture(scope="module")
def mimi(tmp_path_factory):
    codec = Mimi(published_mimi())
    with serving(codec, tmp_path_factory.mktemp("mimi")) as client:
        yield client, codec


def test_published_mimi_past_its_window(mimi):
    assert_decodes(*mimi, mimi[1].random_codes(140))


@pytest.mark.parametrize("codebooks", [1, 2, 8, 32])
def test_published_mimi_on_its_own_encoders_codes(mimi, codebooks):
    seconds = np.arange(15 * 1920, dtype=np.float32) / 24_000
    phase = 2 * np.pi * (110 + 40 * seconds) * seconds
    vowel = sum(np.sin(n * phase) / n for n in range(1, 20)) * np.sin(7 * seconds) ** 2 / 5
    assert_decodes(*mimi, mimi[1].encode(vowel)[:, :codebooks])


def test_qwen_at_its_published_shapes_past_its_window(tmp_path):
    codec = Qwen(seeded_qwen(tmp_path / "speech_tokenizer"))
    with serving(codec, tmp_path) as client:
        assert_decodes(client, codec, codec.random_codes(80))


@pytest.mark.parametrize("variant", VARIANTS)
def test_other_configs(client, tmp_path, variant):
    codec = small(variant.split(",")[0], tmp_path, VARIANTS[variant])
    listed = upload(client, codec).properties
    assert int(listed["codebooks"]) == codec.codebooks
    codes = codec.random_codes(45, batch=2)
    assert int(listed["frame_samples"]) == codec.decode(codes[..., :1]).shape[2]
    for codebooks in range(int(listed["min_codebooks"]), codec.codebooks + 1):
        assert_decodes(client, codec, codes[:, :codebooks])


@pytest.mark.parametrize(("kind", "key", "value"), UNUSUAL, ids=str)
def test_an_unusual_config_is_right_or_is_refused_by_name(client, tmp_path, kind, key, value):
    codec, refusal = small(kind, tmp_path, {key: value}), None
    try:
        upload(client, codec)
    except lanewise.InvalidArgumentError as error:
        refusal = str(error)
    if refusal is None:
        assert_decodes(client, codec, codec.random_codes(45))
    else:
        assert key in refusal


@pytest.mark.parametrize("kind", ["mimi", "qwen"])
def test_the_references_apply_their_windows(tmp_path, kind):
    """Some versions of transformers ignore the window, which would make the tests above mislead."""
    audio = []
    for window in (8, 9):
        (folder := tmp_path / str(window)).mkdir()
        codec = small(kind, folder, {"sliding_window": window})
        audio.append(codec.decode(codec.random_codes(45)))
    assert decibels(*audio) < 40


def test_a_loaded_model_in_bf16_can_be_uploaded(client, tmp_path):
    codec = small("mimi", tmp_path, {})
    state = {name: value.to(torch.bfloat16) for name, value in codec.model.state_dict().items()}
    codec.model.load_state_dict(state)
    client.upload("codec", state, codec={"config": codec.model.config.to_dict()})
    assert_decodes(client, codec, codec.random_codes(45))
