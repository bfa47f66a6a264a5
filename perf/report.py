"""Turns samples into the table and the chart of docs/performance.md."""

import json
import platform
import re
from pathlib import Path
from statistics import median

from brokers import run
from rig import Rig, Samples
from rows import ROWS, Row, versus_kafka

BEGIN, END = "<!-- perf/run writes from here -->", "<!-- to here -->"
CHARTED_COUNTS = (100, 1000, 10_000, 100_000)
CHARTED_BROKERS = {"corelog": "corelog, syncing every write", "Kafka": "Kafka 4.4, not syncing"}
CHARTED_MEASURES = (
    ("mb_per_s", "Throughput", "MB/s"),
    ("p99_ms", "Acknowledgement p99 at that throughput", "ms"),
)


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
    return all(row.ours in samples for row in ROWS if not row.is_optional)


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


def chart(rig: Rig) -> str:
    """A line through each broker's medians, with a bar from the lowest to the highest."""

    def line(measure: str, broker: str) -> dict[str, list[tuple[float, ...]]]:
        runs = [(it, rig.samples.get(f"keyed-{it}.{measure}.{broker}")) for it in CHARTED_COUNTS]
        return {
            "points": [(count, median(values)) for count, values in runs if values],
            "bars": [(count, min(values), max(values)) for count, values in runs if values],
        }

    charts = [
        {
            "title": title,
            "x": {"title": "partitions", "scale": "log"},
            "y": {"title": unit, "scale": "linear"},
            "lines": [line(measure, broker) for broker in CHARTED_BROKERS],
        }
        for measure, title, unit in CHARTED_MEASURES
    ]
    described = {"names": list(CHARTED_BROKERS.values()), "charts": charts}
    return run([rig.binary, "bench", "chart"], stdin=json.dumps(described))


def write_page(page: Path, rig: Rig) -> None:
    """Replaces the page's figures and the chart beside it, and keeps its prose."""
    before, _, rest = page.read_text().partition(BEGIN)
    figures = f"Hardware: {hardware(rig)}.\n\n{table(rig.samples)}"
    page.write_text(f"{before}{BEGIN}\n{figures}\n{END}{rest.partition(END)[2]}")
    if any(name.startswith("keyed-") for name in rig.samples):
        page.with_suffix(".svg").write_text(chart(rig))
