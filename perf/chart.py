"""Draws the chart of docs/performance.md: samples as JSON in, SVG out.

It is a program of its own so that only a run that writes the page needs matplotlib.
"""

import json
import sys
from statistics import median

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COUNTS = (100, 1000, 10_000, 100_000)
BROKERS = {
    "corelog": ("corelog, syncing every write", "#0b6bcb"),
    "Kafka": ("Kafka 4.4, not syncing", "#c2410c"),
}
TITLES = {"mb_per_s": "Throughput, MB/s", "p99_ms": "Acknowledgement p99 at that throughput, ms"}


def draw(axes: Axes, samples: dict[str, list[float]], measure: str) -> None:
    """A line through each broker's medians, with a bar from the lowest to the highest."""
    for name, (label, colour) in BROKERS.items():
        keys = {count: f"keyed-{count}.{measure}.{name}" for count in COUNTS}
        runs = {count: samples[key] for count, key in keys.items() if key in samples}
        counts, values = list(runs), runs.values()
        axes.plot(counts, list(map(median, values)), "o-", color=colour, label=label, markersize=4)
        axes.vlines(counts, list(map(min, values)), list(map(max, values)), color=colour)
    axes.set_title(TITLES[measure], loc="left", fontsize="medium", fontweight="bold")
    axes.set(xscale="log", xlabel="partitions (log scale)", ylim=(0, None), frame_on=False)
    axes.set_xticks(COUNTS, [f"{count:,}" for count in COUNTS])
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.tick_params(which="both", length=0)
    axes.grid(axis="y", color="#ddd")


def main() -> None:
    samples = json.load(sys.stdin)
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    for index, measure in enumerate(TITLES, 1):
        draw(figure.add_subplot(1, len(TITLES), index), samples, measure)
    figure.legend(handles=figure.axes[0].lines, loc="outside upper center", ncols=2, frameon=False)
    # Text stays text, and the same samples give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "corelog"})
    figure.savefig(sys.stdout.buffer, format="svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
