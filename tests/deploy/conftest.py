import sys
from pathlib import Path

import numpy as np
import pytest

from harness import gaussian, write_manifest

sys.path.insert(0, str(Path(__file__).parents[2] / "client" / "python"))


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    np.save(folder / "w.npy", gaussian(0, 64, 256))
    models = [{"name": op, "file": "w.npy", op: {}} for op in ["dense", "heads"]]
    return write_manifest(folder, *models)
