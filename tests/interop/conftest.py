import os
import sys
from pathlib import Path

import pytest

# These are not set in pytest.ini, because the ".." would then stay in harness.py's own path, from
# which it finds the build folder.
sys.path.insert(0, str(Path(__file__).parents[1] / "e2e"))
sys.path.insert(0, str(Path(__file__).parents[1] / "reference"))
import lanewise
from harness import serve, write_manifest


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[2]


@pytest.fixture(scope="session")
def with_package(root):
    """The environment for a program that imports the checkout's package."""
    return os.environ | {"PYTHONPATH": str(root / "client" / "python")}


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with serve(write_manifest(tmp_path_factory.mktemp("empty")), "--admin") as running:
        yield running


@pytest.fixture
def client(server):
    with lanewise.Client(server.address) as connected:
        yield connected
