"""The last release's manual and stored calls, against today's programs and Python package.

It reads that release from git, so it runs only when named: pytest tests/compat/released.py
"""

import os
import sys
from pathlib import Path

import pytest

from harness import BIN, output, serve
from rpcs import Connection
from stored import Stored, changed_replies

RELEASE = "5526f28"
ROOT = Path(__file__).resolve().parents[2]
# The upgrade steps in CHANGELOG.md that the old examples need. Each has the page, the old text and
# the new text.
UPGRADE_STEPS = [
    (
        "docs/python.md",
        'predictor={"config": tts.config.to_dict()}',
        'predictor={"config": tts.config.to_dict(), "generation_config": {}}',
    ),
]
# The models whose replies have changed on purpose since that release, as CHANGELOG.md says.
CORRECTED = {"dense-int8"}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Extracts the release's manual, protos, stored calls, and the tests that ran the manual."""
    folder = tmp_path_factory.mktemp("release")
    paths = ["README.md", "docs", "proto", "tests/compat/stored", "tests/docs", "tests/e2e"]
    output("git", "archive", f"--output={folder}/files.tar", RELEASE, *paths, cwd=ROOT)
    output("tar", "--extract", "--file=files.tar", cwd=folder)
    return folder


def test_its_examples_run(release):
    for page, before, after in UPGRADE_STEPS:
        text = (release / page).read_text()
        assert before in text
        (release / page).write_text(text.replace(before, after))
    today = {"LANEWISE_BIN": str(BIN.resolve()), "PYTHONPATH": str(ROOT / "client" / "python")}
    pytest_command = [sys.executable, "-m", "pytest", "-q", "tests/docs/test_examples.py"]
    output(*pytest_command, cwd=release, env=os.environ | today)


def test_what_it_stored_opens_and_gets_the_same_replies(release):
    stored = Stored(release / "tests" / "compat" / "stored")
    with serve(stored.manifest) as server, Connection(server.address) as connection:
        changed = changed_replies(connection.channel, stored.calls())
    assert {name.split()[0] for name in changed} == CORRECTED
