"""Runs clang-tidy on every source file, skipping those whose exact inputs have passed before.

usage: tidy.py NATIVE_BUILD ARM64_BUILD [changed]. From the second it takes only what differs on
ARM64. With "changed" it takes only the changed sources, and one that includes each changed file.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "lanewise" / "tidy"
# Earlier versions also check all of the libraries' headers, and take five times as long.
TIDY = "clang-tidy-22"
SETTINGS = subprocess.check_output([TIDY, "--version"]) + (ROOT / ".clang-tidy").read_bytes()


def commands(build: str, pattern: str) -> list[list[str]]:
    """The project's own compiler calls that match `pattern`, without their outputs."""
    found = []
    for entry in json.loads((Path(build) / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        if not entry["file"].endswith(".pb.cc") and re.search(pattern, entry["command"]):
            found.append([*words[: words.index("-o")], entry["file"]])
    return found


@functools.cache
def inputs_of(*command: str) -> list[Path]:
    rule = subprocess.check_output([*command, "-M"], text=True)
    return [Path(name).resolve() for name in shlex.split(rule.replace("\\\n", " "))[1:]]


def git(*arguments: str) -> list[str]:
    result = subprocess.run(["git", *arguments], capture_output=True, text=True, check=False)
    return result.stdout.splitlines() if result.returncode == 0 else []


def changed_files() -> set[Path] | None:
    """Returns the files changed since the main branch, or None if git cannot tell.

    On the main branch itself, they are those changed in the day up to its last commit.
    """
    bases = git("merge-base", "HEAD", "origin/main") or git("merge-base", "HEAD", "main")
    if bases and bases == git("rev-parse", "HEAD"):
        # The last commit alone would not do, since one push may bring many.
        day_before = int(git("log", "-1", "--format=%ct")[0]) - 24 * 3600
        bases = git("rev-list", "-1", f"--before={day_before}", "HEAD")
    if not bases:
        return None
    names = git("diff", "--name-only", bases[0]) + git("ls-files", "--others", "--exclude-standard")
    return {ROOT / name for name in names}


def covering(work: list[list[str]], changed: set[Path]) -> list[list[str]]:
    chosen = [command for command in work if Path(command[-1]) in changed]
    included = {path for path in changed if path.suffix in (".h", ".cc") and path.exists()}
    for command in chosen + work:
        if included and not included.isdisjoint(inputs_of(*command)):
            included.difference_update(inputs_of(*command))
            chosen += [command] * (command not in chosen)
    return chosen


def stamp_for(command: list[str]) -> Path:
    digest = hashlib.sha256(SETTINGS + " ".join(command).replace(str(ROOT), "").encode())
    for path in inputs_of(*command):
        digest.update(path.read_bytes())
    return CACHE / digest.hexdigest()


def passes(command: list[str]) -> bool:
    stamp = stamp_for(command)
    if stamp.exists():
        return True
    compiler, *flags, source = command
    flags = [flag for flag in flags if not flag.endswith("schedule-insns")]  # GCC's own.
    # SIMDe builds its literals in macros, so there is no line on which to suppress this check.
    checks = "-readability-uppercase-literal-suffix" if "-DLANEWISE_EMULATE_AVX512" in flags else ""
    if "aarch64" in compiler:
        flags.append("--target=aarch64-linux-gnu")
    result = subprocess.run(
        [TIDY, "--quiet", f"--checks={checks}", source, "--", *flags],
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    CACHE.mkdir(parents=True, exist_ok=True)
    # One emulated body covers the emulation header; the others would only repeat the real ones.
    work = commands(sys.argv[1], r"^(?!.*EMULATE_AVX512.*ops/(?!values))")
    work += commands(sys.argv[2], r"LANEWISE_ISA=neon|detect\.cc|common_runtime")
    # Each of these instruction sets differs from the next only in a few lines of a header, so of
    # the ops that both compile they are checked on sparse alone.
    repeated = re.compile(r"ISA=(avx512|neon|neondot) .*ops/(gemm|heads)/")
    work = [command for command in work if not repeated.search(" ".join(command))]
    total = len(work)
    if sys.argv[3:] == ["changed"] and (changed := changed_files()) is not None:
        work = covering(work, changed)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(passes, work)).count(False)
    print(f"clang-tidy: {len(work)} of {total} files, {failures} with findings")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
