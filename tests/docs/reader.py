"""Follows one page's examples in order, in the current folder, as its reader would.

What differs from typing them in:

- A server listens on a free loopback port, which replaces 127.0.0.1:50051. The next command waits
  until it is up. Before a page starts a server, it has one with all of the manual's models.
- Each shell command has a shell of its own, and only the programs of PROGRAMS.
- A load lasts 0.2 s, and `lanewise bench` takes 1 ms for each figure. A load may miss its
  thresholds, which depend on the machine, but must get answers and no wrong one.
- A JSON example becomes models.json, and must pass `lanewise check`.
- A Python example gets `lanewise`, a `client` and stand_ins.variables(), unless it is a whole
  program, which is to say that it imports NumPy.
"""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import lanewise
from harness import BIN, run, serve, write_manifest
from manual import ADDRESS
from stand_ins import models_of, variables

PROGRAMS = [BIN / "lanewise", Path(shutil.which("cp"))]
BASH = shutil.which("bash")


def commands_in(script):
    lines = script.replace("\\\n", " ").splitlines()
    return list(filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in lines)))


class Reader:
    def __init__(self, stack, manifest):
        """Starts a server with `manifest`. It and any later servers stop when `stack` closes."""
        self.stack = stack
        self.address = stack.enter_context(serve(manifest, "--admin")).address
        self.path = Path("programs").absolute()
        self.path.mkdir()
        for program in PROGRAMS:
            (self.path / program.name).symlink_to(program)

    def follow(self, example):
        ways = {"sh": self.script, "json": self.manifest, "python": self.python}
        assert example.language in ways, f"cannot run {example.language}: list it in not_run.py"
        ways[example.language](example.text)

    def script(self, text):
        for command in commands_in(text):
            if command.startswith("lanewise-server "):
                self.server(command)
            elif command.startswith("lanewise load "):
                self.load(command)
            else:
                self.shell(re.sub(r"^lanewise bench\b", r"\g<0> --seconds 0.001", command))

    def server(self, command):
        _, *arguments = shlex.split(command.removesuffix("&"))
        self.address = self.stack.enter_context(serve(None, *arguments)).address

    def load(self, command):
        command = re.sub(r" --(duration|warmup|json) \S+", "", command)
        self.shell(f"{command} --duration 0.2 --json report.json", codes=(0, 3))
        report = json.loads(Path("report.json").read_text())
        assert report["ok"] > 0, report
        assert report["wrong"] == 0, report
        # A sweep overloads the server on purpose.
        assert set(report["errors_by_status"]) <= {"RESOURCE_EXHAUSTED"}, report

    def shell(self, command, codes=(0,)):
        command = command.replace(ADDRESS, self.address)
        environment = os.environ | {"PATH": str(self.path), "LANEWISE_TARGET": self.address}
        result = run(BASH, "-euo", "pipefail", "-c", command, env=environment)
        assert result.returncode in codes, f"{command}\n{result.stdout}{result.stderr}"

    def manifest(self, text):
        write_manifest(Path(), *models_of(text))
        self.shell("lanewise check models.json")

    def python(self, text):
        with lanewise.Client(self.address) as client:
            given = {"lanewise": lanewise, "client": client, **variables()}
            exec(text.replace(ADDRESS, self.address), {} if "import numpy" in text else given)
