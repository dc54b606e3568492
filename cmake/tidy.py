"""Runs clang-tidy on every source file, skipping those whose exact inputs have passed before.

usage: tidy.py NATIVE_BUILD ARM64_BUILD. From the second it takes only what differs on ARM64.
"""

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
SETTINGS = (
    subprocess.check_output(["clang-tidy", "--version"]) + (ROOT / ".clang-tidy").read_bytes()
)


def commands(build: str, pattern: str) -> list[list[str]]:
    """The project's own compiler calls that match `pattern`, without their outputs."""
    found = []
    for entry in json.loads((Path(build) / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        if not entry["file"].endswith(".pb.cc") and re.search(pattern, entry["command"]):
            found.append([*words[: words.index("-o")], entry["file"]])
    return found


def stamp_for(command: list[str]) -> Path:
    rule = subprocess.check_output([*command, "-M"], text=True)
    digest = hashlib.sha256(SETTINGS + " ".join(command).replace(str(ROOT), "").encode())
    for name in shlex.split(rule.replace("\\\n", " "))[1:]:
        digest.update(Path(name).read_bytes())
    return CACHE / digest.hexdigest()


def passes(command: list[str]) -> bool:
    stamp = stamp_for(command)
    if stamp.exists():
        return True
    compiler, *flags, source = command
    # clang-tidy 14 does not know the first, and crashes in libstdc++'s headers with the second.
    flags = [flag for flag in flags if flag not in ("-fno-schedule-insns", "-std=c++2b")]
    # SIMDe pastes its literals together, so the finding has no place to be suppressed at.
    checks = "-readability-uppercase-literal-suffix" if "-DLANEWISE_EMULATE_AVX512" in flags else ""
    if "aarch64" in compiler:
        flags.append("--target=aarch64-linux-gnu")
    result = subprocess.run(
        ["clang-tidy", "--quiet", f"--checks={checks}", source, "--", *flags],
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
    work += commands(sys.argv[2], r"LANEWISE_ISA=neon|detect\.cc|thread_pool\.cc")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(passes, work)).count(False)
    print(f"clang-tidy: {len(work)} files, {failures} with findings")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
