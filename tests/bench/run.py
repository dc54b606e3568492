"""Measures Lanewise beside its peers and writes build/bench.json; see docs/performance.md."""

import argparse
import importlib
import importlib.metadata
import json
import multiprocessing
import os
import platform
import re
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean

from native import BUILD, Bench
from timing import Case, Row, Timer

SUITES = [
    "heads",
    "dense",
    "depthwise",
    "sparse",
    "vector",
    "rpc",
    "chain",
    "frame",
    "conv",
    "voice",
    "parts",
    "codec",
    "listeners",
    "speech",
]
RESULTS = BUILD / "bench.json"
PEERS = ["onnxruntime", "openvino", "torch", "numpy"]


def record(row: Row) -> None:
    """Writes `row` to the results file right away, replacing any earlier row for the same case."""
    rows = json.loads(RESULTS.read_text()) if RESULTS.exists() else []
    by_case = {(each["suite"], each["case"], each["threads"]): each for each in [*rows, row]}
    RESULTS.write_text(json.dumps(list(by_case.values()), indent=1) + "\n")


def cpu_name() -> str:
    """Returns the CPU's name and model numbers, since VMs give several generations one name."""
    info = dict(re.findall(r"(.+?)\t*: (.*)", Path("/proc/cpuinfo").read_text()))
    numbers = [f"{key} {info[key]}" for key in ("cpu family", "model", "CPU part") if key in info]
    return ", ".join([info.get("model name", platform.machine()), *numbers])


def run_suite(suite: str, args: argparse.Namespace, threads: int) -> None:
    importlib.import_module("torch").set_grad_enabled(False)
    bench = Bench(args.isa, threads)
    timer = Timer(bench)
    setting = {"cpu": cpu_name(), "isa": bench.isa}
    setting["versions"] = ", ".join(f"{peer} {importlib.metadata.version(peer)}" for peer in PEERS)
    print(f"\n{threads} thread(s); " + "; ".join(setting.values()))
    print(f"{'case':66} {'ours us':>9} {'peer us':>9} {'ratio':>6} {'limit us':>9}  peer")
    module = importlib.import_module(f"{suite}_suite")
    ratios: dict[str, list[float]] = {}
    rows: list[Row] = []
    for name, build in module.cases(bench):
        if not re.search(args.only, name):
            continue
        case = build()
        row = {"suite": suite, "case": name} | (
            timer.measure(case) if isinstance(case, Case) else case
        )
        print(
            f"{suite + ': ' + name:66} {row['ours_us']:9.1f} {row['peer_us']:9.1f} "
            f"{row['peer_us'] / row['ours_us']:5.2f}x {row['limit_us']:9.1f}  {row['peer']}",
            *(f"[{key} {value}]" for key, value in (row["references_us"] | row["notes"]).items()),
            flush=True,
        )
        row["ratios"] = {"the fastest peer": row["peer_us"] / row["ours_us"]}
        if hasattr(module, "comparisons"):
            row["ratios"] |= module.comparisons(row)
        record(row | setting)
        rows.append(row)
        for against, ratio in row["ratios"].items():
            ratios.setdefault(against, []).append(ratio)
    if rows and hasattr(module, "summary"):
        print(f"{suite}, {module.summary(rows)}", flush=True)
    for against, each in ratios.items():
        print(
            f"{suite}, against {against}: geometric mean {geometric_mean(each):.2f}x, "
            f"worst {min(each):.2f}x",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"by default, all: {' '.join(SUITES)}")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to run")
    parser.add_argument("--threads", type=int, action="append", help="by default, 1 and then 2")
    parser.add_argument("--isa", default="auto", help="avx2 limits oneDNN and so OpenVINO too")
    args = parser.parse_args()
    if unknown := [suite for suite in args.suites if suite not in SUITES]:
        parser.error(f"got the suite {unknown[0]!r}, expected one of: {' '.join(SUITES)}")
    for name in ["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"]:
        os.environ.pop(name, None)
    if args.isa == "avx2":
        # ONNX Runtime has no such setting, and goes on using the best that the CPU has.
        os.environ.update(ONEDNN_MAX_CPU_ISA="AVX2")
    # Our weights ask for huge pages, so the peers' get them too.
    os.environ.update(GLIBC_TUNABLES="glibc.malloc.hugetlb=1", THP_MEM_ALLOC_ENABLE="1")
    os.environ.update(no_grpc_proxy="127.0.0.1")
    failed = []
    for threads in args.threads or [1, 2]:
        for name in ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"]:
            os.environ[name] = str(threads)
        for suite in args.suites or SUITES:
            # Each run has a process of its own. The peers read their thread counts when they load,
            # and the suites need different versions of transformers.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                error = process.submit(run_suite, suite, args, threads).exception()
            if error:
                traceback.print_exception(error)
                failed.append(f"{suite} with {threads} thread(s)")
    print(f"\nWrote {RESULTS}")
    if failed:
        sys.exit(f"These suites failed, and their errors are above: {', '.join(failed)}")


if __name__ == "__main__":
    main()
