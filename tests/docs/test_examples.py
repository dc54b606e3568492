"""Every example in the manual runs, or is listed in not_run.py with the reason."""

import contextlib
import shutil

import pytest

from harness import BIN
from manual import EXAMPLES, ROOT, Example
from not_run import NOT_RUN, entry_for
from reader import Reader
from stand_ins import write_files

TO_RUN = [example for example in EXAMPLES if entry_for(example) is None]


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("stand_ins"))


@pytest.fixture
def reader(manifest, tmp_path, monkeypatch):
    shutil.copytree(manifest.parent, tmp_path, dirs_exist_ok=True)
    shutil.copytree(ROOT / "docs" / "manifests", tmp_path / "docs" / "manifests")
    monkeypatch.chdir(tmp_path)
    # This lets a lanewise.Session find the server program.
    monkeypatch.setenv("PATH", str(BIN), prepend=":")
    with contextlib.ExitStack() as stack:
        yield Reader(stack, manifest)


@pytest.mark.parametrize("page", sorted({example.page for example in TO_RUN}))
def test_a_page(reader, tmp_path, page):
    examples = [example for example in TO_RUN if example.page == page]
    if any("lanewise init" in example.text for example in examples):
        (tmp_path / "models.json").unlink()
    for example in examples:
        try:
            reader.follow(example)
        except Exception as error:
            error.add_note(f"in the example at {page}:{example.line}")
            raise


def test_all_that_is_listed_is_in_the_manual():
    listed = {(page, start) for page, starts in NOT_RUN.items() for start in starts}
    assert not listed - {(example.page, entry_for(example)) for example in EXAMPLES}


def test_a_broken_example_fails(reader):
    for language, text, message in [
        ("sh", "lanewise models\nlanewise models --no-such-flag", "not expected"),
        ("sh", "ls", "command not found"),
        ("sh", "lanewise load codes --param top_k=-1", "top_k"),
        ("sh", "lanewise-server --models absent.json &", "absent.json"),
        ("json", '{"name": "m", "file": "model.safetensors", "dense": {"weight": "w"}}', "weight"),
        ("python", "client.dense('absent', hidden)", "absent"),
        ("ruby", "puts 1", "not_run.py"),
    ]:
        with pytest.raises(Exception, match=message):
            reader.follow(Example("page.md", 1, language, text))
