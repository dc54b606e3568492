"""What the readers of each format share."""

import importlib
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._arrays import CODE_OF_DTYPE, Array, to_numpy
from .._state_dict import HOW_TO_FOLD, StateDict
from ..errors import InvalidArgumentError

# What the source says about a tensor goes into the output's metadata, as JSON under this prefix and
# the tensor's name. server/weights/stored_tensor.h describes the keys.
RECORD_PREFIX = "lanewise:"


class ConvertError(Exception):
    """A file that cannot be converted. The message is one line."""


@dataclass
class Checkpoint:
    tensors: dict[str, Array] = field(default_factory=dict)
    # By tensor: where it came from, or how it was changed.
    remarks: dict[str, list[str]] = field(default_factory=dict)
    # What was left out, and why.
    notes: list[str] = field(default_factory=list)
    # By tensor: what the server and `lanewise init` cannot tell from its name and shape.
    records: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, name: str, value: Any, *remarks: str) -> None:
        if name in self.tensors:
            raise ConvertError(f"two tensors would be named {name!r}")
        try:
            array = to_numpy(name, value)
        except InvalidArgumentError:
            array = None
        if array is None or array.dtype not in CODE_OF_DTYPE:
            empty = getattr(value, "is_meta", False)
            self.leave_out(name, "it has no data" if empty else f"no op reads {value.dtype}")
            return
        self.tensors[name] = np.asarray(array, order="C")
        self.remarks[name] = list(remarks)

    def leave_out(self, name: str, reason: str) -> None:
        self.notes.append(f"left out {name}: {reason}")
        self.records[name] = {"left_out": reason}

    def simplified(self) -> "Checkpoint":
        """Returns a copy with no wrappers in its names, and with reparametrised weights folded."""
        state = StateDict(self.tensors)
        remarks = {state.plain_name(name): each for name, each in self.remarks.items()}
        result = Checkpoint(notes=list(self.notes))
        for name in state:
            kind = state.folded.get(name)
            result.add(name, state[name], *([f"{kind} folded"] if kind else remarks[name]))
        for name, record in self.records.items():
            plain = state.plain_name(name)
            if (plain in state) != ("left_out" in record):
                result.records[plain] = record
                if bias := record.get("options", {}).get("bias"):
                    record["options"]["bias"] = state.plain_name(bias)
        result.notes += [f"kept {name} in its parts; {HOW_TO_FOLD}" for name in state.unfoldable]
        return result

    def metadata(self) -> dict[str, str]:
        return {RECORD_PREFIX + name: json.dumps(each) for name, each in self.records.items()}


def import_extra(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ConvertError(f"needs the extra lanewise[{name}]: {one_line(error)}") from None


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__
