"""The other ways in which this machine can run a server."""

import re
from pathlib import Path

from harness import ARCH, SERVER, output

ROOT = Path(__file__).parents[2]


def other_cpus(client):
    """Yields (command, is_quick) for servers on other instruction sets and thread counts.

    All must give the same bits. Scalar and emulated servers are not quick.
    """
    best = client.list_models().isa
    names = re.search(r"has: (.*)", output(*SERVER, "--help"))[1].split(", ")
    for threads, isa in enumerate(names, 1):
        yield [*SERVER, f"--isa={isa}", f"--threads={threads}"], isa != "scalar"
    yield [*SERVER, f"--isa={best}", "--threads=1"], True
    if ARCH == "x86_64":
        qemu = ["qemu-aarch64", "-L", ROOT / "build" / "sysroot-arm64"]
        yield [*qemu, ROOT / "build" / "arm64" / "bin" / "lanewise-server", "--threads=2"], False
