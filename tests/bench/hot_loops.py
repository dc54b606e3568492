"""Lists the multiply loops of kernel objects: size, independent accumulators and spills.

usage: hot_loops.py OBJDUMP OBJECT... [--max-spills N]
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass

MULTIPLY = re.compile(r"(fmla|sdot|smmla|smull2?|smlal2?|vfmadd\w+|vpdpbusd|vpmadd\w+)\s")
BRANCH = re.compile(r"(?:b\.\w+|cbn?z|j(?!mp)\w+)\s+(?:\w+, )?([0-9a-f]+) <")
# A vector register moved to or from the stack.
SPILL = re.compile(r"(ldu?r|stu?r|ldp|stp)\s+q\d+.*\[sp|[xyz]mm\d.*\[r[sb]p[+\-\]]|\[r[sb]p.*mm\d")


@dataclass
class Loop:
    function: str
    instructions: list[str]

    def multiplies(self) -> list[str]:
        return [text for text in self.instructions if MULTIPLY.match(text)]

    def accumulators(self) -> int:
        return len({text.split()[1].split(",")[0] for text in self.multiplies()})

    def spills(self) -> int:
        return sum(1 for text in self.instructions if SPILL.search(text))


def innermost_loops(listing: str) -> Iterator[Loop]:
    for match in re.finditer(r"^[0-9a-f]+ <(.*)>:\n((?:.+\n)+)", listing, re.MULTILINE):
        name = re.sub(r"lanewise::|simd::|\(anonymous namespace\)::|^void ", "", match[1])
        lines = re.findall(r"^\s*([0-9a-f]+):\s+(.*)$", match[2], re.MULTILINE)
        code = [(int(address, 16), text) for address, text in lines]
        last_loop_end = -1
        for address, text in code:
            branch = BRANCH.match(text)
            if branch and last_loop_end < (start := int(branch[1], 16)) <= address:
                body = [text for at, text in code if start <= at <= address]
                if not any(text.startswith("ret") for text in body):
                    yield Loop(name.split("(")[0], body)
                    last_loop_end = address


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("objdump")
    parser.add_argument("objects", nargs="+")
    parser.add_argument("--max-spills", type=int, help="list only loops with more, and fail on any")
    args = parser.parse_args()
    syntax = [] if "aarch64" in args.objdump else ["-Mintel"]
    listing = subprocess.check_output(
        [args.objdump, "-dC", "--no-show-raw-insn", *syntax, *args.objects], text=True
    )
    loops = [loop for loop in innermost_loops(listing) if loop.multiplies()]
    print(f"{'function':48} instructions multiplies destinations spills")
    if not loops:
        sys.exit("no multiply loop found")
    if args.max_spills is not None:
        loops = [loop for loop in loops if loop.spills() > args.max_spills]
    for loop in sorted(loops, key=lambda loop: loop.function):
        print(
            f"{loop.function[:48]:48} {len(loop.instructions):12} {len(loop.multiplies()):10}"
            f" {loop.accumulators():12} {loop.spills():6}"
        )
    return int(args.max_spills is not None and bool(loops))


if __name__ == "__main__":
    sys.exit(main())
