"""Holds equal the settings that both C++ and the Python package state.

The pure client is built without the C++ sources, so it cannot take them from there.
"""

import re
from pathlib import Path

import pytest

from lanewise import _method, _pipe, _settings, _upload, _wire, ops

ROOT = Path(__file__).resolve().parents[2]
CONSTANT = re.compile(r"constexpr [\w:]+ (k\w+)(?: = (.+);|\((\d+)\);)")


def value_of(expression, known):
    """The value of a C++ expression in integers, which may use the constants in `known`."""
    return eval(re.sub(r"int64_t|size_t|[{}']", "", expression), {}, known)


def constant(file, name):
    """The value of an integer constant in a C++ file."""
    found = {key: a or b for key, a, b in CONSTANT.findall((ROOT / file).read_text())}
    used = {other: constant(file, other) for other in re.findall(r"\bk[A-Z]\w+", found[name])}
    return value_of(found[name], used)


@pytest.mark.parametrize(
    ("file", "name", "in_python"),
    [
        ("proto/wire.h", "kMaxMessageBytes", _wire.MAX_MESSAGE_BYTES),
        ("proto/stream_window.h", "kStreamWindowCalls", _pipe._MOST_SENT),
        ("client/stream_transport.cc", "kMostSentBytes", _pipe._MOST_SENT_BYTES),
        ("client/channel.h", "kFirstBackoff", _settings.FIRST_BACKOFF * 1000),
        ("client/channel.h", "kLongestBackoff", _settings.MAX_BACKOFF * 1000),
        ("client/channel.h", "kBackoffFactor", _settings.BACKOFF_FACTOR),
        ("client/channel.cc", "kMostAttempts", _settings._MOST_ATTEMPTS),
        ("kernels/base/sampling.h", "kFreshSeedsEnd", _method._LAST_FRESH_SEED + 1),
        ("kernels/base/sampling.h", "kFirstFreshSeed", _method._LAST_FRESH_SEED + 1 - 2**44),
    ],
)
def test_a_constant_is_the_same_in_both_languages(file, name, in_python):
    assert constant(file, name) == in_python


def test_both_clients_give_grpc_the_same_channel_arguments():
    source = (ROOT / "client/channel.cc").read_text()
    known = {"kMaxMessageBytes": _wire.MAX_MESSAGE_BYTES}
    in_cpp = {
        key.upper().replace(".", "_"): value_of(value, known)
        for key, value in re.findall(r'\{"?(?:GRPC_ARG_|grpc\.)([\w.]+)"?, ([\w\' *]+)\}', source)
    }
    in_python = {
        key.removeprefix("grpc.").upper().replace(".", "_"): value
        for key, value in _settings._CHANNEL_OPTIONS.items()
    }
    assert in_cpp == in_python


def test_both_clients_keep_f64_for_the_same_models():
    [rule] = re.findall(r"takes_f64 =([^;]+);", (ROOT / "client/cli/call_input.cc").read_text())
    assert tuple(re.findall(r'"(.+?)"', rule)) == ops._TAKE_F64


def test_an_uploaded_predictor_has_every_tensor_that_the_server_looks_for():
    source = (ROOT / "server/models/predictor/tensors.cc").read_text()
    names = set(re.findall(r'"((?:talker|depth_decoder|backbone_model)\.[\w.]*)"', source))
    assert _upload._CSM_TABLE in names
    others = {name for name in names if not name.startswith(_upload._PREDICTOR_PREFIXES)}
    assert others == {_upload._CSM_BACKBONE_TABLE}


def test_the_package_has_the_version_of_the_programs():
    [version] = re.findall(
        r"project\(lanewise VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text()
    )
    assert f'\nversion = "{version}"\n' in (ROOT / "client/python/pyproject.toml").read_text()
