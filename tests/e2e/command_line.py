"""Runs `lanewise`."""

import contextlib
import json
import signal
import subprocess
import tempfile
from html.parser import HTMLParser
from pathlib import Path

from harness import BIN, EMULATOR, run

CLI = [*EMULATOR, BIN / "lanewise"]


def lanewise(words, *more, **options):
    return run(*CLI, *words.split(), *more, **options)


def report_of(words, *more, **options):
    result = lanewise(words, *more, "--json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def failure_of(words, *more, code=1, **options):
    result = lanewise(words, *more, **options)
    assert (result.returncode, result.stderr.count("\n")) == (code, 1), result.stderr
    return result.stderr


@contextlib.contextmanager
def background_load(words, *more, **options):
    """Runs `lanewise load` during a `with` block, and interrupts it at the end.

    It yields the process, which afterwards has the attributes `report` and `summary`.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "load.json")
        command = [*CLI, "load", *words.split(), *more, "--duration", "600", "--json", path]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
        try:
            yield process
            process.send_signal(signal.SIGINT)
            process.summary = process.communicate(timeout=120)[0]
            assert process.returncode == 130
            process.report = json.loads(path.read_text())
        finally:
            process.kill()
            process.wait()


class Page(HTMLParser):
    """Collects the tags and text of a load's HTML report, and asserts that it has no links."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        assert not {"src", "href"} & dict(attributes).keys()

    def handle_data(self, data):
        self.text += data
