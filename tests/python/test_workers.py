"""A client in worker processes: it works, or says why it cannot."""

import os
import sys
from pathlib import Path

import pytest

from harness import run

WORKED = "[1, 2, 3, 4, 5, 6]"


@pytest.mark.parametrize(
    ("method", "before", "fork_support", "expected"),
    [
        ("spawn", "open stream", None, WORKED),
        ("fork", "nothing", "0", WORKED),
        ("fork", "call", None, WORKED),
        ("fork", "closed stream", None, WORKED),
        ("fork", "open stream", None, "forked while a stream was open; start workers earlier"),
        ("fork", "async", None, "forked after an AsyncClient made a call"),
        ("fork", "call", "0", "with GRPC_ENABLE_FORK_SUPPORT off"),
        ("fork", "call with no fork handlers", None, "did not restart in it; start workers"),
        ("fork", "another library's call", "0", "did not restart in it; start workers"),
        ("fork", "another library's call", None, WORKED),
    ],
)
def test_workers(server, method, before, fork_support, expected):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    if fork_support:
        environment["GRPC_ENABLE_FORK_SUPPORT"] = fork_support
    script = Path(__file__).with_name("workers.py")
    result = run(sys.executable, script, server.address, method, before, env=environment)
    assert result.returncode == 0, result.stderr
    assert expected in result.stdout


@pytest.mark.parametrize("order", ["patched first", "imported first", "prepared by the caller"])
def test_gevent(server, order):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    script = Path(__file__).with_name("under_gevent.py")
    result = run(sys.executable, script, server.address, order, env=environment)
    assert (result.stdout, result.stderr) == (f"{list(range(1, 31))}\n", "")
