import contextlib
import os
import re
from pathlib import Path

import numpy as np
import pytest

from harness import NATIVE_SERVER, gaussian, write_manifest


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    np.save(folder / "small.npy", gaussian(1, 8, 8))
    np.save(folder / "dw.npy", gaussian(2, 256, 1, 7))
    return write_manifest(
        folder,
        {"name": "small", "file": "small.npy", "dense": {}},
        {"name": "dw", "file": "dw.npy", "depthwise": {"pads": [6, 0]}},
    )


@pytest.fixture
def capped():
    """Gives the command for a server that the kernel kills if it takes over that many bytes.

    The cap is a new cgroup under this process's own, which only root can usually make.
    """
    own = Path("/proc/self/cgroup").read_text()
    if v1 := re.search(r":memory:/(.*)", own):
        parent, limit_file = Path("/sys/fs/cgroup/memory", v1[1]), "memory.limit_in_bytes"
    else:
        parent, limit_file = Path("/sys/fs/cgroup", re.search("0::/(.*)", own)[1]), "memory.max"
    group = parent / f"lanewise-test-{os.getpid()}"

    def command(limit):
        try:
            group.mkdir(exist_ok=True)
            (group / limit_file).write_text(str(limit))
        except OSError as error:
            pytest.skip(f"no memory cap can be set here: {error}")
        return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs", *NATIVE_SERVER]

    yield command
    with contextlib.suppress(FileNotFoundError):
        group.rmdir()
