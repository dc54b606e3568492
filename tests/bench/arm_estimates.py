"""Estimates, with llvm-mca, how near the NEON kernels' loops come to each Neoverse core's peak.

Nothing is run: llvm-mca simulates a loop's instructions, with every load hitting the L1 cache.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hot_loops import Loop, disassemble, multiply_loops

BUILD = Path(__file__).resolve().parents[2] / "build"
LLVM = "22"  # Old ones lend these cores the Cortex-A57's model, and the models still change.
ITERATIONS = 200
ARITHMETIC = re.compile(r"f(add|sub|mul|mla|mls|max|maxnm)\s+v")


@dataclass(frozen=True)
class Core:
    name: str
    isa: str  # The set that it chooses.
    peak: int  # 128-bit FMLA, SDOT or SMMLA instructions a cycle.
    dispatch: int  # Operations a cycle in Arm's guide. LLVM's own figure is tuned for compiling.
    loads: int  # Vector registers that it can load in a cycle.


CORES = [
    Core("N1", "neondot", peak=2, dispatch=4, loads=2),
    Core("V1", "neoni8mm", peak=4, dispatch=8, loads=3),
    Core("V2", "neoni8mm", peak=4, dispatch=8, loads=3),
]


@dataclass(frozen=True)
class Kernel:
    name: str
    op: str
    function: str
    with_i8mm: str = ""  # Where that set calls another function.
    depth: int = 0  # 1 where the innermost loop runs only once.
    transform: bool = False  # It is mostly additions, which then count as its work too.

    def work(self, loop: Loop) -> int:
        if self.transform:
            return sum(1 for text in loop.instructions if ARITHMETIC.match(text))
        return len(loop.multiplies())


KERNELS = [
    Kernel("Convolution, products", "gemm", "MultiplyPlaneTiles<6, 1>"),
    Kernel("Convolution, into Winograd", "conv", "ForwardStrip<Winograd>", transform=True),
    Kernel("Convolution, out of Winograd", "conv", "BackwardStrip<Winograd>", transform=True),
    Kernel("Convolution, into FFT 16", "conv", "ForwardStrip<Fft<16> >", transform=True),
    Kernel("Convolution, out of FFT 16", "conv", "BackwardStrip<Fft<16> >", transform=True),
    Kernel("Convolution, into FFT 32", "conv", "ForwardStrip<Fft<32> >", transform=True),
    Kernel("Convolution, out of FFT 32", "conv", "BackwardStrip<Fft<32> >", transform=True),
    Kernel("Dense and matmul, f32", "gemm", "MultiplyTile<float, 6, 1>"),
    Kernel("Dense, bf16", "gemm", "MultiplyTile<BF16, 6, 1>"),
    Kernel("Dense, f16", "gemm", "MultiplyTile<F16, 6, 1>"),
    Kernel(
        "Dense, int8",
        "gemm",
        "ByteTile<4, SingleDot, 1, 16>",
        "ByteTile<4, BatchDot, 1, 8>",
    ),
    Kernel(
        "Screen, 16 queries",
        "heads",
        "ByteTile<3, SingleDot, 1, 16>",
        "ByteTile<3, BatchDot, 1, 8>",
    ),
    Kernel("Full scan, many queries", "heads", "ScanTile<float, 2, 3>"),
    Kernel("Matmul, 4 to 16 rows", "matmul", "AddRowsOfB<8>"),
    Kernel("Matmul, 4 rows, b transposed", "matmul", "AddPatch<4>"),
    Kernel("Sparse, 16 rows", "sparse", "MultiplyBandOf<4>"),
    Kernel("Depthwise, 7 taps, channels last", "depthwise", "ConvolveSweep<7>"),
    Kernel("Depthwise, 3 x 3, channels last", "depthwise", "ConvolvePixelBand<1, 7>"),
    Kernel(
        "Depthwise, 1-D, channels first", "depthwise", "ConvolveRowsWith<HeldTaps<7, 0, true> >"
    ),
    Kernel("Depthwise, 3 x 3, channels first", "depthwise", "ConvolveBands<1, 7>"),
    Kernel("Dense, f32, one row", "gemm", "MultiplyTile<float, 1, 6>"),
    Kernel("Dense, bf16, one row", "gemm", "MultiplyTile<BF16, 1, 6>"),
    Kernel("Matmul, one row", "matmul", "AddRowsOfBToOne<8>"),
    Kernel("Dense, int8, one row", "gemm", "ByteTile<4, SingleDot, 8, 1>"),
    Kernel("Screen, one query", "heads", "ByteTile<3, SingleDot, 8, 1>"),
    Kernel("Screen's second pass", "heads", "FineBounds"),
    Kernel("Full scan, one query", "heads", "ScanTile<float, 4, 1>"),
    Kernel("Sparse, one row", "sparse", "GatherBandOf<256>"),
]


@cache
def llvm_mca() -> Path:
    prefix = BUILD / f"conda-llvm-{LLVM}"
    program = prefix / "bin" / "llvm-mca"
    if not program.exists():
        if not shutil.which("micromamba"):
            sys.exit(f"install micromamba, or else link LLVM {LLVM}'s llvm-mca as {program}")
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", str(prefix)]
        channel = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run([*create, *channel, f"llvm-tools={LLVM}"], check=True, stdout=sys.stderr)
    return program


@cache
def compile_commands() -> str:
    return (BUILD / "arm64" / "compile_commands.json").read_text()


@cache
def loops_of(isa: str, op: str) -> list[Loop]:
    """Lists an op's loops. An op that multiplies no bytes runs plain NEON's in every set."""
    own, plain = (f"lanewise_{each}.dir/ops/{op}/body/table.cc.o" for each in (isa, "neon"))
    name = own if own in compile_commands() else plain
    body = BUILD / "arm64" / "kernels" / "CMakeFiles" / name
    return list(multiply_loops(disassemble("aarch64-linux-gnu-objdump", [body])))


def steady_loop(kernel: Kernel, isa: str) -> Loop:
    """The one with the most multiplies, since the others are for ragged ends."""
    function = kernel.with_i8mm if kernel.with_i8mm and isa == "neoni8mm" else kernel.function
    loops = [
        loop
        for loop in loops_of(isa, kernel.op)
        if (loop.function, loop.depth) == (function, kernel.depth)
    ]
    if not loops:
        sys.exit(f"{isa} has no loop in {function}: update KERNELS in {__file__}")
    return max(loops, key=lambda loop: (len(loop.multiplies()), len(loop.instructions)))


def share_of_peak(instructions: list[str], multiplies: int, core: Core, dispatch: int) -> float:
    """A `dispatch` of 0 is the model's own. Branches fall through, so every instruction counts."""
    lines = [re.sub(r"[0-9a-f]+ <.*", "top", text) for text in instructions]
    command = [str(llvm_mca()), "-mtriple=aarch64", f"-mcpu=neoverse-{core.name.lower()}", "-json"]
    command += [f"-dispatch={dispatch}", f"-iterations={ITERATIONS}", "-resource-pressure=false"]
    report = subprocess.check_output(command, input="\n".join(["top:", *lines, ""]), text=True)
    cycles: int = json.loads(report)["CodeRegions"][0]["SummaryView"]["TotalCycles"]
    return multiplies * ITERATIONS / cycles / core.peak


def check_peak(core: Core) -> None:
    """Loops of nothing but multiplies must reach the stated peak, and no more."""
    forms = ["fmla v{}.4s, v30.4s, v31.4s", "sdot v{}.4s, v30.16b, v31.16b"]
    if core.isa == "neoni8mm":
        forms.append("smmla v{}.4s, v30.16b, v31.16b")
    for form in forms:
        share = share_of_peak([form.format(i) for i in range(24)], 24, core, 0)
        if abs(share - 1) > 0.02:
            sys.exit(f"llvm-mca's {core.name} runs {form.split()[0]} at {share:.0%} of the peak")


def load_slots(instruction: str) -> int:
    """One for each vector that is loaded, and one for a prefetch, which takes the same pipes."""
    if re.match(r"ldu?r\s+[qds]\d|ldp\s+[ds]\d|ld1r\s|prfu?m\s", instruction):
        return 1
    if re.match(r"ldp\s+q\d", instruction):
        return 2
    if not (listed := re.match(r"ld\d\s+\{(.*)\}", instruction)):
        return 0
    numbers = [int(number) for number in re.findall(r"v(\d+)", listed[1])]
    return (numbers[-1] - numbers[0]) % 32 + 1


def estimate(kernel: Kernel, core: Core) -> str:
    loop = steady_loop(kernel, core.isa)
    work = kernel.work(loop)
    own, arms = (
        f"{share_of_peak(loop.instructions, work, core, dispatch):.0%}"
        for dispatch in (0, core.dispatch)
    )
    cell = own if own == arms else f"{own} ({arms})"
    load_limit = work * core.loads / core.peak / sum(map(load_slots, loop.instructions))
    return f"{cell} of {load_limit:.0%}" if load_limit < 1 else cell


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench arm", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="the kernels to estimate")
    args = parser.parse_args()
    kernels = [kernel for kernel in KERNELS if re.search(args.only, kernel.name)]
    if not kernels:
        parser.error(f"no kernel's name matches {args.only!r}")
    for core in CORES:
        check_peak(core)
    print(f"Estimates by llvm-mca {LLVM}, not timings: multiplies a cycle as a share of the peak.")
    print("In brackets, where it differs: with the dispatch width that Arm gives.")
    print('After "of": the most that its loads and prefetches allow, if that is under the peak.\n')
    print("| Loop | Destinations | Spills | " + " | ".join(core.name for core in CORES) + " |")
    print("|---|" + "--:|" * (2 + len(CORES)))
    for each in kernels:
        loops = [steady_loop(each, core.isa) for core in CORES]
        destinations = min(loop.accumulators() for loop in loops)
        spills = max(loop.spills() for loop in loops)
        shares = " | ".join(estimate(each, core) for core in CORES)
        print(f"| {each.name} | {destinations} | {spills} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
