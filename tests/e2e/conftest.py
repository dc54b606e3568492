import numpy as np
import pytest

from harness import gaussian, serve, write_manifest


@pytest.fixture(scope="session")
def weights():
    return gaussian(0, 3, 131, 72)


@pytest.fixture(scope="session")
def manifest(tmp_path_factory, weights):
    folder = tmp_path_factory.mktemp("codes")
    np.save(folder / "w.npy", weights)
    return write_manifest(folder, {"name": "codes", "file": "w.npy", "heads": {}})


@pytest.fixture(scope="session")
def server(manifest):
    with serve(manifest) as running:
        yield running
