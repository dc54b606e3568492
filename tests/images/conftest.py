import types

import pytest
from safetensors.numpy import save_file

from harness import gaussian, output
from images import ENGINE, NATIVE, archive, unpack


@pytest.fixture(scope="session", autouse=True)
def _load_the_native_archive():
    output(*ENGINE, "load", "--input", archive(NATIVE))


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    """Unpacks each architecture's image, and returns its root folder and its configuration."""
    roots = {arch: tmp_path_factory.mktemp(arch) for arch in ["amd64", "arm64"]}
    return {
        arch: types.SimpleNamespace(root=root, described=unpack(arch, root))
        for arch, root in roots.items()
    }


@pytest.fixture
def heads():
    return gaussian(0, 3, 300, 64)


@pytest.fixture
def models(tmp_path, heads):
    """A folder that anyone may read, with a checkpoint and no manifest."""
    folder = tmp_path / "models"
    folder.mkdir()
    tensors = {f"lm_head.{i}.weight": head for i, head in enumerate(heads)}
    save_file(tensors, folder / "model.safetensors")
    folder.chmod(0o755)
    (folder / "model.safetensors").chmod(0o644)
    return folder
