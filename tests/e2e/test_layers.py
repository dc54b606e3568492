"""Dense and depthwise models, from the manifest to an outside client."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from tritonclient.utils import InferenceServerException

from harness import (
    BIN,
    EMULATOR,
    NATIVE_SERVER,
    gaussian,
    run,
    serve,
    startup_error,
    write_manifest,
)

FC, BIAS, GAMMA = gaussian(20, 50, 37), gaussian(21, 50), gaussian(22, 50)
DW, DW2 = gaussian(23, 50, 1, 4), gaussian(24, 2, 3, 50)
ACTIVATIONS = ["relu", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid", "elu"]
PRECISIONS = ["f32", "f16", "bf16", "int8"]
MODELS = {
    "fc": {"dense": {"weight": "fc", "bias": "bias", "scale": "gamma", "activation": "relu"}},
    "fc_kn": {"dense": {"weight": "fc_kn", "layout": "KN"}},
    "causal": {"depthwise": {"weight": "dw", "bias": "bias", "dilation": [2], "pads": [6, 0]}},
    "up": {
        "depthwise": {
            "weight": "dw",
            "transposed": True,
            "stride": [2],
            "pads": [1, 1],
            "output_padding": 1,
        }
    },
    "image": {
        "depthwise": {
            "weight": "dw2",
            "layout": "KC",
            "channels_last": True,
            "stride": [1, 2],
            "pads": [1, 0, 0, 2],
            "multiplier": 2,
        }
    },
}
MODELS |= {name: {"dense": {"weight": "fc", "precision": name}} for name in PRECISIONS}
MODELS |= {name: {"depthwise": {"weight": "dw", "activation": name}} for name in ACTIVATIONS}


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layers")
    tensors = {"fc": FC, "fc_kn": FC.T.copy(), "bias": BIAS, "gamma": GAMMA, "dw": DW, "dw2": DW2}
    save_file(tensors, folder / "w.safetensors")
    return write_manifest(
        folder, *[{"name": name, "file": "w.safetensors", **op} for name, op in MODELS.items()]
    )


@pytest.fixture(scope="module")
def server(manifest):
    with serve(manifest) as running:
        yield running


def assert_close(result, expected, tolerance=1e-4):
    assert result.as_numpy("y").shape == expected.shape
    np.testing.assert_allclose(result.as_numpy("y"), expected, atol=tolerance)


def test_dense(server):
    x, residual = gaussian(25, 2, 9, 37), gaussian(26, 2, 9, 50)
    assert_close(
        server.infer("fc", x=x, residual=residual),
        np.maximum(x @ FC.T + BIAS, 0) * GAMMA + residual,
    )
    assert_close(server.infer("fc_kn", x=x[:0]), x[:0] @ FC.T)
    half = x.astype(np.float16)
    assert server.infer("fc_kn", x=half).as_numpy("y").dtype == np.float16
    assert_close(server.infer("fc_kn", {"output_dtype": "f32"}, x=half), half @ FC.T)
    assert_close(server.infer("bf16", x=x), x @ FC.astype(ml_dtypes.bfloat16).astype(np.float32).T)
    assert_close(server.infer("int8", x=x), x @ FC.T, 0.3)


def test_depthwise(server):
    x = gaussian(27, 2, 50, 11)
    padded = np.pad(x, [(0, 0), (0, 0), (6, 0)])
    expected = BIAS[:, None] + sum(DW[:, :, k] * padded[..., 2 * k : 2 * k + 11] for k in range(4))
    assert_close(server.infer("causal", x=x), expected)

    full = np.zeros((2, 50, 24))
    for k in range(4):
        full[..., k : k + 21 : 2] += DW[:, :, k] * x
    assert_close(server.infer("up", x=x), full[..., 1:])

    image = gaussian(28, 1, 4, 7, 25)
    padded = np.pad(image.repeat(2, -1), [(0, 0), (1, 0), (0, 2), (0, 0)])
    expected = sum(DW2[i, j] * padded[:, i : i + 4, j : j + 7 : 2] for i, j in np.ndindex(2, 3))
    assert_close(server.infer("image", x=image), expected)


def test_the_server_under_test_and_a_native_one_share_bits_and_streams(server, manifest):
    def raw(replica, model, x):
        return list(replica.infer(model, x=x).get_response().raw_output_contents)

    signal = 3 * gaussian(29, 2, 50, 21)
    with serve(manifest, "--threads", "1", command=NATIVE_SERVER) as native:
        for dtype in [np.float32, np.float16, ml_dtypes.bfloat16]:
            for model in PRECISIONS:
                x = gaussian(30, 11, 37).astype(dtype)
                assert raw(server, model, x) == raw(native, model, x)
            for model in ACTIVATIONS:
                assert raw(server, model, signal.astype(dtype)) == raw(
                    native, model, signal.astype(dtype)
                )
        for model in ["causal", "up"]:
            state, pieces = np.empty(0, np.uint8), []
            for i, chunk in enumerate(np.split(signal, [1, 3, 3, 12], -1)):
                flags = {"stream": True, "final": i == 4}
                result = [server, native][i % 2].infer(model, flags, x=chunk.copy(), state=state)
                state = result.as_numpy("state")
                pieces.append(result.as_numpy("y"))
            assert np.concatenate(pieces, -1).tobytes() == raw(native, model, signal)[0]


def test_a_state_belongs_to_one_model(server):
    x = gaussian(31, 1, 50, 2)
    state = server.infer("causal", {"stream": True}, x=x).as_numpy("state")
    with pytest.raises(InferenceServerException, match="state: belongs to another model"):
        server.infer("up", x=x, state=state)


def test_the_cli_carries_a_state_in_a_file(server, tmp_path):
    x = gaussian(32, 1, 50, 2)
    np.save(tmp_path / "x.npy", x)
    call = (
        f"call causal --target {server.address} --input x.npy --output y.npy --output state=s.npy"
    )
    for extra in ["--param stream=true", "--input state=s.npy"]:
        assert (
            run(*EMULATOR, BIN / "lanewise", *f"{call} {extra}".split(), cwd=tmp_path).returncode
            == 0
        )
    whole = server.infer("causal", x=np.concatenate([x, x], -1)).as_numpy("y")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), whole[..., 2:])


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ({"dense": {"weight": "dw"}}, '"dw": weight: got shape [50, 1, 4]'),
        ({"dense": {"weight": "fc_kn", "bias": "bias"}}, "bias: got shape [50], expected [37]"),
        ({"dense": {"weight": "fc", "activation": "swish"}}, 'dense.activation: got "swish"'),
        ({"dense": {"weight": "fc", "precision": "int4"}}, 'dense.precision: got "int4"'),
        ({"depthwise": {"weight": "dw", "stride": [0]}}, "stride: got 0"),
        ({"depthwise": {"weight": "dw", "stride": 2}}, "stride: got 2, expected a list"),
        ({"depthwise": {"weight": "dw"}, "dense": {}}, "only one of heads, dense, depthwise"),
    ],
)
def test_a_bad_layer_stops_start_up(manifest, tmp_path, op, message):
    entry = {"name": "m", "file": str(manifest.parent / "w.safetensors"), **op}
    assert message in startup_error(write_manifest(tmp_path, entry))
