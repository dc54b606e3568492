"""The wheels in build/wheels, and installing from a git URL."""

import os
import shutil
import sys
import wave
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphs import sentence, small_voice
from harness import ARCH, NATIVE_BIN, output, run, serve

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"
LOADERS = {"x86_64": "ld-linux-x86-64.so.2", "aarch64": "ld-linux-aarch64.so.1"}
each_wheel = pytest.mark.parametrize("arch", sorted({ARCH, "aarch64"}))
SESSION = """
import sys, lanewise
feed = {"input": [[1]], "input_lengths": [1], "scales": [0, 2], "sid": [0]}
print(lanewise.Session(sys.argv[1]).run(None, feed)[0].shape)
"""
# A stand-in for the project's CMakeLists.txt that saves minutes of compiling. It has the same
# targets, but installs programs that are already built.
READY_MADE = """
cmake_minimum_required(VERSION 3.25)
project(lanewise NONE)
foreach(name lanewise-server lanewise)
  add_custom_target(${name} ${CMAKE_COMMAND} -E copy "%s/${name}" made/${name})
  install(PROGRAMS ${PROJECT_BINARY_DIR}/made/${name} TYPE BIN COMPONENT Runtime)
endforeach()
"""


def wheel_for(arch):
    [wheel] = BUILD.glob(f"wheels/lanewise-*-manylinux_*_{arch}.whl")
    return wheel


@pytest.fixture
def model(tmp_path):
    onnx.save(small_voice(), path := tmp_path / "voice.onnx")
    return path


@pytest.fixture
def in_venv(tmp_path):
    """Returns a function that runs a command with only a new venv and the `tools` on PATH."""
    output(sys.executable, "-m", "venv", tmp_path / "venv")
    folder = tmp_path / "venv" / "bin"

    def call(*command, tools=(), how=output):
        for tool in tools:
            (folder / tool).symlink_to(shutil.which(tool))
        return how(*command, env=os.environ | {"PATH": str(folder), "PYTHONPATH": ""}, cwd=tmp_path)

    return call


@each_wheel
def test_its_tag_size_and_contents(arch):
    wheel = wheel_for(arch)
    tag = wheel.stem.rpartition("-")[2]
    report = " ".join(output(BUILD / "venv-wheels/bin/auditwheel", "show", wheel).split())
    assert f'consistent with the following platform tag: "{tag}"' in report
    assert wheel.stat().st_size <= 25e6
    names = zipfile.ZipFile(wheel).namelist()
    assert "lanewise/licenses/libssl3" in names
    assert not [name for name in names if "espeak" in name]


@each_wheel
def test_its_programs_need_only_another_distributions_runtime(arch, model, tmp_path):
    zipfile.ZipFile(wheel_for(arch)).extractall(tmp_path)
    libraries = BUILD / f"runtime-{arch}/usr/lib/{arch}-linux-gnu"
    emulator = [] if arch == ARCH else [f"qemu-{arch}"]
    loader = [*emulator, libraries / LOADERS[arch], "--inhibit-cache", "--library-path", libraries]
    client, server = (tmp_path / "lanewise/bin" / name for name in ("lanewise", "lanewise-server"))
    for program in client, server:
        listing = output(*loader, "--list", program).splitlines()
        loaded = [line.split()[2] for line in listing if "=>" in line]
        assert len(loaded) > 10
        assert [x for x in loaded if not x.startswith((str(tmp_path), str(libraries)))] == []
    with serve(None, model) as ours, serve(None, model, command=[*loader, server]) as wheels:
        assert "voice" in output(*loader, client, "models", "--target", wheels.address)
        replies = [x.infer("voice", {"seed": 1}, **sentence(9, noise=1)) for x in (ours, wheels)]
    np.testing.assert_array_equal(*(reply.as_numpy("output") for reply in replies))


def test_two_commands_give_a_wav_file(in_venv, model, tmp_path):
    in_venv("pip", "install", "--only-binary=:all:", f"{wheel_for(ARCH)}[speech]")
    in_venv("lanewise-speech", "say", "en_US-ljspeech-medium", "Hello, you.", "--output", "a.wav")
    with wave.open(str(tmp_path / "a.wav")) as file:
        assert file.getnframes() > file.getframerate() / 2
    assert in_venv("python", "-c", SESSION, model) == "(1, 1, 8)\n"
    assert in_venv("lanewise-server", "--version").strip() in wheel_for(ARCH).name
    assert "voice" in in_venv("lanewise", "check", model)


def test_from_git_it_builds_the_programs_or_says_what_is_missing(in_venv, model, tmp_path):
    repository = tmp_path / "repository"
    for part in "client/python", "cmake", "proto":
        shutil.copytree(ROOT / part, repository / part)
    for name in ".gitignore", "CMakeLists.txt", "pyproject.toml":
        shutil.copy(ROOT / name, repository)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in ["init"], ["add", "."], ["commit", "-m", "Test"]:
        output(*git, *command)

    install = ["pip", "install", f"git+file://{repository}"]
    for tools, cause in (["git", "bash"], "cmake is missing"), (["cmake", "uname", "ninja"], "CXX"):
        result = in_venv(*install, tools=tools, how=run)
        assert result.returncode == 1
        for expected in cause, "apt-get install libabsl-dev", "#subdirectory=client/python":
            assert expected in result.stderr

    (repository / "CMakeLists.txt").write_text(READY_MADE % NATIVE_BIN)
    output(*git, "commit", "--all", "-m", "Test")
    in_venv(*install)
    assert in_venv("python", "-c", SESSION, model) == "(1, 1, 8)\n"
    result = in_venv("lanewise-speech", "say", model, "Hi.", how=run)
    assert (result.returncode, "needs the extra lanewise[speech]" in result.stderr) == (1, True)
