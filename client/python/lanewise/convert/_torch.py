"""Reads a PyTorch checkpoint's tensors, and runs none of its code."""

import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ._checkpoint import Checkpoint, ConvertError, import_extra, one_line
from ._pickle import Ignored, survey

# In older versions, a crafted file can run code in spite of weights_only (GHSA-63cw-57p8-fm3p).
_SAFE_TORCH = (2, 10)
# The loader behind weights_only cannot read later pickle protocols.
_NEWEST_PROTOCOL = 3
_MAX_DEPTH = 32


def read_torch(path: Path, key: str | None) -> Checkpoint:
    torch = import_extra("torch")
    if tuple(map(int, re.findall(r"[0-9]+", torch.__version__)[:2])) < _SAFE_TORCH:
        raise ConvertError(
            f"torch {torch.__version__} can be made to run a file's code; "
            f"install {_SAFE_TORCH[0]}.{_SAFE_TORCH[1]} or later"
        )
    checkpoint = Checkpoint()
    root = _load(torch, path, checkpoint.notes)
    if isinstance(root, Ignored):
        raise ConvertError("holds a pickled object, not weights; save its state_dict() instead")
    for name, tensor in _tensors(torch, _choose(torch, root, key, checkpoint.notes), 0):
        checkpoint.add(name or "weight", tensor.to_dense())
    return checkpoint


def _load(torch: Any, path: Path, notes: list[str]) -> Any:
    try:
        contents = survey(path)
        if contents.protocol > _NEWEST_PROTOCOL:
            raise ConvertError(
                f"was saved with pickle protocol {contents.protocol}, which torch cannot read "
                "safely; if you trust it, load it and save it again without pickle_protocol"
            )
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        stand_ins = [(contents.stand_in(name), name) for name in foreign]
        with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            root = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except ConvertError:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        # torch's own text is mostly advice to load the file unsafely.
        cause = re.search(
            r"GLOBAL \S+|(?<=WeightsUnpickler error:)\s*.+|(?i:torchscript)", str(error)
        )
        if cause:
            raise ConvertError(
                f"holds more than weights ({cause[0].strip()[:200]}), and its code is never run; "
                "save its state_dict() instead"
            ) from None
        raise ConvertError(f"is cut off, or no PyTorch checkpoint: {one_line(error)}") from None
    if ignored := sorted(name for kind, name in stand_ins if kind is Ignored):
        notes.append(f"left out objects made by {', '.join(ignored)}")
    return root


def _choose(torch: Any, root: Any, key: str | None, notes: list[str]) -> Any:
    """Returns the part to convert, since a training checkpoint has its model under one key."""
    entries = root if isinstance(root, Mapping) else {}
    holders = [name for name, each in entries.items() if any(_tensors(torch, each, 0))]
    if key is not None:
        if key not in holders:
            raise ConvertError(f"has no tensors under {key!r}; its keys are {holders!s:.200}")
        return root[key]
    chosen = ["state_dict"] if "state_dict" in holders else holders
    if len(chosen) != 1 or not isinstance(root[chosen[0]], Mapping):
        return root
    notes.append(f"took the tensors under {chosen[0]!r}")
    return root[chosen[0]]


def _tensors(torch: Any, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """Yields each tensor, named by its keys joined with dots. An optimiser's state is left out."""
    if depth > _MAX_DEPTH:
        raise ConvertError(f"is nested more than {_MAX_DEPTH} deep")
    if isinstance(value, torch.Tensor):
        yield "", value
        return
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping) or "param_groups" in value:
        return
    for key, inner in value.items():
        for name, tensor in _tensors(torch, inner, depth + 1):
            yield f"{key}.{name}" if name else str(key), tensor
