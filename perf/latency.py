"""Workloads at a fixed rate."""

import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from brokers import Broker, Corelog, Kafka, run
from rig import Rig, drop_from_page_cache
from throughput import LARGE
from usage import stolen_seconds

STEADY = ("--partitions=12", "--record-size=1KiB", "--rate=20000", "--producers=100")


def synced_write_p99_ms(rig: Rig) -> float:
    """The drive's own, for one small write at a time over blocks that exist."""
    job = rig.fio("--bs=8k", "--size=64M", "--overwrite=1", "--time_based", "--runtime=3")
    parts = (job["write"]["clat_ns"], job["sync"]["lat_ns"])
    # fio times the write and the sync apart. One of them is slow at a time.
    slowest = max(part["percentile"]["99.000000"] - part["mean"] for part in parts)
    return float(slowest + sum(part["mean"] for part in parts)) / 1e6


def steady(rig: Rig) -> None:
    with rig.both() as brokers:
        for broker in brokers:
            warm_up = rig.seconds(30 if broker.name == Kafka.name else 3)
            rig.bench(broker, "steady", *STEADY, "--consumers=1", f"--duration={warm_up}")
        for _ in range(rig.repeats):
            for broker in brokers:
                timing = ("--warmup=1s", f"--duration={rig.seconds(8)}")
                began, stolen = time.monotonic(), stolen_seconds()
                result = rig.bench(broker, "steady", *STEADY, "--consumers=1", *timing).result
                share = (stolen_seconds() - stolen) / (time.monotonic() - began)
                rig.note(f"steady.stolen_ms.{broker.name}", share * 1e3)
                rig.note(f"steady.ack_ms.{broker.name}", result["ack_latency_us"]["p99"] / 1e3)
                rig.note(
                    f"steady.end_to_end_ms.{broker.name}",
                    result["end_to_end_latency_us"]["p99"] / 1e3,
                )
            disk_ms = synced_write_p99_ms(rig)
            rig.note("steady.ack_ms.fio", disk_ms)
            rig.note(
                "steady.end_to_end_ms.allowed",
                rig.samples["steady.end_to_end_ms.Kafka"][-1] + 2 * disk_ms,
            )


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


def disturbed(rig: Rig) -> None:
    settings = {"log.retention.check.interval.ms": "1000", "log.cleaner.backoff.ms": "500"}
    timing = ("--warmup=1s", "--duration=6s")
    with rig.broker(Corelog.name, settings) as broker:
        broker.start()
        rig.bench(broker, "backlog", *LARGE, f"--bytes={rig.gigabytes(2)}")
        for repeat in range(rig.repeats):
            for topic in (f"expiring-{repeat}", f"compacting-{repeat}"):
                shape = (*LARGE, "--keys=uniform", "--topic-set=segment.bytes=16MiB")
                rig.bench(broker, topic, *shape, f"--bytes={rig.gigabytes(1)}")
            calm = rig.bench(broker, "steady", *STEADY, *timing).result
            rig.note("disturbed.ack_ms.calm", calm["ack_latency_us"]["p99"] / 1e3)
            alter = [rig.binary, "topic", "alter", "--bootstrap", broker.address]
            changes = (
                (1.0, [*alter, f"compacting-{repeat}", "--set", "cleanup.policy=compact"]),
                (2.0, [*alter, f"expiring-{repeat}", "--set", "retention.ms=1"]),
            )
            with reading_cold(rig, broker, "backlog"):
                # Both start within the measured time.
                for delay_seconds, command in changes:
                    threading.Timer(delay_seconds, run, [command]).start()
                busy = rig.bench(broker, "steady", *STEADY, *timing).result
            if any(broker.segment_directory.glob(f"expiring-{repeat}-*/*.log")):
                raise broker.failure("did not enforce retention during the run")
            rig.note("disturbed.ack_ms.corelog", busy["ack_latency_us"]["p99"] / 1e3)
            run(
                [
                    rig.binary,
                    "topic",
                    "delete",
                    "--bootstrap",
                    broker.address,
                    f"compacting-{repeat}",
                ]
            )
