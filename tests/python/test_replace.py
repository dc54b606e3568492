"""How `lanewise-convert` and `lanewise-speech say` write over a file."""

import pytest

from lanewise._replace import replacing


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "old").write_text("old")
    path.chmod(0o640)
    return path


def test_a_link_is_written_through_and_the_mode_is_kept(old, tmp_path):
    (link := tmp_path / "link").symlink_to(old)
    with replacing(link) as draft:
        draft.write_text("new")
    assert link.is_symlink()
    assert (old.read_text(), old.stat().st_mode & 0o777) == ("new", 0o640)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(old, tmp_path):
    def write_and_fail():
        with replacing(old) as draft:
            draft.write_text("half")
            raise OSError("the disk is full")

    with pytest.raises(OSError, match="the disk is full"):
        write_and_fail()
    assert old.read_text() == "old"
    assert list(tmp_path.iterdir()) == [old]
