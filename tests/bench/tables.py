"""Writes every case of a bench.json as Markdown: a summary, a chart and a table for each suite."""

from collections.abc import Iterable, Iterator
from statistics import geometric_mean
from typing import Any

Row = dict[str, Any]

# These suites are timed at a caller that shares the server's cores, so each thread count gets its
# own table row and remarks.
REMOTE_SUITES = {"rpc", "chain", "frame", "voice", "parts", "codec", "listeners", "speech"}
# In these suites the kind of peer differs from case to case, so a mean would say nothing.
MIXED_SUITES = {"rpc", "frame", "voice", "parts", "codec", "listeners", "speech"}
SETTING = {"cpu": "CPU", "isa": "Instruction set", "versions": "Peers"}


def microseconds(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def table(heads: list[str], rows: Iterable[list[str]], last_is_text: bool = False) -> list[str]:
    alignments = ["---", *["--:"] * (len(heads) - 2), "---" if last_is_text else "--:"]
    return [line(heads), line(alignments), *map(line, rows), ""]


def threads_name(count: int) -> str:
    return f"{count} thread{'s' * (count != 1)}"


def summary(rows: list[Row]) -> list[str]:
    ratios: dict[tuple[str, int], list[float]] = {}
    for row in rows:
        for against, ratio in row.get("ratios", {}).items():
            ratios.setdefault((against, row["threads"]), []).append(ratio)
    return table(
        ["Against", "Threads", "Cases", "Geometric mean", "Worst", "Below 1"],
        (
            [
                against,
                str(threads),
                str(len(each)),
                f"{geometric_mean(each):.2f}",
                f"{min(each):.2f}",
                str(sum(ratio < 1 for ratio in each)),
            ]
            for (against, threads), each in ratios.items()
        ),
    )


def figures(row: Row | None) -> list[str]:
    if row is None:
        return ["not run", "", "", ""]
    ratio = row["peer_us"] / row["ours_us"]
    return [
        microseconds(row["ours_us"]),
        f"{microseconds(row['peer_us'])} {row['peer'].split(':')[0]}",
        f"**{ratio:.2f}**" if ratio < 1 else f"{ratio:.2f}",
        f"{row['limit_us'] / row['ours_us']:.0%}",
    ]


def plain(note: object) -> str:
    if isinstance(note, dict):
        return ", ".join(f"{key}: {value}" for key, value in note.items())
    return ", ".join(map(str, note)) if isinstance(note, list) else str(note)


def remarks(row: Row) -> Iterator[str]:
    """The best time of each other library or reference, and the suite's notes."""
    times = row.get("references_us", {})
    if row["suite"] in REMOTE_SUITES or row["suite"] == "sparse":
        times = row.get("peers_us", {}) | times
        times.pop(row["peer"], None)
    best: dict[str, float] = {}
    for name, us in sorted(times.items(), key=lambda item: item[1]):
        best.setdefault(name.split(":")[0], us)
    yield from (f"{name} {microseconds(us)}" for name, us in best.items())
    for key, note in row.get("notes", {}).items():
        yield f"{key.replace('_', ' ')} {plain(note)}"


def cases(rows: list[Row]) -> list[str]:
    counts = sorted({row["threads"] for row in rows})
    by_case: dict[str, dict[int, Row]] = {}
    for row in rows:
        by_case.setdefault(row["case"], {})[row["threads"]] = row
    columns = ["Ours", "Peer", "Ratio", "Roofline"]
    if rows[0]["suite"] in REMOTE_SUITES:
        body = [
            [case, str(count), *figures(row), "; ".join(remarks(row))]
            for case, runs in by_case.items()
            for count, row in sorted(runs.items())
        ]
        return table(["Case", "Threads", *columns, "Also"], body, last_is_text=True)
    heads = [name for count in counts for name in [f"Ours, {threads_name(count)}", *columns[1:]]]
    body = [
        [
            case,
            *(cell for count in counts for cell in figures(runs.get(count))),
            "; ".join(remarks(runs[counts[0]])) if counts[0] in runs else "",
        ]
        for case, runs in by_case.items()
    ]
    return table(["Case", *heads, f"Also, {threads_name(counts[0])}"], body, last_is_text=True)


def setting(rows: list[Row]) -> list[str]:
    seen = {name: sorted({row[key] for row in rows if key in row}) for key, name in SETTING.items()}
    return [" ".join(f"{name}: {'; '.join(some)}." for name, some in seen.items() if some), ""]


def page(rows: list[Row]) -> str:
    lines = [
        "# Figures",
        "",
        "Every benchmark case, as `./dev bench charts` writes it.",
        "[Performance](../docs/performance.md) has the method and the conclusions.",
        "Times are in µs. Ratio is the fastest peer's time",
        "over ours, in bold where we lose. Roofline is the limit's time over ours.",
        "",
    ]
    for suite in dict.fromkeys(row["suite"] for row in rows):
        some = [row for row in rows if row["suite"] == suite]
        lines += [f"## {suite}", "", *setting(some)]
        lines += [] if suite in MIXED_SUITES else summary(some)
        lines += [f"![{suite}](charts/{suite}.svg)", "", *cases(some)]
    return "\n".join(lines)
