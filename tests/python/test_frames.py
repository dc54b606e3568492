"""Uploading and calling a predictor. `./dev test pytorch` checks its numbers."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lanewise
from harness import gaussian
from lanewise import _upload
from models import X

CODEBOOKS, VOCAB, WIDTH = 4, 37, 32
CONFIG = {
    "model_type": "csm",
    "depth_decoder_config": {
        "num_codebooks": CODEBOOKS,
        "vocab_size": VOCAB,
        "backbone_hidden_size": X.shape[1],
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
    },
}
SAMPLING = {"depth_decoder_do_sample": True, "depth_decoder_temperature": 30.0}
SHAPES = {
    "codebooks_head": (CODEBOOKS - 1, WIDTH, VOCAB),
    "model.inputs_embeds_projector": (WIDTH, X.shape[1]),
    "model.norm": (WIDTH,),
    "model.layers.0.input_layernorm": (WIDTH,),
    "model.layers.0.post_attention_layernorm": (WIDTH,),
    **{f"model.layers.0.self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qkvo"},
    **{f"model.layers.0.mlp.{name}_proj": (WIDTH, WIDTH) for name in ["gate", "up", "down"]},
}
TABLE = gaussian(40, CODEBOOKS * VOCAB, X.shape[1])
UNDER_ONE_NAME = {
    "backbone_model.embed_tokens.embed_audio_tokens.weight": TABLE,
    "backbone_model.norm.weight": object(),  # Sending this would fail, so it must be left out.
    **{
        f"depth_decoder.{name}.weight": gaussian(seed, *shape)
        for seed, (name, shape) in enumerate(SHAPES.items())
    },
}
TENSORS = UNDER_ONE_NAME | {"depth_decoder.model.embed_tokens.weight": TABLE}
FIRST = [3, VOCAB - 1]


@pytest.fixture(autouse=True)
def uploaded(client):
    options = {"config": CONFIG, "generation_config": SAMPLING}
    return client.upload("frame", TENSORS, predictor=options)


def summed(codes):
    return TABLE[np.column_stack([FIRST, codes]) + VOCAB * np.arange(CODEBOOKS)].sum(1)


def test_greedy_banned_and_forced(caller):
    frame = caller.predict_frame("frame", X, FIRST, temperature=0, logits=True)
    assert_array_equal(frame.codes, frame.logits.argmax(-1).astype(np.int32), strict=True)
    assert_allclose(frame.embedding, summed(frame.codes), atol=1e-5)
    for greedy in {"top_k": 1}, {"top_p": 1e-6}:
        same = caller.predict_frame("frame", X, FIRST, **greedy)
        assert_array_equal(same.codes, frame.codes)
        assert same.logits is None

    banned = frame.codes.ravel()
    others = caller.predict_frame("frame", X, FIRST, temperature=0, banned=banned).codes
    assert not np.isin(others, banned).any()
    forced = caller.predict_frame("frame", X, FIRST, temperature=0, forced=others)
    assert_array_equal(forced.codes[:, 0], frame.codes[:, 0])
    assert_allclose(forced.embedding, summed(others), atol=1e-5)


def test_draws_follow_the_seed_and_the_counter(caller):
    def draw(rows, seed, counter):
        return caller.predict_frame("frame", X[rows], FIRST[rows], seed=seed, counter=counter).codes

    both = draw(slice(2), 1, [8, 9])
    assert_array_equal(draw(slice(1, 2), 1, [9]), both[1:])
    assert (draw(slice(2), 2, [8, 9]) != both).any()
    assert (draw(slice(2), 1, [10, 11]) != both).any()
    assert_array_equal(draw(slice(2), 2**64 - 1, [8, 9]), draw(slice(2), -1, [8, 9]))


def test_a_bad_call_is_named(caller):
    with pytest.raises(lanewise.InvalidArgumentError, match="first_code"):
        caller.predict_frame("frame", X, [0, VOCAB])
    with pytest.raises(lanewise.InvalidArgumentError, match="seed"):
        caller.predict_frame("frame", X, FIRST, seed=2**64)


def test_a_config_may_be_text_and_the_table_may_have_either_name(client):
    options = {"config": json.dumps(CONFIG), "generation_config": json.dumps(SAMPLING)}
    client.upload("m", UNDER_ONE_NAME, predictor=options)
    ours, theirs = (client.predict_frame(name, X, FIRST, seed=1) for name in ("frame", "m"))
    assert_array_equal(ours.codes, theirs.codes)


def test_an_upload_asks_how_its_model_samples(client, tmp_path):
    with pytest.raises(lanewise.InvalidArgumentError, match="generation_config: missing"):
        client.upload("m", TENSORS, predictor={"config": CONFIG})
    path = tmp_path / "generation_config.json"
    options = {"config": CONFIG, "generation_config": path}
    with pytest.raises(lanewise.InvalidArgumentError, match="generation_config: cannot read"):
        client.upload("m", TENSORS, predictor=options)
    path.write_text(json.dumps(SAMPLING | {"depth_decoder_do_sample": False}), "utf-8-sig")
    for given in path, str(path), {}:
        client.upload("m", TENSORS, predictor=options | {"generation_config": given})
        frame = client.predict_frame("m", X, FIRST, logits=True)
        assert_array_equal(frame.codes, frame.logits.argmax(-1))


def test_a_whole_top_k_may_be_a_float(client):
    expected = client.predict_frame("frame", X, FIRST, top_k=3, seed=1).codes
    assert_array_equal(client.predict_frame("frame", X, FIRST, top_k=3.0, seed=1).codes, expected)
    named = client.run("frame", {"x": X, "first_code": FIRST}, {"top_k": 3.0, "seed": 1})
    assert_array_equal(named.outputs["codes"], expected)
    with pytest.raises(lanewise.InvalidArgumentError, match="top_k"):
        client.predict_frame("frame", X, FIRST, top_k=3.5)


def test_the_server_asks_other_clients_too(client, monkeypatch):
    monkeypatch.setattr(_upload, "_require_generation_config", lambda _: None)
    with pytest.raises(lanewise.InvalidArgumentError, match="missing; an upload needs the text"):
        client.upload("m", TENSORS, predictor={"config": CONFIG})


def test_without_a_seed_each_take_is_new_and_can_be_repeated(caller):
    def take(**more):
        return caller.predict_frame("frame", X[[0] * 6], FIRST[:1] * 6, temperature=50.0, **more)

    first = take()
    assert len({tuple(row) for row in first.codes}) > 1
    assert take().codes.tolist() != first.codes.tolist()
    assert take(seed=first.seed).codes.tolist() == first.codes.tolist()
    assert caller.predict_frame("frame", X, FIRST, temperature=0.0).seed is None
