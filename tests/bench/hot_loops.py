"""Lists the multiply loops of kernel objects: size, independent accumulators and spills.

usage: hot_loops.py OBJDUMP OBJECT... [--max-spills N]
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

MULTIPLY = re.compile(r"(fmla|sdot|smmla|smull2?|smlal2?|vfmadd\w+|vpdpbusd|vpmadd\w+)\s")
BRANCH = re.compile(r"(?:b\.\w+|cbn?z|j(?!mp)\w+)\s+(?:\w+, )?([0-9a-f]+) <")
# A vector register moved to or from the stack.
SPILL = re.compile(r"(ldu?r|stu?r|ldp|stp)\s+q\d+.*\[sp|[xyz]mm\d.*\[r[sb]p[+\-\]]|\[r[sb]p.*mm\d")


@dataclass
class Loop:
    function: str
    instructions: list[str]
    span: range  # The addresses of its instructions.
    depth: int = 0  # How many levels of multiply loops it holds.

    def multiplies(self) -> list[str]:
        return [text for text in self.instructions if MULTIPLY.match(text)]

    def accumulators(self) -> int:
        return len({text.split()[1].split(",")[0] for text in self.multiplies()})

    def spills(self) -> int:
        return sum(1 for text in self.instructions if SPILL.search(text))

    def allowance(self) -> int:
        """Returns the spills allowed. An FFT needs a few: its values outnumber the registers."""
        return len(self.instructions) // 16 if "Fft<" in self.function else 0


def disassemble(objdump: str, objects: Sequence[str | Path]) -> str:
    syntax = [] if "aarch64" in objdump else ["-Mintel"]
    command = [objdump, "-dC", "--no-show-raw-insn", *syntax, *map(str, objects)]
    return subprocess.check_output(command, text=True)


def loops_in(function: str, code: dict[int, str]) -> Iterator[Loop]:
    """A loop runs from a backward branch's target to the branch."""
    found: list[Loop] = []
    for end, text in code.items():
        branch = BRANCH.match(text)
        if not branch:
            continue
        span = range(int(branch[1], 16), end + 1)
        loop = Loop(function, [code[at] for at in code if at in span], span)
        if not loop.multiplies() or any(text.startswith("ret") for text in loop.instructions):
            continue
        inner = [each for each in found if each.span[-1] in span]
        # A backward branch into an earlier loop is not a new loop. It only returns from code that
        # the compiler moved out of line.
        if all(each.span.start > span.start for each in inner):
            loop.depth = max((each.depth + 1 for each in inner), default=0)
            found.append(loop)
            yield loop


def multiply_loops(listing: str) -> Iterator[Loop]:
    for match in re.finditer(r"^[0-9a-f]+ <(.*)>:\n((?:.+\n)+)", listing, re.MULTILINE):
        name = re.sub(r"lanewise::|simd::|\(anonymous namespace\)::|^void ", "", match[1])
        lines = re.findall(r"^\s*([0-9a-f]+):\s+(.*)$", match[2], re.MULTILINE)
        yield from loops_in(name.split("(")[0], {int(at, 16): text for at, text in lines})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("objdump")
    parser.add_argument("objects", nargs="+")
    parser.add_argument("--max-spills", type=int, help="list only loops with more, and fail on any")
    args = parser.parse_args()
    listing = disassemble(args.objdump, args.objects)
    loops = [loop for loop in multiply_loops(listing) if loop.depth == 0]
    print(f"{'function':48} instructions multiplies destinations spills")
    if not loops:
        sys.exit("no multiply loop found")
    if args.max_spills is not None:
        loops = [loop for loop in loops if loop.spills() > args.max_spills + loop.allowance()]
    for loop in sorted(loops, key=lambda loop: loop.function):
        print(
            f"{loop.function[:48]:48} {len(loop.instructions):12} {len(loop.multiplies()):10}"
            f" {loop.accumulators():12} {loop.spills():6}"
        )
    return int(args.max_spills is not None and bool(loops))


if __name__ == "__main__":
    sys.exit(main())
