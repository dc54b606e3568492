"""Starts a server and a Python client for a single case, in the suites that time a kernel."""

import contextlib
import re
import sys
import tempfile
import urllib.request
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from safetensors.numpy import save_file

from native import Bench, Tensor
from servers import serve_files, serve_models

sys.path.insert(0, str(Path(__file__).parents[2] / "client" / "python"))
import lanewise

WEIGHTS = "weights.safetensors"


class Served:
    """The server stops when this object is dropped. Each model finds its tensors in `tensors`."""

    def __init__(
        self,
        bench: Bench,
        models: Sequence[Mapping[str, object]] = (),
        tensors: Mapping[str, Tensor] | None = None,
    ) -> None:
        stack = contextlib.ExitStack()
        weakref.finalize(self, stack.close)
        if tensors:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            save_file(dict(tensors), folder / WEIGHTS)
            server = serve_models(bench, folder, [{"file": WEIGHTS, **each} for each in models])
        else:
            server = serve_files(bench, [])
        self.server = stack.enter_context(server)
        self.client = stack.enter_context(lanewise.Client(self.server.address))

    def counter(self, name: str) -> float:
        """A metric's total over all the models."""
        with urllib.request.urlopen(self.server.metrics_url) as reply:
            page = reply.read().decode()
        return sum(map(float, re.findall(rf"^{name}\S* (\S+)$", page, re.MULTILINE)))


def compute_us(reply: Any) -> float:
    """The server's own time for a call, from decoded input to finished output."""
    return float(reply.compute_us)
