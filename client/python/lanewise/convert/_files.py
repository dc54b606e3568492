"""Chooses the reader by a file's first bytes, and writes the output whole or not at all."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError

from .._replace import replacing
from ..errors import InvalidArgumentError
from ._checkpoint import RECORD_PREFIX, Checkpoint, ConvertError, one_line
from ._onnx import read_onnx
from ._torch import read_torch

# The types of safetensors that an op reads. NumPy lacks most others, such as F8_E4M3.
_READABLE = re.compile(r"BOOL|BF16|F(16|32|64)|[IU](8|16|32|64)")


def convert(
    source: str | os.PathLike[str], output: str | os.PathLike[str], *, key: str | None = None
) -> Checkpoint:
    """Converts a file to safetensors, and returns what it wrote.

    `key` picks one entry of a PyTorch checkpoint, such as "generator".
    """
    source, output = Path(source), Path(output)
    if output.suffix != ".safetensors":
        raise ConvertError(f"{output}: expected a name that ends in .safetensors")
    try:
        checkpoint = _read(source, key)
        if not checkpoint.tensors:
            raise ConvertError("; ".join(["holds no weights", *checkpoint.notes[:1]]))
        checkpoint = checkpoint.simplified()
    except (ConvertError, InvalidArgumentError, OSError, SafetensorError) as error:
        raise ConvertError(f"{source}: {_reason(error)}") from None
    try:
        with replacing(output) as draft:
            safetensors.numpy.save_file(checkpoint.tensors, draft, checkpoint.metadata() or None)
    except (OSError, SafetensorError) as error:
        raise ConvertError(f"{output}: cannot be written: {_reason(error)}") from None
    return checkpoint


def _reason(error: Exception) -> str:
    if isinstance(error, ConvertError):
        return str(error)
    return getattr(error, "strerror", None) or one_line(error)


def _read(path: Path, key: str | None) -> Checkpoint:
    if path.exists() and not path.is_file():
        raise ConvertError("is not a regular file")
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise ConvertError("is empty")
    if start.startswith(b"version https://git-lfs"):
        raise ConvertError("is a Git LFS pointer, not the weights; run git lfs pull")
    if start[4:9] == b"\0\0\0\0{":
        read = _read_safetensors
    elif start.startswith(b"PK\3\4"):
        return read_torch(path, key)
    elif start.startswith(b"\x80"):
        raise ConvertError(
            "is a bare pickle, as from before PyTorch 1.6, which torch cannot read safely; "
            "if you trust it, load it and save it again with a current PyTorch"
        )
    elif start.startswith(b"\x08") or path.suffix == ".onnx":  # Its first field is ir_version.
        read = read_onnx
    else:
        raise ConvertError(f"is not ONNX, PyTorch or safetensors; it starts with {start[:16]!r}")
    if key is not None:
        raise ConvertError("is no PyTorch checkpoint, so it has no key to choose")
    return read(path)


def _read_safetensors(path: Path) -> Checkpoint:
    """Reads a safetensors file, which needs converting only to fold its weights."""
    checkpoint = Checkpoint()
    with safetensors.safe_open(path, "numpy") as file:
        # A file that was converted before keeps what its source said.
        for key, text in (file.metadata() or {}).items():
            if key.startswith(RECORD_PREFIX):
                checkpoint.records[key.removeprefix(RECORD_PREFIX)] = _parse_record(key, text)
        for name in file.keys():  # noqa: SIM118, since the file is no mapping.
            if _READABLE.fullmatch(dtype := file.get_slice(name).get_dtype()):
                checkpoint.add(name, file.get_tensor(name))
            else:
                checkpoint.leave_out(name, f"no op reads {dtype}")
    return checkpoint


def _parse_record(key: str, text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        record = json.loads(text)
        if isinstance(record, dict) and isinstance(record.get("options", {}), dict):
            return record
    raise ConvertError(f"has damaged metadata under {key!r}")
