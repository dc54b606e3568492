"""A PyTorch state dict as its model uses it: plain names, and whole weights.

Wrappers such as torch.compile add parts to names. A reparametrisation stores a weight as several
tensors, from which each forward pass computes it. The server knows both by the same rules, in
server/weights/torch_names.h, but computes nothing.
"""

import functools
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, to_numpy
from .errors import InvalidArgumentError

# From DataParallel, torch.compile, FSDP and activation checkpointing.
WRAPPERS = ("module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
HOW_TO_FOLD = (
    "fold it in PyTorch, with torch.nn.utils.parametrize.remove_parametrizations or "
    "remove_spectral_norm, and save the model again"
)


def unwrapped(name: str) -> str:
    *modules, last = name.split(".")
    return ".".join([*(part for part in modules if part not in WRAPPERS), last])


def can_unwrap(names: Collection[str]) -> bool:
    """Whether the names stay distinct without their wrappers. If not, all keep them."""
    return len(set(map(unwrapped, names))) == len(names)


def _weight_norm(v: Array, g: Array) -> Array:
    """Folds weight norm. PyTorch does not save `dim`, but g has length 1 on the norm's axes."""
    shape = g.shape or (1,) * v.ndim
    if len(shape) != v.ndim or any(n not in (1, m) for n, m in zip(shape, v.shape, strict=True)):
        raise ValueError(f"got shape {list(g.shape)}, which is no norm of {list(v.shape)}")
    axes = tuple(axis for axis, length in enumerate(shape) if length == 1)
    # A slice of zeros gives NaN, as it does in PyTorch. The server then refuses the weight.
    return np.asarray(v * (g / np.sqrt(np.square(v).sum(axes, keepdims=True))))


def _spectral_norm(weight: Array, u: Array, v: Array) -> Array:
    """The weight over u W v, where the matrix W has the weight's axis `dim` as its rows.

    `dim` is not saved. Where several axes have the length of u, it is the one for which W v points
    along u, since that is what the power iteration has made of them.
    """
    fits = []
    for axis, length in enumerate(weight.shape):
        if u.shape == (length,) and v.ndim == 1 and u.size * v.size == weight.size:
            product = np.moveaxis(weight, axis, 0).reshape(length, -1) @ v
            misfit = 1 - u @ product / (np.linalg.norm(u) * np.linalg.norm(product))
            fits.append((abs(misfit), u @ product))
    if not fits:
        raise ValueError(f"got shape {list(u.shape)}, which fits no axis of {list(weight.shape)}")
    (best, sigma), *others = sorted(fits)
    if any(misfit < 10 * best and not np.isclose(other, sigma) for misfit, other in others):
        raise ValueError(f"does not show which axis its spectral norm is over; {HOW_TO_FOLD}")
    return np.asarray(weight / sigma)


def _pruned(weight: Array, mask: Array) -> Array:
    if mask.shape != weight.shape:
        raise ValueError(f"got shape {list(mask.shape)}, expected {list(weight.shape)}")
    return np.asarray(weight * mask)


@dataclass(frozen=True)
class _Form:
    kind: str
    compute: Callable[..., Array]
    # The parts' names, in the order that `compute` takes them. The first has the weight's shape.
    endings: tuple[str, ...]
    # Whether they follow "parametrizations.NAME", as from torch.nn.utils.parametrizations.
    is_nested: bool = False


# Pruning comes first, since the part of another form can be pruned.
_FORMS = [
    _Form("pruning", _pruned, ("_orig", "_mask")),
    _Form("spectral norm", _spectral_norm, ("_orig", "_u", "_v")),
    _Form("spectral norm", _spectral_norm, (".original", ".0._u", ".0._v"), is_nested=True),
    _Form("weight norm", _weight_norm, ("_v", "_g")),
    _Form("weight norm", _weight_norm, (".original1", ".original0"), is_nested=True),
]
_NESTED = re.compile(r"(.*\.|)parametrizations\.([^.]+)(\..+)")


class StateDict(Mapping[str, ArrayLike]):
    """A view of `tensors`. A weight is folded when it is looked up, to the dtype of its parts."""

    def __init__(self, tensors: Mapping[str, ArrayLike]) -> None:
        self._drops_wrappers = can_unwrap(tensors)
        # Tensors are held as functions that read them, so that a lazy mapping, such as an npz file,
        # is read only where it is used.
        self._readers: dict[str, Callable[[], ArrayLike]] = {
            self.plain_name(name): functools.partial(tensors.__getitem__, name) for name in tensors
        }
        # The kind of reparametrisation, by the name of each weight that had one.
        self.folded: dict[str, str] = {}
        for form in _FORMS:
            for name, parts in self._find(form).items():
                readers = {part: self._readers.pop(part) for part in parts}
                # A weight beside its parts is only a cache of them, and may be stale.
                self._readers[name] = functools.partial(_fold, form, readers)
                self.folded[name] = form.kind
        # The weights that are computed by code which the state dict does not hold.
        self.unfoldable = sorted({m[1] + m[2] for m in map(_NESTED.fullmatch, self) if m})

    def plain_name(self, name: str) -> str:
        return unwrapped(name) if self._drops_wrappers else name

    def _find(self, form: _Form) -> dict[str, list[str]]:
        """The names of the parts, by the name of the weight that they stand for."""
        found = {}
        for first in (name for name in self if name.endswith(form.endings[0])):
            stem = first.removesuffix(form.endings[0])
            parts = [stem + ending for ending in form.endings]
            if not all(part in self for part in parts):
                continue
            if not form.is_nested:
                # Other pairs of names end so too, such as the embeddings emb_g and emb_v.
                if form.kind != "weight norm" or "weight" in stem.rpartition(".")[2]:
                    found[stem] = parts
                continue
            # Any further tensor belongs to a second parametrisation of the same weight.
            is_alone = sum(name.startswith(stem + ".") for name in self) == len(parts)
            if is_alone and (match := _NESTED.fullmatch(first)):
                found[match[1] + match[2]] = parts
        return found

    def __getitem__(self, name: str) -> ArrayLike:
        return self._readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


def _fold(form: _Form, readers: Mapping[str, Callable[[], ArrayLike]]) -> Array:
    parts = [to_numpy(name, read()) for name, read in readers.items()]
    try:
        with np.errstate(all="ignore"):
            return form.compute(*(part.astype(np.float64) for part in parts)).astype(parts[0].dtype)
    except ValueError as error:
        raise InvalidArgumentError(f"{list(readers)[1]}: {error}") from None
