"""Compiles the checkout's protos. The build runs this file too, so it imports no dependency."""

import subprocess
import tempfile
from pathlib import Path


def compile_protos(protoc: list[str]) -> bytes:
    """Returns a serialised FileDescriptorSet, with each file after those that it imports.

    descriptor.proto is left out, so that the result does not depend on the version of protoc.
    """
    root = Path(__file__).resolve().parents[3] / "proto"
    files = sorted(path.relative_to(root).as_posix() for path in root.glob("lanewise/v1/*.proto"))
    if not files:
        raise FileNotFoundError(f"no protos in {root}: client/python needs its whole checkout")
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "schema")
        flags = ["--proto_path=.", f"--descriptor_set_out={output}"]
        subprocess.run([*protoc, *flags, *files], cwd=root, check=True)
        return output.read_bytes()
