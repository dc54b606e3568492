"""Makes a page of figures from a bench.json, with a chart of each suite, and the README's chart."""

import argparse
import io
import json
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator, PercentFormatter
from scour import scour

import headline_chart
from tables import Row, page, threads_name

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
README_CHART = ROOT / "docs" / "speed.svg"
FIELDS = {"suite", "case", "threads", "ours_us", "peer", "peer_us", "limit_us"}
MOST_NAMED_CASES = 48  # With more cases than this, a chart names only the worst few.
WORST_NAMED = 5
AHEAD, BEHIND = "#0072b2", "#d55e00"  # Colour-blind readers can tell these two apart.
MARKERS = "os^v"  # One marker for each thread count.
STYLE: Any = {
    "font.size": 9,
    "svg.fonttype": "none",  # Keeps labels as text, which is small and searchable.
    "svg.hashsalt": "lanewise",  # Without a fixed salt, the SVG's ids change on every run.
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "grid.color": "#e4e4e4",
    "ytick.left": False,
}


def speed(row: Row) -> float:
    return float(row["peer_us"] / row["ours_us"])


def roofline_share(row: Row) -> float:
    return float(row["limit_us"] / row["ours_us"])


def plot(axes: Axes, rows: list[Row], places: dict[str, int], of: Callable[[Row], float]) -> None:
    counts = sorted({row["threads"] for row in rows})
    for row_threads, marker in zip(counts, MARKERS, strict=False):
        for loses, colour in [(False, AHEAD), (True, BEHIND)]:
            some = [r for r in rows if r["threads"] == row_threads and (speed(r) < 1) == loses]
            axes.plot(
                [of(row) for row in some],
                [places[row["case"]] for row in some],
                marker,
                color=colour,
                markerfacecolor=colour if row_threads == counts[0] else "none",
                markersize=5 if len(places) <= MOST_NAMED_CASES else 3.5,
            )
    axes.axvline(1, color="#555555", linewidth=0.8, zorder=1.8)
    axes.grid(axis="both" if len(places) <= MOST_NAMED_CASES else "x")


def legend(rows: list[Row]) -> list[Line2D]:
    entries = []
    counts = sorted({row["threads"] for row in rows})
    for threads, marker in zip(counts, MARKERS, strict=False):
        speeds = [speed(row) for row in rows if row["threads"] == threads]
        label = (
            f"{threads_name(threads)}: geometric mean {geometric_mean(speeds):.2f}x,"
            f" {sum(each < 1 for each in speeds)} of {len(speeds)} lost"
        )
        fill = AHEAD if threads == counts[0] else "none"
        entries.append(Line2D([], [], ls="", marker=marker, color=AHEAD, mfc=fill, label=label))
    return [*entries, Line2D([], [], ls="", marker="o", color=BEHIND, label="slower than the peer")]


def draw(suite: str, rows: list[Row]) -> Figure:
    """Draws a suite's chart, with a line for each case and our biggest lead at the top."""
    worst_first = sorted(rows, key=speed)
    cases = list(dict.fromkeys(row["case"] for row in worst_first))
    places = {case: place for place, case in enumerate(cases)}
    named = len(cases) <= MOST_NAMED_CASES
    # The white ground is part of the chart, so it reads alike on light and dark pages.
    figure = Figure((9, 1.4 + 0.17 * len(cases) if named else 5.2), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    cpus = ", ".join(sorted({row["cpu"] for row in rows if "cpu" in row}))
    figure.suptitle(f"{suite} on {cpus}" if cpus else suite, fontweight="bold")
    figure.legend(handles=legend(rows), loc="outside lower center", ncols=3, frameon=False)

    plot(left, rows, places, speed)
    left.set_title("Speed over the fastest peer's")
    left.set_xscale("log")
    low, high = min(speed(worst_first[0]), 0.9) / 1.1, max(speed(worst_first[-1]), 2) * 1.1
    ticks = [tick for tick in (0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 100) if low < tick < high]
    left.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    left.xaxis.set_minor_locator(NullLocator())
    left.set_xlim(low, high)
    left.axvspan(low, 1, color=BEHIND, alpha=0.08, linewidth=0)

    plot(right, rows, places, roofline_share)
    right.set_title("Share of the roofline")
    right.set_xlim(-0.02, max(1, *map(roofline_share, rows)) * 1.05)
    right.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))

    if named:
        left.set_yticks(range(len(cases)), cases)
        left.set_ylim(-0.7, len(cases) - 0.3)
        for row in worst_first:
            if speed(row) < 1:
                left.get_yticklabels()[places[row["case"]]].set_color(BEHIND)
        return figure
    left.set_yticks([])
    left.set_ylabel(f"{len(cases)} cases, in order of that speed")
    lost = [row for row in worst_first[:WORST_NAMED] if speed(row) < 1]
    lines = [f"{row['case']} ({row['threads']} thr.): {speed(row):.2f}x" for row in lost]
    text = "\n".join(["The worst", *lines]) if lines else ""
    left.set_xlabel(text, loc="left", color=BEHIND)
    return figure


def compact_svg(figure: Figure) -> str:
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    flags = "--remove-metadata --enable-id-stripping --shorten-ids --create-groups --indent=none"
    options = scour.parse_args([*flags.split(), "--set-precision=4", "--enable-comment-stripping"])
    return str(scour.scourString(svg.getvalue(), options))


def read_rows(results: Path) -> list[Row]:
    rows = json.loads(results.read_text())
    if not isinstance(rows, list) or not rows:
        raise ValueError("expected a list of one or more results")
    for number, row in enumerate(rows):
        if not isinstance(row, dict) or not row.keys() >= FIELDS:
            raise ValueError(f"result {number} needs {', '.join(sorted(FIELDS))}")
        if min(row["ours_us"], row["peer_us"]) <= 0:
            raise ValueError(f"result {number} has a time that is not positive")
    if len({row["threads"] for row in rows}) > len(MARKERS):
        raise ValueError(f"a chart can show at most {len(MARKERS)} thread counts")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench charts", description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=BUILD / "bench.json")
    parser.add_argument("--readme", action="store_true", help="redraw docs/speed.svg instead")
    args = parser.parse_args()
    try:
        rows = read_rows(args.results)
    except (OSError, TypeError, ValueError) as error:
        parser.error(f"{args.results}: {error}")
    matplotlib.rcParams.update(STYLE)
    if args.readme:
        try:
            figure = headline_chart.draw(rows)
        except LookupError as error:
            parser.error(f"{args.results}: {error}")
        README_CHART.write_text(compact_svg(figure))
        print(f"Wrote {README_CHART}")
        return
    (BUILD / "charts").mkdir(parents=True, exist_ok=True)
    (BUILD / "figures.md").write_text(page(rows))
    print(f"Wrote {BUILD / 'figures.md'}")
    for suite in sorted({row["suite"] for row in rows}):
        chart = BUILD / "charts" / f"{suite}.svg"
        chart.write_text(compact_svg(draw(suite, [row for row in rows if row["suite"] == suite])))
        print(f"Wrote {chart}")


if __name__ == "__main__":
    main()
