"""Listing, uploading, unloading and reloading."""

import asyncio
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lanewise
from harness import gaussian, head_scores, serve
from lanewise import _schema, _state_dict
from models import MODELS, WEIGHTS, X, paused

on_clients = pytest.mark.parametrize("way", ["blocking", "async"], indirect=True)


@on_clients
def test_list_upload_unload_reload(caller):
    listing = caller.list_models()
    assert listing.threads > 0
    codes = listing.models["codes"]
    assert (codes.op, codes.properties["vocab"], codes.uploaded) == ("heads", "131", False)
    assert codes.inputs["x"] == lanewise.TensorInfo(np.dtype(np.float32), (-1, 16), False)

    weight, x = gaussian(20, 1024, 2048).T, gaussian(21, 1, 1024)  # 8 MiB.
    info = caller.upload("big", {"w": weight}, dense={"weight": "w", "activation": "relu"})
    result = caller.dense("big", x)
    assert_allclose(result.y, np.maximum(x @ weight.T, 0), atol=1e-3)
    assert (info.uploaded, info.fingerprint) == (True, result.fingerprint)
    caller.unload("big")
    caller.unload("up")
    assert not {"big", "up"} & set(caller.list_models().models)
    assert set(MODELS) <= set(caller.reload())


@on_clients
def test_a_refused_upload_gives_the_servers_reason(way, manifest):
    with serve(manifest) as server, pytest.raises(lanewise.PermissionDeniedError, match="--admin"):
        way.connect(server.address).upload("m", {"w": np.ones((999, 999))}, dense={"weight": "w"})


def test_cancelling_an_upload_ends_its_thread(server):
    client = lanewise.AsyncClient(server.address, timeout=np.inf)
    upload = client.upload("m", WEIGHTS, **MODELS["up"])
    # asyncio.run waits for the upload's thread, so it returns only if that thread ends.
    with paused(server), pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(upload, 0.05))


def test_only_named_tensors_are_sent_and_bf16_is_kept(client):
    heads = gaussian(22, 12, 40, 16).astype(ml_dtypes.bfloat16)
    tensors = {f"head.{n}.w": head for n, head in enumerate(heads)}
    unsendable = {"head.x.w": object(), "head.1.w.extra": object(), "head_1.w": object()}
    kept = client.upload("m", tensors | unsendable, heads={"weight": "head.*.w", "screen": False})
    assert_array_equal(client.head_argmax("m", X).index, head_scores(heads, X).argmax(-1))
    wide = client.upload("m", {"w": heads.astype(float)}, heads={"weight": "w", "screen": False})
    assert kept.weight_bytes < 0.6 * wide.weight_bytes


def test_an_upload_equals_the_manifest_entry(client):
    listed = client.list_models().models
    for name, op in MODELS.items():
        assert client.upload("m", WEIGHTS, **op).fingerprint == listed[name].fingerprint


def test_an_upload_folds_weight_norm(client):
    tensors = {"fc.weight_g": np.full((16, 1), 2.0), "fc.weight_v": 5 * np.eye(16)}
    client.upload("m", tensors, dense={"weight": "fc.weight"})
    assert_array_equal(client.dense("m", X).y, 2 * X)
    with pytest.raises(lanewise.NotFoundError, match=r"nearest names are \['fc.weight'\]"):
        client.upload("m", tensors, dense={"weight": "fc.weight_v"})


def test_an_upload_drops_wrappers_unless_names_would_clash(client):
    tensors = {"net._orig_mod.fc.module.weight": 2 * np.eye(16)}
    for name in "net.fc.weight", *tensors:
        client.upload("m", tensors, dense={"weight": name})
        assert_array_equal(client.dense("m", X).y, 2 * X)
    tensors["net.fc.weight"] = 3 * np.eye(16)
    for name, weight in tensors.items():
        client.upload("m", tensors, dense={"weight": name})
        assert_array_equal(client.dense("m", X).y, X * np.float32(weight[0, 0]))


def test_the_package_and_the_server_know_the_same_names():
    source = (Path(__file__).parents[2] / "server/weights/torch_names.cc").read_text()
    wrappers = re.search(r"kWrappers\[\] = \{(.*?)\}", source, re.DOTALL)[1]
    assert tuple(re.findall(r"\w+", wrappers)) == _state_dict.WRAPPERS
    forms = [(form.kind, " ".join(form.endings)) for form in _state_dict._FORMS]
    assert re.findall(r'\{"([a-z ]+)", "([^"]+)"', source.partition("kPartsForms")[2]) == forms


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ({}, "expected one of heads, dense"),
        ({"dense": "fc"}, "expected one of heads, dense"),
        ({"dense": {"wieght": "fc"}}, 'no field named "wieght"'),
        ({"dense": {"weight": X}}, "weight"),
        ({"dense": {"weight": "fc", "bias": "eyes"}}, r"bias: no tensor matches 'eyes'.*\['eye'"),
        ({"dense": {"weight": "fc", "activation": "swish"}}, "swish"),
        ({"chain": {"steps": [{"rms_norm": {"weight": "gama"}}]}}, "no tensor matches 'gama'"),
        ({"predictor": {"config": {}}}, "predictor: no tensor's name starts with"),
    ],
)
def test_a_bad_entry_is_named(client, op, message):
    with pytest.raises(lanewise.LanewiseError, match=message):
        client.upload("m", WEIGHTS, **op)


def test_a_signal_stays_with_its_weights(client):
    client.upload("m", WEIGHTS, **MODELS["dw"])
    convolution, x = lanewise.Convolution(client, "m"), gaussian(23, 1, 4, 9)
    first = convolution.push(x)
    client.upload("m", {"taps": -WEIGHTS["taps"]}, **MODELS["dw"])
    with pytest.raises(lanewise.FailedPreconditionError):
        convolution.push(x)
    convolution.reset()
    assert_array_equal(convolution.push(x), -first)


@pytest.mark.parametrize("target", ["{0},{0}", "dns:///{0}"])
def test_admin_calls_need_one_address(server, target):
    client = lanewise.Client(target.format(server.address))
    for call in client.reload, lambda: client.unload("up"), lambda: client.upload("m", WEIGHTS):
        with pytest.raises(lanewise.FailedPreconditionError, match="only one of the replicas"):
            call()


def test_the_schema_marks_every_option_that_names_a_tensor_or_a_file():
    marks = {}
    for message in _schema.POOL.FindFileByName(
        "lanewise/v1/manifest.proto"
    ).message_types_by_name.values():
        for field in message.fields:
            if field.type == field.TYPE_STRING:
                marks.setdefault(field.name, set()).add(_schema.referent(field))
    tensors = ["bias", "embedding", "indices", "indptr", "scale", "weight_scales"]
    assert {key: kinds for key, kinds in marks.items() if kinds != {"REFERENT_UNSPECIFIED"}} == {
        "weight": {"MAIN_TENSOR", "TENSOR"},
        **{key: {"TENSOR"} for key in tensors},
        **{key: {"JSON_FILE"} for key in ["config", "generation_config"]},
    }
