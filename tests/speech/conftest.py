import sys
from pathlib import Path

import pytest

# This is not set in pytest.ini, because the ".." would then stay in harness.py's own path, from
# which it finds the build folder.
sys.path.insert(0, str(Path(__file__).parents[1] / "e2e"))
from echo_voices import SPEAKERS, write_piper
from program import KEY, MEDIUM, serving
from voices import download


@pytest.fixture(scope="session")
def medium():
    return download(MEDIUM)


@pytest.fixture(scope="session")
def echoes(tmp_path_factory):
    """An English voice with four speakers, and a German one."""
    folder = tmp_path_factory.mktemp("echoes")
    return [
        write_piper(folder / "english.onnx", num_speakers=4, speaker_id_map=SPEAKERS),
        write_piper(folder / "german.onnx", espeak={"voice": "de"}),
    ]


@pytest.fixture(scope="session")
def service(medium, echoes):
    flags = "--wyoming=0", f"--api-key={KEY}", "--alias=nova=english:dee", "--max-characters=200000"
    with serving(MEDIUM, *echoes, *flags) as running:
        yield running
