"""Feeds a codec live for a long time, and fails unless memory and a frame's time stay flat."""

import argparse
import importlib
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from native import Bench, Tensor
from servers import Server, serve_checkpoint
from voice_suite import decibels, lanewise

# A run has this many periods. Caches, the allocator and the attention window fill in the first two.
PERIODS, WARM = 10, 2
MOST_RISE_MB, MOST_SLOWDOWN = 8, 1.2
# The codes repeat every CYCLE frames. So does the audio after SETTLED frames, when the start of the
# sequence has left the attention window of every layer. For Mimi that takes 1,000 frames.
CYCLE, SETTLED = 100, 1100
LEAST_DECIBELS = 40


@dataclass
class Period:
    megabytes: float
    median_ms: float  # The median time of a frame, as the caller sees it.
    worst_ms: float


def feed(server: Server, minutes: float, paced: bool) -> tuple[list[Period], float | None]:
    """Feeds the codec, and returns each period's figures and how well the audio repeats.

    The latter compares the last cycle with an early one, in dB. It is None if the run is too short.
    """
    with lanewise.Client(server.address) as client:
        [model] = client.list_models().models.values()
        sizes = {key: int(value) for key, value in model.properties.items() if value.isdigit()}
        seconds = sizes["frame_samples"] / sizes["sample_rate"]
        shape = (CYCLE, 1, sizes["codebooks"], 1)
        codes = np.random.default_rng(0).integers(sizes["codebook_size"], size=shape)
        frames = max(round(minutes * 60 / seconds / PERIODS), 1)
        early: dict[int, Tensor] = {}
        late: dict[int, Tensor] = {}
        periods, start = [], time.perf_counter()
        with client.sequence(model.name) as sequence:
            for period in range(PERIODS):
                times = []
                for number in range(period * frames, (period + 1) * frames):
                    if paced:
                        time.sleep(max(start + number * seconds - time.perf_counter(), 0))
                    before = time.perf_counter()
                    audio = sequence.push(codes[number % CYCLE])
                    times.append((time.perf_counter() - before) * 1e3)
                    (early if number < SETTLED + CYCLE else late)[number % CYCLE] = audio
                now = Period(server.megabytes("VmRSS"), statistics.median(times), max(times))
                periods.append(now)
                print(
                    f"{(period + 1) * frames:8} frames {now.megabytes:8.1f} MB",
                    f"{now.median_ms:7.2f} ms median {now.worst_ms:7.1f} ms worst",
                    flush=True,
                )
    if len(late) < CYCLE:
        return periods, None
    with np.errstate(divide="ignore"):
        return periods, decibels(*(np.array([x[n] for n in range(CYCLE)]) for x in (early, late)))


def judge(periods: list[Period], agreement: float | None) -> bool:
    """Compares the two periods after the warm-up with the last two."""
    first, last = periods[WARM : WARM + 2], periods[-2:]
    rise = (sum(x.megabytes for x in last) - sum(x.megabytes for x in first)) / 2
    slowdown = sum(x.median_ms for x in last) / sum(x.median_ms for x in first)
    print(f"Memory changed by {rise:+.1f} MB, and may rise by {MOST_RISE_MB}.")
    print(f"A frame takes {slowdown:.2f} times as long, and may take {MOST_SLOWDOWN}.")
    if agreement is not None:
        print(
            f"Late audio matches early audio to {agreement:.0f} dB, and must to {LEAST_DECIBELS}."
        )
    same_audio = agreement is None or agreement >= LEAST_DECIBELS
    return rise <= MOST_RISE_MB and slowdown <= MOST_SLOWDOWN and same_audio


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench live", description=__doc__)
    parser.add_argument("minutes", nargs="?", type=float, default=30, help="of audio")
    parser.add_argument("--unpaced", action="store_true", help="send each frame as soon as it can")
    parser.add_argument("--checkpoint", type=Path, metavar="FOLDER", help="by default, kyutai/mimi")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    if not 0 < args.minutes <= 24 * 60:
        parser.error(f"minutes: got {args.minutes}, expected more than 0 and at most a day")
    folder = args.checkpoint or importlib.import_module("codec_references").published_mimi()
    with serve_checkpoint(Bench("auto", args.threads), folder) as server:
        sys.exit(0 if judge(*feed(server, args.minutes, not args.unpaced)) else "Not flat.")


if __name__ == "__main__":
    main()
