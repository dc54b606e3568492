"""A server's memory, threads and descriptors over time, and whether they stay flat."""

import numpy as np

# How far each resource may rise. Memory is in MB.
ALLOWED = {"memory": 8, "threads": 4, "descriptors": 4}
# A run has this many periods. Caches and the allocator fill in the first two.
PERIODS, WARM = 10, 2
# With fewer readings, at one a second, warming up would look like a leak.
FEWEST = 90


def reading(server):
    return server.status("VmRSS") * 1024 / 1e6, server.status("Threads"), server.descriptors()


def by_period(readings):
    """For each resource, its median in each period."""
    periods = np.array_split(np.array(readings), min(PERIODS, len(readings)))
    return dict(zip(ALLOWED, np.array([np.median(each, 0) for each in periods]).T, strict=True))


def rises(readings):
    """Gives how far each resource rose from the two periods after warm-up to the last two."""
    return {
        name: medians[-2:].mean() - medians[WARM : WARM + 2].mean()
        for name, medians in by_period(readings).items()
    }


def leaks(readings):
    return [
        f"{name} rose by {rise:.1f}, and may rise by {ALLOWED[name]}"
        for name, rise in rises(readings).items()
        if rise > ALLOWED[name]
    ]


def describe(readings):
    lines = [f"Medians of {len(readings)} readings, from first to last (memory in MB):"]
    lines += [
        f"  {name:12}" + "".join(f"{value:7.1f}" for value in medians)
        for name, medians in by_period(readings).items()
    ]
    if len(readings) < FEWEST:
        lines.append(f"  Not judged: flatness needs a run of {FEWEST} seconds or more.")
    return "\n".join(lines)
