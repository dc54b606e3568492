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
from ._schema import message_class, referent
from ._state_dict import HOW_TO_FOLD, StateDict
from .errors import InvalidArgumentError, NotFoundError

# A state dict, or for a graph, its ONNX file.
Weights: TypeAlias = Mapping[str, ArrayLike] | bytes | str | os.PathLike[str]

_Config = message_class("ModelConfig")
_Request = message_class("UploadModelRequest")
# The descriptor of each op's options, by the op's name.
_OPS = {field.name: field.message_type for field in _Config.DESCRIPTOR.oneofs_by_name["op"].fields}
_CHUNK_BYTES = 1 << 20
# A predictor's options name no tensors. It takes those with these prefixes from a Qwen3-TTS or a
# CSM checkpoint.
_PREDICTOR_PREFIXES = ("talker.code_predictor.", "talker.model.codec_embedding.", "depth_decoder.")
_CSM_TABLE = "depth_decoder.model.embed_tokens.weight"
_CSM_BACKBONE_TABLE = "backbone_model.embed_tokens.embed_audio_tokens.weight"
# A codec's checkpoint holds its encoder too, under these names. The server only decodes.
_ENCODER_PREFIXES = ("encoder.", "encoder_transformer.", "downsample.")


def upload_requests(
    name: str,
    tensors: Weights,
    op: Mapping[str, Mapping[str, Any]],
    backend: str | None,
) -> Iterator[bytes]:
    """Returns the upload's messages.

    All that can fail is done before this returns, since gRPC hides an iterator's exceptions.
    """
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
    state = StateDict(tensors)
    if config.HasField("predictor"):
        names = _predictor_names(state)
        _require_generation_config(config.predictor.generation_config)
    elif config.HasField("codec"):
        names = _codec_names(config.codec, state)
    else:
        names = []
        for options, key in _references(config):
            setattr(options, key, state.plain_name(getattr(options, key)))
            names += _matches(key, getattr(options, key), state)
    file: bytes = safetensors.numpy.save({name: to_wire(name, state[name]) for name in names})
    return file


def _parse_config(name: str, op: Mapping[str, Mapping[str, Any]]) -> Any:
    if len(op) != 1 or not all(key in _OPS and isinstance(op[key], Mapping) for key in op):
        raise InvalidArgumentError(
            f"got {dict(op)!r:.80}, expected one of {', '.join(_OPS)} with its options, "
            "such as dense={'weight': 'fc.weight'}"
        )
    [kind] = op
    options = dict(op[kind])
    try:
        for field in _OPS[kind].fields:
            if field.name in options and referent(field) == "JSON_FILE":
                options[field.name] = _json_text(f"{kind}.{field.name}", options[field.name])
        entry = json.dumps({"name": name, kind: options}, default=_plain)
        return json_format.Parse(entry, _Config())
    except (json_format.ParseError, TypeError) as error:
        raise InvalidArgumentError(" ".join(str(error).split())) from None


def _json_text(key: str, config: Any) -> Any:
    """Returns a config as JSON text. It may be given as a dict, as text or as a file's path."""
    if isinstance(config, Mapping):
        if key == "predictor.generation_config" and _has_lost_its_predictor(config):
            raise InvalidArgumentError(
                f"{key}: got the settings of the talker or backbone alone, "
                "expected the checkpoint's generation_config.json"
            )
        return json.dumps(dict(config), default=_plain)
    is_path = isinstance(config, str) and config and not config.lstrip().startswith("{")
    if not is_path and not isinstance(config, os.PathLike):
        return config
    try:
        return json.dumps(json.loads(Path(config).read_bytes()))
    except (OSError, ValueError) as error:
        raise InvalidArgumentError(f"{key}: cannot read {str(config)!r:.200}: {error}") from None


def _has_lost_its_predictor(settings: Mapping[str, Any]) -> bool:
    """Whether these settings came from a loaded model, and so lack its predictor's.

    transformers moves CSM's depth decoder's settings out of a loaded model's generation_config, and
    what is left would read as greedy. Such a dict differs from a file in holding every default.
    """
    return {"num_beams", "typical_p"} <= settings.keys() and not any(
        name.startswith(("subtalker_", "depth_decoder_")) for name in settings
    )


def _require_generation_config(text: str) -> None:
    if not text:
        raise InvalidArgumentError(
            "predictor.generation_config: missing, and a state dict does not say how its model "
            "samples; give the path of the checkpoint's generation_config.json, or its contents, "
            "or {} for the defaults of the model's own code"
        )


def _plain(value: Any) -> Any:
    """Converts NumPy's and torch's numbers to Python's, which JSON can hold."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"got the option {value!r:.80}, expected a string, a number or a list")
    return value.tolist()


def _references(options: Any) -> Iterator[tuple[Any, str]]:
    """Yields each option that names a tensor, as its message and the field's name."""
    for field, value in options.ListFields():
        if referent(field) in ("TENSOR", "MAIN_TENSOR"):
            yield options, field.name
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
    # The table is 269 MB in bf16, so it is sent only once if the two names share it.
    tables = [
        to_numpy(name, tensors[name])
        for name in (_CSM_TABLE, _CSM_BACKBONE_TABLE)
        if name in tensors
    ]
    tied = len(tables) == 2 and np.may_share_memory(tables[0], tables[1])
    return names if tied or _CSM_BACKBONE_TABLE not in tensors else [*names, _CSM_BACKBONE_TABLE]


def _codec_names(options: Any, tensors: Mapping[str, ArrayLike]) -> list[str]:
    if not options.config:
        raise InvalidArgumentError(
            "codec.config: missing; give the path of the checkpoint's config.json, or its contents"
        )
    return [name for name in tensors if not name.startswith(_ENCODER_PREFIXES)]


def _matches(key: str, reference: str, state: StateDict) -> list[str]:
    pattern = re.compile("[0-9]+".join(map(re.escape, reference.split("*"))))
    names = list(state)
    if unfoldable := next(filter(pattern.fullmatch, state.unfoldable), None):
        raise InvalidArgumentError(f"{key}: {unfoldable!r} is parametrised; {HOW_TO_FOLD}")
    if matches := list(filter(pattern.fullmatch, names)):
        return matches
    nearest = difflib.get_close_matches(reference, names, cutoff=0)
    raise NotFoundError(f"{key}: no tensor matches {reference!r}; the nearest names are {nearest}")
