"""From a state dict and a manifest entry to the messages of an upload."""

import difflib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
from google.protobuf import json_format
from google.protobuf.message import Message
from numpy.typing import ArrayLike

from ._arrays import to_numpy, to_wire
from ._schema import message_class
from ._weight_norm import find_pairs, fold
from .errors import InvalidArgumentError, NotFoundError

# A state dict, or for a graph, its ONNX file.
Weights: TypeAlias = Mapping[str, ArrayLike] | bytes | str | os.PathLike[str]

_Config = message_class("ModelConfig")
_Request = message_class("UploadModelRequest")
_OPS = [field.name for field in _Config.DESCRIPTOR.oneofs_by_name["op"].fields]
_CHUNK_BYTES = 1 << 20
# The options, of any op or step, that name tensors.
_TENSOR_KEYS = {"bias", "embedding", "indices", "indptr", "scale", "weight", "weight_scales"}
# A predictor's options name none: it has these, from a Qwen3-TTS or a CSM checkpoint.
_PREDICTOR_PREFIXES = ("talker.code_predictor.", "talker.model.codec_embedding.", "depth_decoder.")
_CSM_TABLE = "depth_decoder.model.embed_tokens.weight"
_CSM_BACKBONE_TABLE = "backbone_model.embed_tokens.embed_audio_tokens.weight"


def upload_requests(
    name: str,
    tensors: Weights,
    op: Mapping[str, Mapping[str, Any]],
    backend: str | None,
) -> Iterator[bytes]:
    """Does all that can fail before it returns: gRPC hides an iterator's exceptions."""
    config = _parse_config(name, op)
    config.backend = backend or ""
    file = _onnx_file(tensors) if config.HasField("graph") else _weights_file(config, tensors)

    def requests() -> Iterator[bytes]:
        yield _Request(model=config, size=len(file)).SerializeToString()
        for at in range(0, len(file), _CHUNK_BYTES):
            yield _Request(chunk=file[at : at + _CHUNK_BYTES]).SerializeToString()

    return requests()


def _onnx_file(model: Weights) -> bytes:
    if isinstance(model, Mapping):
        raise InvalidArgumentError("graph: got tensors, expected an ONNX file's path or its bytes")
    return model if isinstance(model, bytes) else Path(model).read_bytes()


def _weights_file(config: Any, tensors: Weights) -> bytes:
    if not isinstance(tensors, Mapping):
        raise InvalidArgumentError("tensors: got a file, which only a graph takes, expected a dict")
    pairs = find_pairs(tensors)
    if config.HasField("predictor"):
        names = _predictor_names(tensors)
    else:
        known = [*tensors, *pairs]
        names = [each for key, text in _references(config) for each in _matches(key, text, known)]
    chosen = {
        each: to_wire(each, fold(tensors, *pairs[each]) if each in pairs else tensors[each])
        for each in names
    }
    file: bytes = safetensors.numpy.save(chosen)
    return file


def _parse_config(name: str, op: Mapping[str, Mapping[str, Any]]) -> Any:
    if len(op) != 1 or not all(key in _OPS and isinstance(op[key], Mapping) for key in op):
        raise InvalidArgumentError(
            f"got {dict(op)!r:.80}, expected one of {', '.join(_OPS)} with its options, "
            "such as dense={'weight': 'fc.weight'}"
        )
    entry = {key: dict(options) for key, options in op.items()}
    try:
        for key, value in entry.get("predictor", {}).items():
            if isinstance(value, Mapping):
                entry["predictor"][key] = json.dumps(dict(value), default=_plain)
        return json_format.Parse(json.dumps({"name": name, **entry}, default=_plain), _Config())
    except (json_format.ParseError, TypeError) as error:
        raise InvalidArgumentError(" ".join(str(error).split())) from None


def _plain(value: Any) -> Any:
    """NumPy's and torch's numbers, as JSON can hold them."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"got the option {value!r:.80}, expected a string, a number or a list")
    return value.tolist()


def _references(options: Any) -> Iterator[tuple[str, str]]:
    for field, value in options.ListFields():
        if field.name in _TENSOR_KEYS and isinstance(value, str):
            yield field.name, value
        elif field.message_type is not None:
            for nested in [value] if isinstance(value, Message) else value:
                yield from _references(nested)


def _predictor_names(tensors: Mapping[str, ArrayLike]) -> list[str]:
    names = [name for name in tensors if name.startswith(_PREDICTOR_PREFIXES)]
    if "audio_head" in tensors:
        raise NotFoundError(
            "predictor: got CSM's original names, expected the state dict of the transformers "
            "library's CsmForConditionalGeneration"
        )
    if not names:
        raise NotFoundError(
            f"predictor: no tensor's name starts with any of {', '.join(_PREDICTOR_PREFIXES)}; "
            "give the state dict of the whole model"
        )
    # The table is 269 MB in bf16, so a tied one goes once.
    tables = [
        to_numpy(name, tensors[name])
        for name in (_CSM_TABLE, _CSM_BACKBONE_TABLE)
        if name in tensors
    ]
    tied = len(tables) == 2 and np.may_share_memory(tables[0], tables[1])
    return names if tied or _CSM_BACKBONE_TABLE not in tensors else [*names, _CSM_BACKBONE_TABLE]


def _matches(key: str, reference: str, names: list[str]) -> list[str]:
    pattern = re.compile("[0-9]+".join(map(re.escape, reference.split("*"))))
    if matches := list(filter(pattern.fullmatch, names)):
        return matches
    nearest = difflib.get_close_matches(reference, names, cutoff=0)
    raise NotFoundError(f"{key}: no tensor matches {reference!r}; the nearest names are {nearest}")
