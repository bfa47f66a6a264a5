"""Workloads at a fixed rate."""

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import quantiles
from typing import Any

from brokers import Broker, Corelog, HarnessError, Kafka, free_addresses, pinned, run
from rig import Rig, drop_from_page_cache, metrics_page
from throughput import LARGE
from usage import stolen_seconds

STEADY = ("--partitions=12", "--record-size=1KiB", "--rate=1000", "--producers=100")
PROBE = Path(__file__).resolve().parent / "probe.py"
WARM_UP_SECONDS = 1


def probed(rig: Rig, broker: Broker, *flags: str) -> tuple[Mapping[str, Any], float]:
    """A run at the fixed rate, and the p99 in ms of synced writes to its drive in those seconds."""
    command = pinned(rig.load_cpus, [sys.executable, PROBE, broker.directory])
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as probe:
        assert probe.stdout is not None
        if probe.stdout.readline() != "ready\n":
            raise HarnessError("the probe of the drive did not start")
        warm_up = f"--warmup={WARM_UP_SECONDS}s"
        result = rig.bench(broker, "steady", *STEADY, warm_up, *flags, syncs=False).result
        ended = time.monotonic()
        writes = [tuple(map(float, line.split())) for line in probe.communicate()[0].splitlines()]
    latencies = [took for due, took in writes if ended - result["seconds"] <= due <= ended]
    return result, quantiles(latencies, n=100)[-1]


def on_tmpfs(rig: Rig) -> Rig:
    return replace(rig, drives=[Path("/dev/shm")])


def steady(rig: Rig, row: str = "steady") -> None:
    with rig.both() as brokers:
        for broker in brokers:
            warm_up = rig.seconds(30 if broker.name == Kafka.name else 3)
            rig.bench(broker, "steady", *STEADY, "--consumers=1", f"--duration={warm_up}")
        for _ in range(rig.repeats):
            for broker in brokers:
                began, stolen = time.monotonic(), stolen_seconds()
                result, disk_ms = probed(
                    rig, broker, "--consumers=1", f"--duration={rig.seconds(8)}"
                )
                share = (stolen_seconds() - stolen) / (time.monotonic() - began)
                os.sync()
                rig.note(f"{row}.stolen_ms.{broker.name}", share * 1e3)
                rig.note(f"{row}.ack_ms.{broker.name}", result["ack_latency_us"]["p99"] / 1e3)
                rig.note(f"{row}.probe_ms.{broker.name}", disk_ms)
                end_to_end_ms = result["end_to_end_latency_us"]["p99"] / 1e3
                rig.note(f"{row}.end_to_end_ms.{broker.name}", end_to_end_ms)
            syncs_ms = 2 * rig.samples[f"{row}.probe_ms.corelog"][-1]
            rig.note(f"{row}.end_to_end_ms.allowed", end_to_end_ms + syncs_ms)


def steady_on_tmpfs(rig: Rig) -> None:
    steady(on_tmpfs(rig), "steady-tmpfs")


def poll_gaps(address: str) -> dict[float, float]:
    """How many of the first core's gaps between polls were at most each bound, in seconds."""
    series = r'^corelog_core_poll_gap_seconds_bucket{core="0",le="(.*)"} (\S+)$'
    return {float(it[0]): float(it[1]) for it in re.findall(series, metrics_page(address), re.M)}


@contextmanager
def reading_cold(rig: Rig, broker: Broker, topic: str) -> Iterator[None]:
    """Reads the topic from the drive, over and over.

    The reader yields to the fixed-rate generator on their CPU, so that what is measured is the
    broker's delay and not the generator's.
    """
    done = threading.Event()

    def read() -> None:
        while not done.is_set():
            drop_from_page_cache(broker, topic)
            command = rig.bench_command(broker, topic, ["--mode=consume"])
            subprocess.run(["nice", "-n", "19", *command], capture_output=True, check=True)

    reader = threading.Thread(target=read)
    reader.start()
    try:
        yield
    finally:
        done.set()
        reader.join()


def disturbed(rig: Rig, row: str = "disturbed") -> None:
    (metrics,) = free_addresses(1)
    settings = {"log.retention.check.interval.ms": "1000", "log.cleaner.backoff.ms": "500"}
    with rig.broker(Corelog.name, {**settings, "metrics": metrics}) as broker:
        broker.start()
        rig.bench(broker, "backlog", *LARGE, f"--bytes={rig.gigabytes(2)}")
        for repeat in range(rig.repeats):
            expiring, compacting = f"expiring-{repeat}", f"compacting-{repeat}"
            for topic in (expiring, compacting):
                shape = (*LARGE, "--keys=uniform", "--topic-set=segment.bytes=16MiB")
                rig.bench(broker, topic, *shape, f"--bytes={rig.gigabytes(1)}")
            calm, _ = probed(rig, broker, "--duration=6s")
            rig.note(f"{row}.ack_ms.calm", calm["ack_latency_us"]["p99"] / 1e3)
            alter = [rig.binary, "topic", "alter", "--bootstrap", broker.address]
            changes = (
                (1.0, [*alter, compacting, "--set", "cleanup.policy=compact"]),
                (2.0, [*alter, expiring, "--set", "retention.ms=1"]),
            )
            before = poll_gaps(metrics)
            with reading_cold(rig, broker, "backlog"):
                # Both start within the measured time.
                for delay_seconds, command in changes:
                    threading.Timer(delay_seconds, run, [command]).start()
                busy, disk_ms = probed(rig, broker, "--duration=6s")
            gaps = {bound: count - before[bound] for bound, count in poll_gaps(metrics).items()}
            if any(broker.segment_directory.glob(f"{expiring}-*/*.log")):
                raise broker.failure("did not enforce retention during the run")
            rig.note(f"{row}.ack_ms.corelog", busy["ack_latency_us"]["p99"] / 1e3)
            rig.note(f"{row}.probe_ms.corelog", disk_ms)
            longest = min(bound for bound, count in gaps.items() if count == max(gaps.values()))
            rig.note(f"{row}.poll_gap_ms.corelog", longest * 1e3)
            rig.empty_topic(broker, compacting)


def disturbed_on_tmpfs(rig: Rig) -> None:
    disturbed(on_tmpfs(rig), "disturbed-tmpfs")
