"""The CPUs and drives of a run, the brokers on them, and the samples taken so far."""

import json
import os
import sys
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from brokers import Broker, Corelog, HarnessError, Kafka, run, scratch_directory
from usage import CpuMeter

Samples = dict[str, list[float]]


def expand_cpus(cpus: str) -> list[int]:
    ranges = (part.partition("-") for part in cpus.split(","))
    return [cpu for low, _, high in ranges for cpu in range(int(low), int(high or low) + 1)]


@dataclass(frozen=True)
class Load:
    """One run of `corelog bench`, with what it cost the broker and the kernel's I/O workers."""

    result: Mapping[str, Any]
    cpu_seconds: float

    def cpu_seconds_per_gigabyte(self) -> float:
        records = self.result["records_acked"] or self.result["records_consumed"]
        return float(self.cpu_seconds / (records * self.result["workload"]["record_bytes"] / 1e9))


@dataclass
class Rig:
    binary: Path
    broker_cpus: str
    load_cpus: str
    drives: Sequence[Path]
    repeats: int
    # Lengths and sizes are multiplied by this.
    scale: float
    samples: Samples = field(default_factory=dict)

    def note(self, name: str, value: float) -> None:
        print(f"  {name} = {value:.4g}", file=sys.stderr)
        self.samples.setdefault(name, []).append(value)

    def seconds(self, seconds: float) -> str:
        return f"{max(1000, round(seconds * self.scale * 1000))}ms"

    def gigabytes(self, gigabytes: float) -> str:
        return f"{round(gigabytes * self.scale * 1000)}MB"

    @contextmanager
    def broker(self, name: str, settings: Mapping[str, str] | None = None) -> Iterator[Broker]:
        """A broker with empty data directories, which has not been started."""
        with ExitStack() as stack:
            first, *others = (stack.enter_context(scratch_directory(each)) for each in self.drives)
            if name == Kafka.name:
                broker: Broker = Kafka(first, settings or {}, self.broker_cpus)
            else:
                broker = Corelog(self.binary, first, settings or {}, self.broker_cpus)
            broker.more_data_directories = others
            yield stack.enter_context(broker)
        os.sync()

    @contextmanager
    def both(self) -> Iterator[list[Broker]]:
        """corelog and Kafka, running. One is idle whenever the other is measured."""
        with self.broker(Corelog.name) as ours, self.broker(Kafka.name) as theirs:
            ours.start()
            theirs.start()
            yield [ours, theirs]

    def bench_command(self, broker: Broker, topic: str, flags: Sequence[str]) -> list[str]:
        target = ["--bootstrap", broker.address, "--topic", topic, "--keep-topic", "--timeout=300s"]
        return [
            str(self.binary),
            "bench",
            "--json",
            "--generator-cpus",
            self.load_cpus,
            *target,
            *flags,
        ]

    def bench(
        self,
        broker: Broker,
        topic: str,
        *flags: str,
        peers: Sequence[Broker] = (),
        syncs: bool = True,
    ) -> Load:
        """The CPU of `peers`, the cluster's other brokers, counts too."""
        # Each sync charges the write-back of dirty pages to the run that dirtied them.
        sync = os.sync if syncs else lambda: None
        sync()
        meter = CpuMeter(*(each.process_id for each in (broker, *peers)))
        command = [*self.bench_command(broker, topic, flags), f"--broker-pid={broker.process_id}"]
        result = json.loads(run(command, timeout_seconds=3600))
        sync()
        cpu = meter.read()
        if result["log_growth_records"] not in (None, result["records_acked"]):
            raise HarnessError(f"{broker.name} does not hold the records that it acknowledged")
        return Load(result, cpu.process + cpu.kernel_workers)

    def empty_topic(self, broker: Broker, topic: str) -> None:
        """Gives the drive a topic's space back. The next run makes the topic again.

        It is not for Kafka, which would remove the files a minute later, during another run.
        """
        run([self.binary, "topic", "delete", "--bootstrap", broker.address, topic])
        deadline = time.monotonic() + 120
        directory = broker.segment_directory
        while any(directory.glob(f"{topic}-*")) or any(directory.parent.glob(".corelog-deleted/*")):
            if time.monotonic() > deadline:
                raise broker.failure(f"did not remove the files of {topic}")
            time.sleep(0.1)

    def fio(self, *options: str) -> Mapping[str, Any]:
        """fio's report on synced direct writes to the first drive, from the broker's CPUs."""
        with scratch_directory(self.drives[0]) as directory:
            command = [
                "fio",
                "--name=ceiling",
                f"--directory={directory}",
                "--rw=write",
                "--direct=1",
            ]
            command += ["--fdatasync=1", "--group_reporting", "--output-format=json"]
            # Buffers in huge pages, as corelog's are, so that fio is at its best.
            command = ["env", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1", *command]
            command += ["--iomem_align=2097152", f"--cpus_allowed={self.broker_cpus}", *options]
            job: Mapping[str, Any] = json.loads(run(command))["jobs"][0]
        os.sync()
        return job

    def fio_at_its_best(self, files: int, gigabytes: float) -> float:
        """Its megabytes a second at the best depth up to 4.

        Four producers with five requests each keep 20 batches of a partition in flight. Half of
        them are being written while the other half arrive, so its writes are of ten batches.
        """
        size = f"--size={round(gigabytes * self.scale * 1000 / files)}M"
        engines = [
            ["--ioengine=psync"],
            *(["--ioengine=io_uring", f"--iodepth={it}"] for it in (2, 4)),
        ]
        jobs = [self.fio(f"--numjobs={files}", "--bs=640k", size, *engine) for engine in engines]
        return float(max(job["write"]["bw_bytes"] for job in jobs) / 1e6)


def metrics_page(address: str) -> str:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/metrics") as reply:
        return str(reply.read().decode())


def drop_from_page_cache(broker: Broker, topic: str) -> None:
    for directory in (broker.directory, *broker.more_data_directories):
        for path in directory.rglob(f"{topic}-*/*.log"):
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
