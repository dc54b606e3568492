"""Models that do not fit are refused at start-up, with their size."""

import re

import numpy as np

from harness import NATIVE_SERVER, serve, startup_error, write_manifest


def manifest_of(folder, rows, count):
    """Writes a manifest of `count` dense models, whose weights take 4 kB for each of `rows`."""
    np.lib.format.open_memmap(folder / "w.npy", "w+", np.float32, (rows, 1024))
    models = [{"name": f"m{i}", "file": "w.npy", "dense": {}} for i in range(count)]
    return write_manifest(folder, *models)


def advised_limit(error):
    return int(re.search(r"memory limit of (\d+) MB", error)[1]) * 10**6


def test_too_many_models_for_a_real_cap(tmp_path, capped):
    manifest = manifest_of(tmp_path, 5000, 20)
    error = startup_error(manifest, command=capped(300 * 10**6))
    assert re.search(r"their weights need (about )?41\d MB, .* there is room for 22\d MB", error)
    with serve(manifest, command=capped(advised_limit(error))) as server:
        assert server.client.is_model_ready("m19")
    # Weights may take more than half, and the calls then get less.
    with serve(manifest, command=capped(600 * 10**6)) as server:
        assert re.search(r"for models, 6\d MB for calls", server.log)


def test_one_model_larger_than_a_real_cap(tmp_path, capped):
    manifest = manifest_of(tmp_path, 50000, 1)
    # The second cap has room for the weights, but not for two copies while they are packed.
    for cap in [150, 350]:
        error = startup_error(manifest, command=capped(cap * 10**6))
        assert re.search(r'their weights need about 20\d MB, of which 20\d MB is for "m0"', error)
    with serve(manifest, command=capped(advised_limit(error))) as server:
        assert server.client.is_model_ready("m0")


def test_the_flag_is_a_limit_too(tmp_path):
    manifest = manifest_of(tmp_path, 1000, 3)
    error = startup_error(manifest, "--model-memory=10MB", command=NATIVE_SERVER)
    assert "their weights need 13 MB" in error
