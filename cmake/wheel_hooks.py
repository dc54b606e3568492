"""Builds the wheel that carries `lanewise-server` and `lanewise`; see the root's pyproject.toml.

pip compiles the programs, for this machine alone. `./dev wheels` sets LANEWISE_WHEEL_FILES to a
folder of finished ones instead, and LANEWISE_WHEEL_ARCH to their architecture.
"""

import os
import platform
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import tomli
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

PROGRAMS = ["lanewise-server", "lanewise"]
# This launcher goes on PATH under each program's name. The program itself stays in the package,
# since it finds its libraries by a relative path.
LAUNCHER = """#!python
import importlib.util, os, signal, sys

[package] = importlib.util.find_spec("lanewise").submodule_search_locations
program = os.path.join(package, "bin", {name!r})
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execv(program, [program, *sys.argv[1:]])
"""


class Metadata(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        client = Path(self.root, "client", "python", "pyproject.toml")
        metadata.update(tomli.loads(client.read_text())["project"])


def cannot_build(root: str, cause: str) -> SystemExit:
    listing = 'source cmake/install.sh; echo "${BUILD_PACKAGES[*]}"'
    lines = [f"lanewise: the server cannot be built here: {cause}"]
    if sys.platform == "linux":
        packages = subprocess.check_output(["bash", "-c", listing], cwd=root, text=True).strip()
        lines.append(f"On Debian 12, all that it needs comes from: apt-get install {packages}")
    lines.append("For the client alone, which needs none of that, add #subdirectory=client/python")
    return SystemExit("\n".join(lines))


def compile_programs(root: str, scratch: Path) -> Path:
    """Compiles the two programs, and returns the folder that they are installed under."""
    if sys.platform != "linux":
        raise cannot_build(root, f"it runs on Linux, and this is {sys.platform}")
    if not shutil.which("cmake"):
        raise cannot_build(root, "cmake is missing")
    build, prefix = str(scratch / "build"), scratch / "installed"
    options = ["-GNinja", "-DLANEWISE_TESTS=OFF", "-DLANEWISE_OPENCL=OFF", "--log-level=WARNING"]
    configured = subprocess.run(
        ["cmake", "-S", root, "-B", build, *options], capture_output=True, text=True, check=False
    )
    if configured.returncode != 0:
        raise cannot_build(root, configured.stderr.strip())
    jobs = str(len(os.sched_getaffinity(0)))
    for arguments in (
        ["--build", build, "--parallel", jobs, "--target", *PROGRAMS],
        ["--install", build, "--component", "Runtime", "--strip", "--prefix", str(prefix)],
    ):
        subprocess.run(["cmake", *arguments], check=True)
    return prefix


class Programs(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise SystemExit("lanewise: for an editable install, use client/python and ./dev build")
        self.scratch = tempfile.TemporaryDirectory()
        scratch = Path(self.scratch.name)
        files = Path(os.environ.get("LANEWISE_WHEEL_FILES") or compile_programs(self.root, scratch))
        arch = os.environ.get("LANEWISE_WHEEL_ARCH", platform.machine())
        build_data.update(pure_python=False, tag=f"py3-none-linux_{arch}")
        for folder in files.iterdir():
            build_data["force_include"][str(folder)] = f"lanewise/{folder.name}"
        for name in PROGRAMS:
            (launcher := scratch / name).write_text(LAUNCHER.format(name=name))
            launcher.chmod(0o755)
            build_data["shared_scripts"][str(launcher)] = name
        # Importing the package would need its dependencies.
        protoc = runpy.run_path(str(Path(self.root, "client/python/lanewise/_protoc.py")))
        schema = scratch / "schema"
        schema.write_bytes(protoc["compile_protos"]([sys.executable, "-m", "grpc_tools.protoc"]))
        build_data["force_include"][str(schema)] = "lanewise/schema.binpb"
