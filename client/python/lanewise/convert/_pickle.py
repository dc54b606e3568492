"""Harmless stand-ins for the classes that a checkpoint names, such as those of its settings.

torch's safe loader makes only objects of the classes that it is given, and adds items only to plain
dicts and lists. So a defaultdict or a deque needs another stand-in than an argparse.Namespace
does. A dry run of the pickle, in which nothing is imported or called, shows which is which.
"""

import collections
import io
import pickle
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


class Ignored:
    """Stands in for an object whose contents are left out."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _AsDict:
    def __new__(cls, *_: object) -> Any:
        return collections.OrderedDict()  # Unlike a dict, it takes attributes too.


class _AsList:
    def __new__(cls, *_: object) -> Any:
        return []


@dataclass
class Survey:
    protocol: int
    # The key is a class's name without its module, since old protocols use Python 2's modules.
    containers: dict[str, type] = field(default_factory=dict)

    def stand_in(self, full_name: str) -> type:
        return self.containers.get(full_name.rpartition(".")[2], Ignored)


class _DryRun(pickle.Unpickler):
    def __init__(self, data: bytes, found: Survey) -> None:
        super().__init__(io.BytesIO(data), encoding="latin-1")
        self._found = found

    def find_class(self, module: str, name: str) -> type:
        containers = self._found.containers

        class Watcher(Ignored):
            def __setitem__(self, *_: object) -> None:
                containers[name] = _AsDict

            def extend(self, _: object) -> None:
                containers[name] = _AsList

        return Watcher

    def persistent_load(self, _: object) -> None:
        """Skips a tensor's bytes, which the survey does not need."""


def survey(path: Path) -> Survey:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.partition("/")[2] == "data.pkl"]
        if not names:
            raise ValueError("its archive has no data.pkl")
        with archive.open(names[0]) as file:
            # torch.save can be told to write no checksums.
            file._expected_crc = None  # type: ignore[attr-defined]
            data = file.read()
    found = Survey(protocol=data[1] if data.startswith(pickle.PROTO) else 0)
    _DryRun(data, found).load()
    return found
