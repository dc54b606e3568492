"""Unpacks and runs the images that ./dev images writes. ./dev test images picks the engine."""

import contextlib
import json
import os
import shlex
import subprocess
import tarfile
from pathlib import Path

from harness import output, run, wait_for

ROOT = Path(__file__).parents[2]
ENGINE = shlex.split(os.environ["LANEWISE_ENGINE"])
NATIVE = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
# The ulimits are set because podman's defaults are above some machines' hard limits.
RUN = [*ENGINE, "run", "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"]
CONFINED = ["--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
IMAGE = f"docker.io/library/lanewise:{NATIVE}"


def archive(arch):
    return ROOT / "build" / "images" / f"lanewise-{arch}.tar"


def unpack(arch, folder):
    """Reads the archive as `docker load` does, and gives the image's configuration."""
    with tarfile.open(archive(arch)) as outer:
        (manifest,) = json.load(outer.extractfile("manifest.json"))
        for layer in manifest["Layers"]:
            with tarfile.open(fileobj=outer.extractfile(layer)) as inner:
                inner.extractall(folder)
        return json.load(outer.extractfile(manifest["Config"]))


def once(*options, arguments=()):
    return run(*RUN, "--rm", *CONFINED, *options, IMAGE, *arguments)


def cli(*options, arguments):
    """Runs the image's `lanewise`, which must succeed, and returns its output."""
    return output(*RUN, "--rm", *CONFINED, "--entrypoint=lanewise", *options, IMAGE, *arguments)


class Container:
    def __init__(self, identity):
        self.id = identity

    def read_log(self):
        return run(*ENGINE, "logs", self.id).stderr

    def state(self):
        return json.loads(output(*ENGINE, "inspect", self.id))[0]["State"]

    @property
    def address(self):
        return output(*ENGINE, "port", self.id, "50051").strip()

    def is_listening(self):
        assert self.state()["Running"], self.read_log()
        return "listening on" in self.read_log()

    def is_healthy(self):
        # podman runs periodic health checks only under systemd, so ask it for one.
        if ENGINE[0] == "podman":
            return run(*ENGINE, "healthcheck", "run", self.id).returncode == 0
        return self.state()["Health"]["Status"] == "healthy"


@contextlib.contextmanager
def container(*options, arguments=()):
    """Runs the server in a container, and checks that it stops cleanly after the `with` block."""
    flags = ["--detach", "--publish=127.0.0.1::50051", *CONFINED, *options]
    started = Container(output(*RUN, *flags, IMAGE, *arguments).strip())
    try:
        wait_for(started.is_listening)
        yield started
        output(*ENGINE, "stop", started.id)
        assert started.state()["ExitCode"] == 0
        assert "stopped" in started.read_log()
    finally:
        subprocess.run([*ENGINE, "rm", "--force", started.id], capture_output=True, check=False)
