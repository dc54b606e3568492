"""Draws the README's chart: the time for a sentence, and to its first audio, beside the peers."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tables import Row

OURS, PEER = "#0072b2", "#999999"
PEERS = ["ONNX Runtime", "OpenVINO"]
# Each panel's title, and the benchmark case that it shows.
PANELS = {
    "Piper medium, a 6 s sentence": "en_US-ljspeech-medium, 6 s",
    "Piper medium, its first audio": "en_US-ljspeech-medium, first audio against vocoder chunks",
    "Piper high, a 6 s sentence": "en_GB-cori-high, 6 s",
    "Kokoro, a 10 s sentence": "Kokoro, 10 s",
}


def row_for(rows: list[Row], case: str) -> Row:
    for row in rows:
        if (row["case"], row["threads"]) == (case, 1):
            return row
    raise LookupError(f"there is no result for {case!r} with one thread")


def draw_panel(axes: Axes, title: str, row: Row) -> None:
    ours = row["ours_us"] / 1000
    peers = {name: us / 1000 for name, us in row["peers_us"].items()}
    times = [ours, *(peers.get(name, 0) for name in PEERS)]
    labels = [f"{ours:,.0f} ms ({min(peers.values()) / ours:.1f}x)"]
    # A peer that cannot run the case has a note on why, in place of a time.
    labels += [f"{peers[name]:,.0f} ms" if name in peers else row["notes"][name] for name in PEERS]
    bars = axes.barh(["Lanewise", *PEERS], times, color=[OURS, PEER, PEER])
    axes.bar_label(bars, labels, padding=4)
    axes.set_title(title, loc="left", fontweight="bold")
    axes.set_xlim(0, 1.3 * max(times))
    axes.set_xticks([])
    axes.spines["bottom"].set_visible(False)
    axes.invert_yaxis()


def draw(rows: list[Row]) -> Figure:
    shown = {title: row_for(rows, case) for title, case in PANELS.items()}
    figure = Figure((8, 2.9), layout="constrained")
    for axes, (title, row) in zip(figure.subplots(2, 2).flat, shown.items(), strict=True):
        draw_panel(axes, title, row)
    machines = "; ".join(sorted({f"{row['cpu']} ({row['isa']})" for row in shown.values()}))
    figure.supxlabel(
        f"One thread of {machines}.\n"
        "Lanewise is a remote call, and the peers run in process. "
        "For first audio, the peers run the vocoder in chunks.",
        fontsize=8,
    )
    return figure
