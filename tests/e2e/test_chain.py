"""Chains, from the manifest to an outside client and the command line."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save_file
from tritonclient.utils import InferenceServerException

import chains
from chains import CASES, QWEN, SHIPPED, VOCOS, C, W, convnext, dense, depthwise, repeat
from command_line import failure_of, lanewise, report_of
from harness import NATIVE_SERVER, gaussian, head_scores, serve, write_manifest
from rpcs import Connection, array, tensor

X = gaussian(100, 2, 38, C)
FIRST = X.swapaxes(1, 2).copy()
MIXER = {
    "inputs": [{"name": "mask", "width": C}],
    "outputs": ["masked", "x"],
    "steps": [{"gate": {"by": "mask"}, "name": "masked"}, depthwise([1, 2]), {"residual": "mask"}],
}
PICKER = [{"rms_norm": {}, "name": "h"}, {"heads": {"weight": "head.*"}}]


def entry(name, chain):
    chain = chain if isinstance(chain, dict) else {"steps": chain}
    return {"name": name, "file": "model.safetensors", "chain": chain}


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chains")
    save_file(W, folder / "model.safetensors")
    np.save(folder / "g.npy", W["g"])
    shipped = [m for path in SHIPPED.glob("*.json") for m in json.loads(path.read_text())["models"]]
    return write_manifest(
        folder,
        *shipped,
        *[entry(name, {"steps": steps, "width": C}) for name, (steps, _) in CASES.items()],
        entry("mixer", MIXER),
        entry("picker", {"steps": PICKER, "outputs": ["h"]}),
        entry("picker_first", {"steps": PICKER, "channels_first": True}),
        entry("from_npy", [{"scale": {"weight": "g.npy"}}]),
    )


@pytest.fixture(scope="module")
def server(manifest):
    with serve(manifest, "--threads=2") as running:
        yield running


def y_of(server, model, x, **parameters):
    return server.infer(model, parameters, x=x).as_numpy("y")


def in_chunks(server, model, cuts, axis, **inputs):
    """Sends the inputs in chunks. Returns a function that joins the chunks of a named output."""
    chunks = zip(*[np.split(each, cuts, axis) for each in inputs.values()], strict=True)
    state, results = np.zeros(0, np.uint8), []
    for i, chunk in enumerate(chunks):
        given = dict(zip(inputs, chunk, strict=True))
        flags = {"stream": True, "final": i == len(cuts)}
        results.append(server.infer(model, flags, state=state, **given))
        state = results[-1].as_numpy("state")
    assert state.size == 0
    return lambda name: np.concatenate([each.as_numpy(name) for each in results], axis)


@pytest.mark.parametrize("name", CASES)
def test_steps_agree_with_numpy(server, name):
    expected = CASES[name][1](X.astype(np.float64))
    np.testing.assert_allclose(y_of(server, name, X), expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "blocks", "pads"),
    [("vocos", VOCOS, (3, 3)), ("upsample0", QWEN[:1], (6, 0)), ("upsample1", QWEN[1:], (6, 0))],
)
def test_the_shipped_manifests_are_convnext_blocks(server, name, blocks, pads):
    expected = convnext(FIRST.astype(np.float64), blocks, pads)
    np.testing.assert_allclose(y_of(server, name, FIRST), expected, atol=2e-4)


@pytest.mark.parametrize("name", ["vocos", "upsample0", "swiglu", *chains.SIGNALS])
@pytest.mark.parametrize("cuts", [[0, 1, 2, 2, 9, 30, 38], list(range(1, 38, 3))])
def test_any_chunking_gives_the_bits_of_one_call(server, name, cuts):
    x, axis = (X, 1) if name in CASES else (FIRST, 2)
    joined = in_chunks(server, name, cuts, axis, x=x)("y")
    np.testing.assert_array_equal(joined, y_of(server, name, x), strict=True)


def test_a_stream_gives_each_step_as_soon_as_it_can(server):
    assert y_of(server, "vocos", FIRST, stream=True).shape == (2, C, 38 - 8 * 3)
    assert y_of(server, "upsample0", FIRST, stream=True).shape == (2, C, 38)


def test_further_inputs_and_outputs(server):
    mask = gaussian(101, *X.shape).astype(np.float16)
    whole = server.infer("mixer", x=X, mask=mask).as_numpy
    expected = chains.convolve(X * mask, W["dw"], (1, 2)) + mask
    np.testing.assert_allclose(whole("y"), expected, atol=1e-5)
    joined = in_chunks(server, "mixer", [1, 5], 1, x=X, mask=mask)
    for name, value in {"y": whole("y"), "masked": X * mask, "x": X}.items():
        np.testing.assert_array_equal(whole(name), value)
        np.testing.assert_array_equal(joined(name), value)


def test_heads_end_a_chain(server):
    found = server.infer("picker", x=X).as_numpy
    scores = head_scores(np.stack([W["head.0"], W["head.1"]]), found("h").reshape(-1, C))
    np.testing.assert_allclose(found("h"), chains.rms_norm(X), atol=1e-6)
    np.testing.assert_array_equal(found("index"), scores.argmax(-1).reshape(2, 38, 2))
    np.testing.assert_allclose(found("score"), scores.max(-1).reshape(2, 38, 2), atol=1e-5)
    first = server.infer("picker_first", x=FIRST).as_numpy
    for name in ["index", "score"]:
        np.testing.assert_array_equal(first(name), found(name).swapaxes(1, 2), strict=True)


def test_types_round_only_at_the_ends(server):
    half = FIRST.astype(np.float16)
    wide = y_of(server, "vocos", half.astype(np.float32))
    np.testing.assert_array_equal(y_of(server, "vocos", half), wide.astype(np.float16), strict=True)
    np.testing.assert_array_equal(y_of(server, "vocos", half, output_dtype="f32"), wide)


def test_rows_get_the_same_bits_alone_and_among_others(server):
    whole = y_of(server, "swiglu", X)
    with Connection(server.address) as connection, ThreadPoolExecutor(8) as callers:
        call = connection.rpc("Lanewise.Chain")
        rows = callers.map(lambda x: call({"model": "swiglu", "x": tensor(x)}, timeout=60), X[0])
        np.testing.assert_array_equal([array(row.y) for row in rows], whole[0])


def test_another_cpu_and_thread_count_can_take_over_a_stream(server, manifest):
    start = server.infer("vocos", {"stream": True}, x=FIRST[..., :30])
    with serve(manifest, "--isa=scalar", "--threads=1", command=NATIVE_SERVER) as other:
        end = other.infer(
            "vocos", {"final": True}, x=FIRST[..., 30:], state=start.as_numpy("state")
        )
    joined = np.concatenate([start.as_numpy("y"), end.as_numpy("y")], 2)
    np.testing.assert_array_equal(joined, y_of(server, "vocos", FIRST))


def test_bad_calls_fail_alone(server):
    state = server.infer("upsample0", {"stream": True}, x=FIRST).as_numpy("state")
    flipped = state ^ (np.arange(len(state)) == 99).astype(np.uint8)
    for model, parameters, inputs, message in [
        ("vocos", {}, {"x": X}, "x: got shape [2, 38, 20], expected [B, 20, L]"),
        ("swiglu", {}, {"x": FIRST}, "expected [..., 20]"),
        ("multiplier", {}, {"x": X[0]}, "expected [B, L, 20]"),
        ("multiplier", {}, {"x": X[:, :1]}, "too short for steps[1]"),
        ("down_and_up", {}, {"x": X[:, :7]}, "steps[2]: got values with 6 and 7 steps"),
        ("mixer", {}, {"x": X}, "mask: missing"),
        ("mixer", {}, {"x": X, "mask": X[:1]}, "mask: got shape [1, 38, 20], expected [2, 38, 20]"),
        ("gram", {"stream": True}, {"x": X}, "a matmul step cannot be streamed"),
        ("sparse", {}, {"x": X * np.inf}, "steps[0]: got a NaN or an infinity"),
        ("picker", {}, {"x": X * np.nan}, "steps[1]: got a NaN or an infinity"),
        ("swiglu", {}, {"x": X, "state": state}, "state: is given, but"),
        ("upsample1", {}, {"x": FIRST, "state": state}, "state: belongs to another model"),
        ("upsample0", {}, {"x": FIRST[:1], "state": state}, "state: is for a batch of 2"),
        ("upsample0", {}, {"x": FIRST, "state": flipped}, "state: is damaged"),
        ("upsample0", {}, {"x": FIRST, "state": state[:-4]}, "state: is damaged"),
        ("upsample0", {}, {"x": FIRST, "state": state[:9]}, "a state that a chain call returned"),
    ]:
        with pytest.raises(InferenceServerException) as error:
            server.infer(model, parameters, **inputs)
        assert error.value.status() == "StatusCode.INVALID_ARGUMENT"
        assert message in error.value.message()
    with pytest.raises(InferenceServerException, match=r"RESOURCE_EXHAUSTED.*bytes of scratch"):
        server.infer("attention", x=np.zeros((1, 9000, C), np.float32))


RELU = {"activation": "relu"}
BAD_CHAINS = [
    ([], "chain: steps: got 0, expected 1 to 4096"),
    ([RELU], "chain: width: missing"),
    ([dense("up"), {"name": "h"}], 'steps[1] "h": has no op'),
    ([dense("up"), dense("up", name="h")], 'steps[1] "h": dense.weight: is for 20 channels, but'),
    ([dense("up"), {"layer_norm": {"bias": "b"}}], "steps[1]: layer_norm.bias: is for 20"),
    ([dense("up"), {"residual": "x"}], "residual: got a value of shape [L, 20], expected [L, 40]"),
    ([depthwise([1, 1]), {"residual": "x"}], "shape [L, 20], expected [L - 1, 20]"),
    ([chains.UP, {"gate": {"by": "x"}}], "gate.by: got a value of shape [L, 20], expected [2L,"),
    ([dense("up"), {"matmul": {"b": "x"}}], "steps[1]: matmul.b: got shape [L, 20], which cannot"),
    ([dense("head.0"), {"gate": {}}], "steps[1]: gate.by: missing, and an input of 9 channels"),
    ([dense("up"), {"residual": "h"}], 'steps[1]: residual: got "h", expected x, an input or'),
    ([dense("up"), {"residual": ""}], "steps[1]: residual: missing"),
    ([dense("up"), {"reduce": "argmax"}], "steps[1]: reduce: gives integers"),
    ([dense("up"), {"elementwise": {"op": "add"}}], "elementwise.b: add got neither b nor scalar"),
    ([dense("up", name="a b")], 'name: got "a b", expected 1 to 64 letters'),
    ([{"scale": {"weight": "up"}}], "got shape [40, 20], expected [800]"),
    ([{"rms_norm": {"weight": "g", "epsilon": -1}}], "steps[0]: rms_norm.epsilon: got -1"),
    ([{"gate": {"activation": "swish"}}], 'steps[0]: gate.activation: got "swish"'),
    ([depthwise([], "image")], "steps[0]: depthwise.weight: got a 2-D kernel"),
    ([chains.conv([1])], "steps[0]: conv.pads: got 1 values, expected the start and the end"),
    ([chains.conv([], groups=3)], "with a first axis that the groups divide"),
    ([dense("up"), chains.conv([])], "steps[1]: conv.weight: is for 20 channels, but"),
    ([{"sparse": {"weight": "pruned"}}], "steps[0]: sparse.x_scale: missing"),
    ([PICKER[1], RELU], "steps[0]: heads: give indices, so they can only be the last step"),
    ([repeat(4, dense("grid.1.*"))], "steps[0].repeat.steps[0] in round 3: dense.weight: "),
    ([repeat(2, repeat(2, dense("grid.1.*")))], 'expected a "*" for each of the 2 repeats'),
    ([repeat(0, RELU)], "steps[0]: repeat.count: got 0, expected 1 to 4096"),
    ([repeat(4096, repeat(4096, repeat(4096, RELU)))], "more than the limit of 4096"),
    ([repeat(1, repeat(1, repeat(1, repeat(1, repeat(1, RELU)))))], "nests deeper than 4"),
    ({"steps": [dense("up")], "outputs": ["h"]}, 'chain: outputs: got "h"'),
    ({"steps": [dense("up", name="y")], "outputs": ["y"]}, 'another output is called "y"'),
    ({"steps": [dense("up")], "inputs": [{"name": "m"}]}, "inputs[0]: width: got 0"),
]


@pytest.mark.parametrize(("chain", "message"), BAD_CHAINS)
def test_a_bad_chain_is_a_load_error(manifest, tmp_path, chain, message):
    file = {"file": str(manifest.parent / "model.safetensors")}
    assert message in failure_of("check", write_manifest(tmp_path, entry("m", chain) | file))


def test_fingerprints_follow_weights_and_options_but_not_tensor_names(tmp_path):
    tensors = {f"{prefix}.{i}": W["g"] + i for prefix in "abc" for i in range(3)}
    save_file(tensors | {"c.1": W["b"]}, tmp_path / "model.safetensors")
    norms = [{"weight": "a.*"}, {"weight": "b.*"}, {"weight": "c.*"}, {"bias": "a.*"}]
    norms += [{"weight": "a.*", "epsilon": 0.1}]
    entries = [entry(f"m{i}", [repeat(3, {"rms_norm": norm})]) for i, norm in enumerate(norms)]
    report = report_of("check", write_manifest(tmp_path, *entries))
    prints = [model["fingerprint"] for model in report["models"]]
    assert (prints[0], len(set(prints))) == (prints[1], 4)


def test_uploads_are_the_same_models(server, manifest, tmp_path):
    with serve(write_manifest(tmp_path), "--admin") as empty:
        result = lanewise("upload", manifest, "--target", empty.address)
        assert result.returncode == 0, result.stderr
        with Connection(empty.address) as ours, Connection(server.address) as theirs:
            assert {name: model.fingerprint for name, model in ours.models().items()} == {
                name: model.fingerprint for name, model in theirs.models().items()
            }
        np.testing.assert_array_equal(y_of(empty, "nested", X), y_of(server, "nested", X))


def test_the_command_line_calls_and_measures_chains(server, manifest, tmp_path):
    np.save(tmp_path / "x.npy", FIRST)
    target = f"--target {server.address}"
    report_of(f"call vocos {target} --input x.npy --output y.npy", cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), y_of(server, "vocos", FIRST))
    for model, carries in [("vocos", True), ("mixer", True), ("gram", False), ("swiglu", False)]:
        words = f"load {model} {target} --streams 2 --duration 0.3 --verify --json load.json"
        result = lanewise(words, cwd=tmp_path)
        assert result.returncode == 0, result.stdout + result.stderr
        report = json.loads((tmp_path / "load.json").read_text())
        assert (report["errors"], report["carries_state"]) == (0, carries)
    rows = report_of("bench --only mixer --seconds 0.01 --threads 1", manifest)["models"]
    assert [row["us"] > 0 for row in rows] == [True] * 4
