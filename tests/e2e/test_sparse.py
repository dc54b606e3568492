"""Sparse models, from the files that NumPy and SciPy save to an outside client."""

import numpy as np
import pytest
import scipy.sparse
from safetensors.numpy import save_file
from tritonclient.utils import InferenceServerException

from harness import BIN, EMULATOR, gaussian, run, serve, startup_error, write_manifest

RANDOM = np.random.default_rng(30)
KEPT = np.repeat(RANDOM.random((50, 275)) < 0.2, 4, axis=1)
W = RANDOM.integers(-128, 128, KEPT.shape, np.int8) * KEPT
X = RANDOM.integers(0, 256, (19, 1100), np.uint8)
SUMS = X.astype(np.int64) @ W.T
SCALES, BIAS = abs(gaussian(31, 50)) / 100 + 0.001, gaussian(32, 50)
FLOATS = gaussian(33, *KEPT.shape) * KEPT
BSR = scipy.sparse.bsr_array(W, blocksize=(1, 4))
INDEX = {"indices": "indices", "indptr": "indptr", "shape": W.shape}
STATIC = {"x_scale": 0.03, "x_zero_point": 120, "y_scale": 0.7, "y_zero_point": 9}
MODELS = {
    "zeros": ("w.safetensors", {"weight": "w"}),
    "arrays": ("w.safetensors", {"weight": "data", **INDEX}),
    "bsr": ("bsr.npz", {}),
    "csr": ("csr.npz", {}),
    "fortran": ("plain.npz", {"weight": "w"}),
    "kn": ("w.safetensors", {"weight": "w", "x_layout": "KN"}),
    "floats": ("w.safetensors", {"weight": "floats", "bias": "bias"}),
    "full": ("w.safetensors", {"weight": "ones"}),
    "static": (
        "w.safetensors",
        {"weight": "w", "weight_scales": "scales", "bias": "bias", "activation": "relu", **STATIC},
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("sparse")
    tensors = {"w": W, "scales": SCALES, "bias": BIAS, "floats": FLOATS, "ones": np.ones_like(W)}
    tensors |= {"data": BSR.data, "indices": BSR.indices, "indptr": BSR.indptr}
    save_file(tensors, path / "w.safetensors")
    scipy.sparse.save_npz(path / "bsr.npz", BSR)
    scipy.sparse.save_npz(path / "csr.npz", scipy.sparse.csr_matrix(W), compressed=False)
    scipy.sparse.save_npz(path / "csc.npz", scipy.sparse.csc_matrix(W[:, :50]))
    np.savez(path / "plain.npz", note="pruned", w=np.asfortranarray(W))
    return path


@pytest.fixture(scope="module")
def server(folder):
    models = [{"name": name, "file": file, "sparse": op} for name, (file, op) in MODELS.items()]
    with serve(write_manifest(folder, *models)) as running:
        yield running


@pytest.mark.parametrize("model", ["zeros", "arrays", "bsr", "csr", "fortran"])
def test_every_form_gives_the_exact_sums(server, model):
    y = server.infer(model, x=X).as_numpy("y")
    assert y.dtype == np.int32
    np.testing.assert_array_equal(y, SUMS)


def test_fbgemms_layout_with_sums_to_add(server):
    y = server.infer("kn", x=X.T.copy(), sums=SUMS.T.astype(np.int32, order="C")).as_numpy("y")
    np.testing.assert_array_equal(y, 2 * SUMS.T)


@pytest.mark.parametrize("y_scale", [None, 2, 0.3])
def test_requantises_as_the_manual_says(server, y_scale):
    y = server.infer("static", y_scale and {"y_scale": y_scale}, x=X).as_numpy("y")
    s = np.float32(0.03) * SCALES
    r = (SUMS - 120 * W.sum(1)).astype(np.float32)
    steps = np.rint((r + BIAS / s) * (s / np.float32(y_scale or 0.7)))
    np.testing.assert_array_equal(y, np.clip(steps + 9, 9, 255).astype(np.uint8), strict=True)


def test_a_float_pipeline_gets_close_to_the_float_product(server):
    x = gaussian(34, 2, 3, 1100)
    y = server.infer("floats", {"x_scale": 1 / 30, "x_zero_point": 128}, x=x).as_numpy("y")
    expected = x @ FLOATS.T + BIAS
    assert np.linalg.norm(y - expected) < 0.02 * np.linalg.norm(expected)


def test_the_listing_gives_the_density_and_the_kernel(server):
    listing = run(*EMULATOR, BIN / "lanewise", "models", "--target", server.address).stdout
    assert f"block_density={KEPT.mean():.4g}" in listing
    assert listing.count("kernel=dense") == 1
    assert listing.count("kernel=sparse") == len(MODELS) - 1


def test_a_bad_call_names_its_field(server):
    with pytest.raises(InferenceServerException, match="x_scale: got a string, expected a float"):
        server.infer("static", {"x_scale": "big"}, x=X)
    with pytest.raises(InferenceServerException, match=r"sums: the total .* outside int32"):
        server.infer("zeros", x=X, sums=np.full(SUMS.shape, 2**31 - 1, np.int32))


@pytest.mark.parametrize(
    ("file", "op", "message"),
    [
        ("csc.npz", {}, 'got SciPy format "csc", expected bsr or csr'),
        ("csc.npz", {"weight": "data", **INDEX, "shape": [50, 50]}, 'got SciPy format "csc"'),
        ("plain.npz", {"weight": "note"}, "expected integers or floats"),
        ("w.safetensors", {"weight": "data", "indices": "indices"}, "indptr and a shape"),
        ("w.safetensors", {"weight": "data", **INDEX, "shape": [50, 8]}, "indices: got"),
        ("w.safetensors", {"weight": "w", "weight_scale": 0}, "weight_scale: got 0"),
        ("w.safetensors", {"weight": "w", "x_scale": "NaN"}, "expected a finite number"),
        ("w.safetensors", {"weight": "w", "y_zero_point": 256}, "y_zero_point: got 256"),
        ("w.safetensors", {"weight": "w", "activation": "gelu"}, "expected none or relu"),
    ],
)
def test_a_bad_model_stops_start_up(folder, tmp_path, file, op, message):
    model = {"name": "m", "file": str(folder / file), "sparse": op}
    assert message in startup_error(write_manifest(tmp_path, model))


def test_a_damaged_npz_says_so(folder, tmp_path):
    whole = (folder / "csr.npz").read_bytes()
    flipped = bytearray(whole)
    flipped[-3000] ^= 1
    manifest = write_manifest(tmp_path, {"name": "m", "file": "w.npz", "sparse": {}})
    for contents, message in [(whole[:-100], "cut off"), (flipped, "checksum is wrong")]:
        (tmp_path / "w.npz").write_bytes(contents)
        assert message in startup_error(manifest)
