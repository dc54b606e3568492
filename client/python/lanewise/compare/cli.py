"""Runs an ONNX file on Lanewise and on ONNX Runtime, with your own inputs.

It prints how well the outputs agree and both times. Where they differ, it finds the first node
that does. The exit status is 0 if they agree, 1 if they differ, and 2 if it could not tell.
"""

import argparse
import shutil
import signal
import statistics
import sys
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from .._arrays import Array
from ..errors import LanewiseError


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="lanewise-compare", description=__doc__)
    parser.add_argument("file", metavar="FILE.onnx", type=Path)
    parser.add_argument(
        "inputs", metavar="INPUT", nargs="*", help="NAME=FILE.npy, or a .npz of several"
    )
    parser.add_argument("--threads", metavar="N", type=int, default=1, help="for each (default 1)")
    parser.add_argument("--calls", metavar="N", type=int, default=3, help="to time (default 3)")
    parser.add_argument(
        "--decibels",
        metavar="DB",
        type=float,
        default=70,
        help="that count as agreeing (default 70)",
    )
    parser.add_argument(
        "--server", metavar="PROGRAM", default="lanewise-server", help="if it is not on PATH"
    )
    args = parser.parse_args()
    if args.threads < 1 or args.calls < 1:
        parser.error("--threads and --calls must be at least 1")
    if args.file.suffix != ".onnx" or not args.file.is_file():
        parser.error(f"{args.file} is not a file whose name ends in .onnx")
    if shutil.which(args.server) is None:
        parser.error(f"cannot find {args.server}; give its path with --server")
    try:
        args.feed = _read_inputs(args.inputs)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        parser.error(f"cannot read the inputs: {error}")
    return args


def _read_inputs(arguments: list[str]) -> dict[str, Array]:
    feed: dict[str, Array] = {}
    for argument in arguments:
        name, has_name, path = argument.partition("=")
        loaded = np.load(path if has_name else argument)
        if isinstance(loaded, np.ndarray) != bool(has_name):
            raise ValueError(f"got {argument}, expected NAME=FILE.npy or FILE.npz")
        feed.update({name: loaded} if has_name else loaded)
    return feed


def _seconds(session: Any, feed: dict[str, Array]) -> float:
    start = time.perf_counter()
    session.run(None, feed)
    return time.perf_counter() - start


def _compare(args: argparse.Namespace) -> bool:
    # These are imported late, so that --help works without the extra `compare`.
    from ._runtimes import Runtimes, agreement, blaming_onnx_runtime, decibels
    from ._search import Search

    runtimes, feed = Runtimes(args.server, args.threads), args.feed
    with runtimes.ours(args.file) as ours:
        found = ours.run(None, feed)
        theirs = runtimes.theirs(args.file)
        with blaming_onnx_runtime():
            expected = theirs.run(None, feed)
        turns = [(_seconds(ours, feed), _seconds(theirs, feed)) for _ in range(args.calls)]
    results = {v.name: pair for v, *pair in zip(ours.get_outputs(), expected, found, strict=True)}
    for name, pair in results.items():
        print(f"{name} {list(pair[1].shape)} {agreement(*pair)}")
    our_time, their_time = map(statistics.median, zip(*turns, strict=True))
    print(
        f"Lanewise takes {our_time * 1e3:.2f} ms and ONNX Runtime {their_time * 1e3:.2f} ms: "
        f"{their_time / our_time:.2f} times as fast, with --threads {args.threads}.",
        flush=True,
    )
    differing = [name for name, pair in results.items() if decibels(*pair) < args.decibels]
    if not differing:
        return True

    # Some models magnify rounding, and then no two runtimes agree.
    nudged = {
        k: (v * (1 + 1e-6)).astype(v.dtype) if v.dtype.kind == "f" else v for k, v in feed.items()
    }
    with blaming_onnx_runtime():
        [again] = theirs.run(differing[:1], nudged)
    if decibels(results[differing[0]][0], again) < args.decibels:
        itself = agreement(results[differing[0]][0], again)
        print(
            "The model is random or chaotic. With its inputs one part in a million larger, "
            f"ONNX Runtime's own {differing[0]} {itself}."
        )
    first = Search(args.file, feed, runtimes).first_difference(differing[0], args.decibels)
    if first is None:
        print("No node differs when its result is made an output.")
    else:
        print(f'The first node that differs is {first.op} "{first.name}", which {first.agreement}.')
    return False


def main() -> int:
    args = _parse()
    # SIGTERM raises KeyboardInterrupt, so that the server is stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return 0 if _compare(args) else 1
    except ModuleNotFoundError as error:
        message = f"needs the extra lanewise[compare], for {error.name}"
    except (LanewiseError, OSError) as error:
        message = str(error)
    except KeyboardInterrupt:
        return 130
    print(f"lanewise-compare: {message}", file=sys.stderr)
    return 2
