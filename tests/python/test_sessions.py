"""`client.session`, which stands in for ONNX Runtime's, and uploads of graphs."""

import asyncio

import numpy as np
import onnx
import pytest

import lanewise
from graphs import Graph, evaluate, sentence, small_voice
from lanewise import NodeArg

VOICE = small_voice()


@pytest.fixture
def session(client, tmp_path):
    onnx.save(VOICE, tmp_path / "voice.onnx")
    assert client.upload("voice", tmp_path / "voice.onnx", graph={}).op == "graph"
    yield client.session("voice")
    client.unload("voice")


def test_it_describes_and_runs_a_graph_as_onnx_runtime_does(session):
    assert session.get_inputs()[0] == NodeArg("input", "tensor(int64)", ["batch_size", "phonemes"])
    assert session.get_inputs()[2] == NodeArg("scales", "tensor(float)", [2])
    assert [each.name for each in session.get_outputs()] == ["output"]
    [found] = session.run(None, sentence(7))
    np.testing.assert_allclose(found, evaluate(VOICE, sentence(7))["output"], atol=2e-5)
    as_lists = {name: array.tolist() for name, array in sentence(7).items()} | {"scales": [0, 2]}
    np.testing.assert_array_equal(session.run(["output", "output"], as_lists), [found, found])


def test_a_seed_comes_back_and_repeats_the_audio(client, server, session):
    noisy = sentence(7, noise=1)
    first = client.run("voice", noisy)
    assert client.run("voice", noisy).seed != first.seed

    async def run_asynchronously():
        async with lanewise.AsyncClient(server.address) as other:
            return await (await other.session("voice", seed=first.seed)).run(None, noisy)

    for [again] in [session.run(None, noisy, seed=first.seed), asyncio.run(run_asynchronously())]:
        np.testing.assert_array_equal(again, first.outputs["output"])


def test_f64_inputs_keep_their_precision(client):
    g = Graph()
    model = g.model(y=g.Neg(g.input("x", np.float64, None)))
    client.upload("wide", model.SerializeToString(), graph={})
    assert client.session("wide").run(None, {"x": [0.1]})[0].tolist() == [-0.1]
    assert client.run("lanewise.reduce", {"a": [1.0]}, {"op": "sum"}).seed is None
    client.unload("wide")


def test_it_has_the_files_metadata_as_far_as_that_fits(client):
    model = small_voice()
    onnx.helper.set_model_props(model, {"vocab": '{"ə": 1}', "huge": "x" * 40_000, "a.b": ""})
    client.upload("noted", model.SerializeToString(), graph={})
    notes = client.session("noted").get_modelmeta().custom_metadata_map
    assert notes == {"vocab": '{"ə": 1}', "a.b": ""}
    client.unload("noted")


def test_mistakes_are_named(client, session):
    with pytest.raises(lanewise.NotFoundError, match="got 'vioce', expected one of"):
        client.session("vioce")
    with pytest.raises(lanewise.InvalidArgumentError, match=r"output_names: got \['audio'\]"):
        session.run(["audio"], sentence(3))
    with pytest.raises(lanewise.InvalidArgumentError, match="sid: got f32, expected int64"):
        session.run(None, sentence(3) | {"sid": [0.5]})
    with pytest.raises(lanewise.InvalidArgumentError, match="expected an ONNX file's path"):
        client.upload("m", {}, graph={})
    with pytest.raises(lanewise.InvalidArgumentError, match="which only a graph takes"):
        client.upload("m", b"", dense={})
