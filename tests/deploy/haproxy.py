"""Runs the real HAProxy with deploy/haproxy/policy.cfg in front of servers on loopback."""

import contextlib
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

DEPLOY = Path(__file__).parents[2] / "deploy"
HAPROXY = [shutil.which("haproxy") or "/usr/sbin/haproxy", "-f", DEPLOY / "haproxy" / "policy.cfg"]
REPLICA_FLAGS = ["--drain-delay=3", "--max-connection-age=0"]


class Proxy:
    def __init__(self, port, log_file):
        self.address = f"127.0.0.1:{port}"
        self.read_log = log_file.read_text


@contextlib.contextmanager
def proxy(*replicas):
    """Runs HAProxy in front of the replicas' addresses, which need not be up yet.

    Its log calls them lanewise/r0, lanewise/r1 and so on.
    """
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as bound:
        addresses, log_file = Path(folder, "addresses.cfg"), Path(folder, "log")
        lines = [
            "frontend grpc from callers",
            f"  bind fd@{bound.fileno()} proto h2",
            "  default_backend lanewise",
            "backend lanewise from replicas",
            *[f"  server r{i} {address}" for i, address in enumerate(replicas)],
        ]
        addresses.write_text("\n".join(lines) + "\n")
        with log_file.open("w") as log:
            process = subprocess.Popen(
                [*HAPROXY, "-f", addresses, "-db"], stderr=log, pass_fds=[bound.fileno()]
            )
        try:
            yield Proxy(bound.getsockname()[1], log_file)
            assert process.poll() is None, log_file.read_text()
        finally:
            process.kill()
            process.wait()
