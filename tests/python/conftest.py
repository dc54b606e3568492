import asyncio
import contextlib
import inspect
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

# This is not set in pytest.ini, because the ".." would then stay in harness.py's own path, from
# which it finds the build folder.
sys.path.insert(0, str(Path(__file__).parents[1] / "e2e"))
import lanewise
from harness import serve, write_manifest
from models import MODELS, WEIGHTS


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_file({name: np.array(each) for name, each in WEIGHTS.items()}, folder / "w.safetensors")
    entries = [{"name": name, "file": "w.safetensors", **op} for name, op in MODELS.items()]
    return write_manifest(folder, *entries)


@pytest.fixture(scope="session")
def server(manifest):
    with serve(manifest, "--admin") as running:
        yield running


@pytest.fixture
def client(server):
    with lanewise.Client(server.address) as connected:
        yield connected


class Way:
    """Makes calls by a blocking or an async client, with or without a stream.

    All four look like blocking calls here, so that one test covers them all.
    """

    def __init__(self, name, stack):
        self.name, self.stack = name, stack
        self.loop = stack.enter_context(contextlib.closing(asyncio.new_event_loop()))
        stack.callback(lambda: self.loop.run_until_complete(self.loop.shutdown_default_executor()))

    def connect(self, target, **options):
        kind = lanewise.AsyncClient if "async" in self.name else lanewise.Client
        self.client = self.caller = kind(target, **options)
        self.stack.callback(self.wait, self.client.close)
        if "stream" in self.name:
            self.caller = self.client.stream()
            self.stack.callback(self.wait, self.caller.close)
        return self

    def wait(self, method, *arguments, **options):
        async def call():
            started = method(*arguments, **options)
            if inspect.isawaitable(started):
                return await started
            return started.result() if hasattr(started, "result") else started

        return self.loop.run_until_complete(call())

    def __getattr__(self, name):
        return lambda *arguments, **options: self.wait(
            getattr(self.caller, name), *arguments, **options
        )


@pytest.fixture(params=["blocking", "async", "stream", "async stream"])
def way(request):
    with contextlib.ExitStack() as stack:
        yield Way(request.param, stack)


@pytest.fixture
def caller(way, server):
    return way.connect(server.address)


@pytest.fixture(params=["blocking", "async"])
def either(request):
    """A blocking or an async client with no stream, for the methods that streams do not have."""
    with contextlib.ExitStack() as stack:
        yield Way(request.param, stack)
