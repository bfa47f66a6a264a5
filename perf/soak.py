"""Runs corelog under a steady load with retention and compaction, and checks that its memory,
descriptors and disk use stay flat.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from brokers import CACHE, Broker, Corelog, HarnessError, build_corelog, scratch_directory
from usage import memory_bytes

SETTINGS = {
    "segment.bytes": "4MiB",
    "log.retention.check.interval.ms": "5000",
    "log.cleaner.backoff.ms": "5000",
}
LOADS = (
    ("--topic=expiring", "--partitions=100", "--rate=3000", "--topic-set=retention.ms=30000"),
    ("--topic=compacted", "--partitions=8", "--rate=1000", "--topic-set=cleanup.policy=compact"),
)
SAMPLE_SECONDS = 5
# How much higher the last third may peak than the middle one. The first is for settling.
GROWTH_MAX = 1.1


def sample(broker: Broker) -> dict[str, float]:
    disk_bytes = 0
    for directory, _, names in os.walk(broker.directory):
        for name in names:
            with suppress(FileNotFoundError):
                disk_bytes += (Path(directory) / name).stat().st_blocks * 512
    return {
        "resident MiB": memory_bytes(broker.process_id, "VmRSS") / 2**20,
        "descriptors": len(os.listdir(f"/proc/{broker.process_id}/fd")),
        "disk MiB": disk_bytes / 2**20,
    }


def soak(binary: Path, drive: Path, seconds: int) -> list[dict[str, float]]:
    with ExitStack() as stack:
        directory = stack.enter_context(scratch_directory(drive))
        broker = stack.enter_context(Corelog(binary, directory, SETTINGS))
        broker.start()
        command = [str(binary), "bench", "--json", f"--bootstrap={broker.address}", "--idempotent"]
        command += [
            "--keys=uniform",
            "--key-count=20000",
            "--linger=20ms",
            f"--duration={seconds}s",
        ]
        loads = []
        for index, flags in enumerate(LOADS):
            # A compacted topic would fail the check for lost records, as it should.
            tailed = ["--consumers=1"] if index == 0 else []
            with (directory / f"{index}.json").open("w") as output:
                load = subprocess.Popen(
                    [*command, *flags, *tailed], stdout=output, stderr=subprocess.DEVNULL
                )
            stack.callback(load.kill)
            loads.append(load)
        samples = []
        for _ in range(seconds // SAMPLE_SECONDS - 1):
            time.sleep(SAMPLE_SECONDS)
            if any(load.poll() is not None for load in loads):
                break
            samples.append(sample(broker))
        for index, load in enumerate(loads):
            if load.wait() != 0:
                raise broker.failure(f"failed the load {LOADS[index]}")
            result = json.loads((directory / f"{index}.json").read_text())
            print(
                f"{LOADS[index][0]}: {result['records_acked']:,} records, check {result['check']}"
            )
        broker.stop()
        return samples


def main() -> None:
    parser = argparse.ArgumentParser(prog="perf/soak", description=__doc__)
    parser.add_argument("--minutes", type=int, default=30, help="how long to run (default 30)")
    parser.add_argument("--drive", type=Path, default=CACHE, help="a directory on the drive")
    parser.add_argument("--binary", type=Path, help="a corelog instead of a fresh release build")
    arguments = parser.parse_args()
    binary = (arguments.binary or build_corelog("release")).resolve()
    samples = soak(binary, arguments.drive, 60 * max(1, arguments.minutes))
    third, growing = len(samples) // 3, []
    for name in samples[0]:
        parts = (samples[:third], samples[third : 2 * third], samples[2 * third :])
        peaks = [max(each[name] for each in part) for part in parts]
        print(f"Peak {name} in each third: " + ", ".join(f"{peak:.0f}" for peak in peaks))
        if peaks[2] > peaks[1] * GROWTH_MAX:
            growing.append(name)
    if growing:
        raise HarnessError(f"still growing: {', '.join(growing)}")


if __name__ == "__main__":
    try:
        main()
    except HarnessError as error:
        sys.exit(f"error: {error}")
