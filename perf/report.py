"""Turns samples into the table and the chart of docs/performance.md."""

import math
import platform
import re
from pathlib import Path
from statistics import median

from brokers import run
from rig import Rig, Samples
from rows import ROWS, Row, versus_kafka

BEGIN, END = "<!-- perf/run writes from here -->", "<!-- to here -->"
COUNTS = (100, 1000, 10_000, 100_000)
COLOURS = {"corelog": "#0b6bcb", "Kafka": "#c2410c"}
LEGENDS = {"corelog": "corelog, syncing every write", "Kafka": "Kafka 4.4, not syncing"}


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def with_spread(values: list[float]) -> str:
    spread = f" ({figure(min(values))}&ndash;{figure(max(values))})" if len(values) > 1 else ""
    return figure(median(values)) + spread


def verdict(row: Row, ratio: float) -> str:
    if row.at_least is not None:
        return f"&ge; {row.at_least:g}: " + ("met" if ratio >= row.at_least else "**missed**")
    if row.at_most is not None:
        return f"&le; {row.at_most:g}: " + ("met" if ratio <= row.at_most else "**missed**")
    return ""


def has_every_row(samples: Samples) -> bool:
    return all(row.ours in samples for row in ROWS)


def table(samples: Samples) -> str:
    counts = (re.fullmatch(r"cores-(\d+)\.mb_per_s\.corelog", name) for name in samples)
    by_cores = [
        versus_kafka(f"64 KiB batches on {found[1]} cores", "MB/s", f"cores-{found[1]}.mb_per_s")
        for found in counts
        if found
    ]
    lines = [
        "| Workload | Measure | corelog | Against | Its figure | Ratio | Target |",
        "|---" * 7 + "|",
    ]
    last_workload = ""
    for row in ROWS + by_cores:
        ours = samples.get(row.ours)
        theirs = samples.get(row.against) if isinstance(row.against, str) else [row.against]
        if ours and theirs:
            ratio = median(ours) / median(theirs)
            workload = "" if row.workload == last_workload else row.workload
            cells = (
                workload,
                row.measure,
                with_spread(ours),
                row.against_label,
                with_spread(theirs),
            )
            lines.append("| " + " | ".join((*cells, figure(ratio), verdict(row, ratio))) + " |")
            last_workload = row.workload
    return "\n".join(lines)


def hardware(rig: Rig) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = int(Path("/proc/meminfo").read_text().split()[1]) / 2**20
    mounts = (
        run(["findmnt", "-n", "-o", "FSTYPE,SOURCE", "-T", drive]).split() for drive in rig.drives
    )
    drives = ", ".join(f"{kind} on {Path(source).name}" for kind, source in mounts)
    kernel = platform.release().split("-")[0]
    return (
        f"{model[1] if model else platform.machine()}, {memory:.0f} GiB, Linux {kernel}, {drives}; "
        f"brokers on CPU {rig.broker_cpus} and the load on CPU {rig.load_cpus}"
    )


def text(x: float, y: float, words: str, style: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{words}</text>'


def panel(samples: Samples, measure: str, title: str, left: int) -> list[str]:
    series = {
        name: [
            (index, samples[key])
            for index, count in enumerate(COUNTS)
            if (key := f"keyed-{count}.{measure}.{name}") in samples
        ]
        for name in COLOURS
    }
    highest = max(max(values) for points in series.values() for _, values in points)
    decade = 10 ** math.floor(math.log10(highest / 5))
    step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor * 5 >= highest)
    ticks = math.ceil(highest / step)

    def x(index: int) -> float:
        return left + 20 + index * 100

    def y(value: float) -> float:
        return float(270 - 200 * value / (ticks * step))

    shapes = [
        text(left - 40, 54, title, 'font-weight="bold"'),
        text(left + 170, 312, "partitions (log scale)"),
    ]
    for tick in range(ticks + 1):
        shapes.append(f'<path d="M{left} {y(tick * step):.1f}h340" stroke="#ddd"/>')
        shapes.append(text(left - 6, y(tick * step) + 4, figure(tick * step), 'text-anchor="end"'))
    shapes += [text(x(index), 290, f"{count:,}") for index, count in enumerate(COUNTS)]
    for name, points in series.items():
        line = " ".join(f"{x(index)},{y(median(values)):.1f}" for index, values in points)
        shapes.append(f'<g stroke="{COLOURS[name]}" stroke-width="2" fill="{COLOURS[name]}">')
        shapes.append(f'<polyline points="{line}" fill="none"/>')
        for index, values in points:
            shapes.append(f'<path d="M{x(index)} {y(min(values)):.1f}V{y(max(values)):.1f}"/>')
            shapes.append(f'<circle cx="{x(index)}" cy="{y(median(values)):.1f}" r="3"/>')
        shapes.append("</g>")
    return shapes


def chart(samples: Samples) -> str:
    shapes = ['<rect width="860" height="330" fill="white"/>']
    for index, (name, colour) in enumerate(COLOURS.items()):
        shapes.append(text(220 + 250 * index, 22, f"&#9679; {LEGENDS[name]}", f'fill="{colour}"'))
    shapes += panel(samples, "mb_per_s", "Throughput, MB/s", 60)
    shapes += panel(samples, "p99_ms", "Acknowledgement p99 at that throughput, ms", 490)
    frame = 'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 330"'
    head = f'<svg {frame} font-family="sans-serif" font-size="13">'
    return "\n".join([head, *shapes, "</svg>", ""])


def write_page(page: Path, rig: Rig) -> None:
    """Replaces the page's figures and the chart beside it, and keeps its prose."""
    before, _, rest = page.read_text().partition(BEGIN)
    figures = f"Hardware: {hardware(rig)}.\n\n{table(rig.samples)}"
    page.write_text(f"{before}{BEGIN}\n{figures}\n{END}{rest.partition(END)[2]}")
    if any(name.startswith("keyed-") for name in rig.samples):
        page.with_suffix(".svg").write_text(chart(rig.samples))
