"""`graph` models from end to end: files, seeds, bad calls, reloads and the command line."""

import json
import os
import signal

import grpc
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from tritonclient.utils import InferenceServerException

from command_line import failure_of, lanewise, report_of
from graphs import FLOAT, Graph, evaluate, sentence, small_voice
from harness import METRICS, NATIVE_SERVER, SERVER, run, serve, wait_for, write_manifest
from routes import RUN, Call, Pending, ask
from rpcs import Connection

VOICE = small_voice()


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("voice") / "en_XX-small.onnx"
    onnx.save(VOICE, path)
    return path


@pytest.fixture(scope="module")
def server(file):
    with serve(None, file, METRICS, "--threads=2") as running:
        yield running


def speak(server, inputs, **parameters):
    return server.infer("en_XX-small", parameters, **inputs)


def audio(server, inputs, **parameters):
    return speak(server, inputs, **parameters).as_numpy("output")


@pytest.mark.parametrize("lengths", [[1], [9], [12, 5, 9], [700]])
def test_it_answers_as_its_file_does(server, lengths):
    expected = evaluate(VOICE, sentence(*lengths))["output"]
    np.testing.assert_allclose(audio(server, sentence(*lengths)), expected, atol=2e-5, strict=True)


def test_it_lists_the_files_inputs_and_is_counted(server):
    metadata = server.client.get_model_metadata("en_XX-small", as_json=True)
    assert [each["name"] for each in metadata["inputs"]] == [*sentence(1)]
    assert metadata["inputs"][0] == {"name": "input", "datatype": "INT64", "shape": ["-1", "-1"]}
    before = server.metric("calls_total", model="en_XX-small")
    audio(server, sentence(3))
    wait_for(lambda: server.metric("calls_total", model="en_XX-small") == before + 1)
    assert server.metric("model_memory_bytes") > sum(
        len(c.raw_data) for c in VOICE.graph.initializer
    )


def test_a_files_metadata_cannot_forge_a_log_line(tmp_path):
    voice = small_voice()
    helper.set_model_props(voice, {"note": "x\nforged"})
    onnx.save(voice, path := tmp_path / "voice.onnx")
    with serve(None, path) as running:
        assert "random=true" in running.log
        assert "forged" not in running.log


def test_each_call_gets_a_fresh_seed_that_repeats_it(server, file):
    noisy = sentence(400, noise=0.5)
    first, second = speak(server, noisy), speak(server, noisy)
    assert not np.array_equal(first.as_numpy("output"), second.as_numpy("output"))
    seed = first.get_response().parameters["seed"].int64_param
    with serve(None, file, "--isa=scalar", "--threads=1", command=NATIVE_SERVER) as other:
        np.testing.assert_array_equal(audio(other, noisy, seed=seed), first.as_numpy("output"))


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"input": np.full((1, 9), 30)}, "INVALID", "input: Gather"),
        ({"sid": np.array([3])}, "INVALID", "got the index 3 at [0], for an axis of 3"),
        ({"input": np.zeros((1, 9), np.int32)}, "INVALID", "input: got int32, expected int64"),
        ({"input": np.zeros(9, np.int64)}, "INVALID", "expected [batch_size, phonemes]"),
        ({"input_lengths": np.array([10])}, "INVALID", "input_lengths: got 10, expected a length"),
        ({"input_lengths": np.array([-1])}, "INVALID", "input_lengths: got -1"),
        ({"input_lengths": np.array([9, 9])}, "INVALID", "and batch_size is 1 in input"),
        ({"scales": np.float32([np.nan, 1])}, "INVALID", "scales: got nan at [0]"),
        ({"scales": np.float32([0, np.inf])}, "INVALID", "cannot count from 0 to inf"),
        ({"scales": np.float32([0, 0])}, "INVALID", "too short to give any output"),
        ({"scales": np.float32([0, 1e6])}, "RESOURCE_EXHAUSTED", "the limit is"),
        ({"scales": np.float32([0, 1e12])}, "RESOURCE_EXHAUSTED", "the limit is"),
    ],
)
def test_a_bad_call_fails_alone(server, change, status, message):
    with pytest.raises(InferenceServerException) as error:
        audio(server, sentence(9) | change)
    assert (status in error.value.status(), message in error.value.message()) == (True, True), error
    assert audio(server, sentence(9)).shape == (1, 1, 72)


def endless(folder):
    """A model whose calls take minutes if x is long."""
    g = Graph()
    x, weight = g.input("x", FLOAT, 1, 1, "length"), np.full((64, 64, 1), 1 / 64, np.float32)
    x = g.ConvTranspose(x, np.ones((1, 64, 64), np.float32), strides=[64])
    for _ in range(100):
        x = g.Conv(x, weight)
    onnx.save(g.model(y=g.Conv(x, weight[:1], strides=[64])), folder / "endless.onnx")
    return folder / "endless.onnx"


def test_a_long_call_lets_short_ones_by_in_little_memory_and_can_be_cancelled(tmp_path):
    def call(length):
        return Call("graph", "endless", {"x": np.ones((1, 1, length), np.float32)}, {})

    with (
        serve(None, endless(tmp_path), METRICS, "--threads=1", "--isa=scalar") as server,
        Connection(server.address) as connection,
    ):
        long = Pending(connection.channel, RUN, call(15_000))
        wait_for(lambda: server.metric("call_memory_bytes") > 1e6)
        assert ask(connection.channel, call(1)).arrays()["y"].tolist() == [[[1]]]
        assert not long.future.done()
        # Any one of the long call's intermediate signals would take 246 MB if it were whole.
        assert server.metric("call_memory_bytes") < 40e6
        long.future.cancel()
        wait_for(lambda: server.metric("call_memory_bytes") == 0)


def save_with_external_data(folder):
    model = onnx.ModelProto.FromString(VOICE.SerializeToString())
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data")
    return folder / "m.onnx"


def fingerprint_of(path):
    return report_of("check", path)["models"][0]["fingerprint"]


def test_the_fingerprint_follows_the_weights_and_not_their_place(file, tmp_path):
    assert fingerprint_of(save_with_external_data(tmp_path)) == fingerprint_of(file)
    onnx.save(small_voice(seed=1), tmp_path / "other.onnx")
    assert fingerprint_of(tmp_path / "other.onnx") != fingerprint_of(file)


def test_external_data_may_be_a_link_as_in_a_hugging_face_cache(file, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir(), snapshot.mkdir()
    save_with_external_data(blobs)
    for number, name in enumerate(["m.onnx", "m.data"]):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / str(number)))
    assert fingerprint_of(snapshot / "m.onnx") == fingerprint_of(file)


@pytest.mark.parametrize("location", ["../m.data", "ABSOLUTE", "link", "a/../../m.data"])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    model = onnx.load(save_with_external_data(tmp_path), load_external_data=False)
    (inner := tmp_path / "inner").mkdir()
    (inner / "link").symlink_to(tmp_path / "m.data")
    for tensor in model.graph.initializer:
        for entry in tensor.external_data[:1]:
            entry.value = location.replace("ABSOLUTE", str(tmp_path / "m.data"))
    (inner / "m.onnx").write_bytes(model.SerializeToString())
    assert "which is outside the model's folder" in failure_of("check", inner / "m.onnx")


def test_missing_or_short_external_data_is_named(tmp_path):
    path = save_with_external_data(tmp_path)
    os.truncate(tmp_path / "m.data", 5000)
    assert '"m.data": ' in (message := failure_of("check", path))
    assert "cut off" in message
    (tmp_path / "m.data").unlink()
    assert "No such file" in failure_of("check", path)


def wired(*nodes, opset=17):
    info = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1])
    graph = helper.make_graph(nodes, "g", [info], [helper.make_empty_tensor_value_info("y")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def nested(depth):
    model = wired(helper.make_node("If", ["x"], ["y"]))
    node = model.graph.node[0]
    for _ in range(depth):
        node = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g.node.add()
    return model


def relu(source, result):
    return helper.make_node("Relu", [source], [result], name=result)


WHOLE = VOICE.SerializeToString()
BAD_FILES = {
    "cut off": (WHOLE[: len(WHOLE) // 2], "cut off"),
    "cut after the graph": (WHOLE[:-2], "cut off"),
    "empty": (b"", "the file is empty"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
    "json": (b'{"audio": {"sample_rate": 22050}}', "is not an ONNX model"),
    "cycle": (wired(relu("b", "a"), relu("a", "b"), relu("b", "y")), "has a cycle: Relu"),
    "dangling": (wired(relu("nowhere", "y")), 'reads "nowhere", which nothing makes'),
    "twice": (wired(relu("x", "y"), relu("x", "y")), 'defines the value "y" twice'),
    "arity": (wired(helper.make_node("Add", ["x"], ["y"])), "lacks its input 1"),
    "old": (wired(relu("x", "y"), opset=9), "has opset 9, expected 11 to"),
    "deep": (nested(20), "nests messages more than 32 deep"),
    "many": (wired(*[helper.make_node("Relu", [], [])] * 100_001), "the limit is 100000"),
    "name": (WHOLE.replace(b"phonemes", b"phon\xe8mes"), "bytes of UTF-8"),
    "inner": (wired(helper.make_node("CentredNorm", ["x"], ["y"])), "lacks: CentredNorm"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_a_load_error_that_names_the_cause(tmp_path, name):
    contents, message = BAD_FILES[name]
    path = tmp_path / "bad.onnx"
    path.write_bytes(contents if isinstance(contents, bytes) else contents.SerializeToString())
    assert message in failure_of("check", path)


def test_all_that_is_lacking_is_named_in_one_message(tmp_path):
    g = Graph()
    x = g.Det(g.Det(g.input("x", FLOAT, 1, 1, 4, 4)))
    x = g.Pad(g.Conv(x, np.ones((1, 1, 2, 2), np.float32)), [0] * 8, mode="mirror")
    x = g.Fused(g.Relu(x, leak=0.5), domain="com.example")
    wide, text = g.Exp(g.input("wide", np.float64, 2)), g.input("text", object, 1)
    onnx.save(g.model(x_out=x, wide_out=wide, text_out=text), tmp_path / "m.onnx")
    result = run(*SERVER, tmp_path / "m.onnx", "--listen=127.0.0.1:0")
    assert result.returncode == 1
    for lack in [
        "com.example.Fused",
        "Det (2 times)",
        "Conv with other than one spatial axis",
        "Exp with f64 as input 0",
        "Pad with mode ",
        "Relu with the attribute leak",
        "the type string",
    ]:
        assert lack in result.stderr


def test_nodes_in_any_order_and_every_form_of_constant(tmp_path):
    forms = {"value_float": 2.0, "value_floats": [1.0, 3.0], "value_ints": [2, 1], "value_int": 0}
    forms["value"] = helper.make_tensor("", TensorProto.FLOAT16, [2], [0.5, 0.25])
    nodes = [
        helper.make_node("Gather", ["column", "value_int"], ["y"], axis=1),
        helper.make_node("Reshape", ["sum", "value_ints"], ["column"]),
        helper.make_node("Add", ["product", "wide"], ["sum"]),
        helper.make_node("Cast", ["value"], ["wide"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["scaled", "value_floats"], ["product"]),
        helper.make_node("Mul", ["x", "value_float"], ["scaled"]),
        *(helper.make_node("Constant", [], [name], **{name: forms[name]}) for name in forms),
    ]
    onnx.save(wired(*nodes), tmp_path / "m.onnx")
    with serve(None, tmp_path / "m.onnx") as server:
        assert server.infer("m", x=np.float32([5])).as_numpy("y").tolist() == [10.5, 30.25]


def test_a_reload_takes_a_new_file_and_keeps_the_old_model_if_that_is_bad(file, tmp_path):
    path = tmp_path / file.name
    path.write_bytes(WHOLE)
    with serve(None, path) as server:
        before = audio(server, sentence(5))
        path.write_bytes(WHOLE[:999])
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "reload failed" in server.read_log())
        np.testing.assert_array_equal(audio(server, sentence(5)), before)
        onnx.save(small_voice(seed=1), path)
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "reloaded" in server.read_log())
        assert not np.array_equal(audio(server, sentence(5)), before)


def test_uploads_carry_external_data_and_keep_to_the_budget(server, file, tmp_path):
    path = save_with_external_data(tmp_path)
    flags = ["--admin", "--model-memory=1MiB"]
    with serve(write_manifest(tmp_path), *flags) as empty, Connection(empty.address) as connection:
        assert lanewise("upload", path, "--target", empty.address).returncode == 0
        assert connection.models()["m"].fingerprint == fingerprint_of(file)
        found = empty.infer("m", **sentence(5)).as_numpy("output")
        np.testing.assert_array_equal(found, audio(server, sentence(5)))
        for data, message in [
            (path.read_bytes(), "an upload must hold all its tensors"),
            (small_voice(width=96).SerializeToString(), "--model-memory"),
        ]:
            with pytest.raises(grpc.RpcError, match=message):
                connection.upload_file({"name": "n", "graph": {}}, data)


def test_the_command_line_inspects_lists_and_calls_it(server, file, tmp_path):
    report = report_of("inspect", file)
    assert report["inputs"][1] == {
        "name": "input_lengths",
        "dtype": "int64",
        "shape": ["batch_size"],
    }
    assert (report["opset"], report["operators"]["ConvTranspose"]) == (17, 1)
    assert "The input scales: f32 [2]" in lanewise("inspect", file).stdout

    report_of("init --output models.json", file, cwd=tmp_path)
    [entry] = json.loads((tmp_path / "models.json").read_text())["models"]
    assert (entry["name"], entry["graph"]) == ("en_XX-small", {})
    assert fingerprint_of(tmp_path / "models.json") == fingerprint_of(file)

    inputs = sentence(6, noise=1)
    for name, array in inputs.items():
        np.save(tmp_path / f"{name}.npy", array)
    words = f"--target {server.address} " + " ".join(f"--input {n}={n}.npy" for n in inputs)
    seed = report_of(f"call en_XX-small {words} --output y.npy", cwd=tmp_path)["seed"]
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), audio(server, inputs, seed=seed))


def test_files_that_cannot_be_served_say_why(file, tmp_path):
    for files, message in [
        ([file, file], 'another model is called "en_XX-small"'),
        ([write_manifest(tmp_path)], "give a manifest with --models"),
        ([tmp_path / "absent.onnx"], "No such file"),
    ]:
        result = run(*SERVER, *files, "--listen=127.0.0.1:0")
        assert (result.returncode, message in result.stderr) == (1, True), result.stderr
