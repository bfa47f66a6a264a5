"""Runs Apache Kafka and corelog in turn under Kafka's ProducerPerformance, and prints their cost.

Both run with their default settings: corelog syncs before every acknowledgement, Kafka never.
"""

import argparse
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from brokers import (
    CACHE,
    Broker,
    Corelog,
    HarnessError,
    Kafka,
    build_corelog,
    java,
    kafka_tool,
    pinned,
    run,
    scratch_directory,
)
from usage import CpuMeter, peak_resident_bytes

TOPIC = "perf"


@dataclass(frozen=True)
class Workload:
    records: int
    warm_up_records: int
    record_bytes: int
    batch_bytes: int
    partitions: int
    load_cpus: str


@dataclass(frozen=True)
class Result:
    megabytes_per_second: float
    process_seconds_per_gigabyte: float
    kernel_seconds_per_gigabyte: float
    peak_mebibytes: float

    def columns(self) -> dict[str, float]:
        process, kernel = self.process_seconds_per_gigabyte, self.kernel_seconds_per_gigabyte
        return {
            "Throughput, MB/s": self.megabytes_per_second,
            "Broker CPU, s/GB": process + kernel,
            "  in its own threads": process,
            "  in kernel workers": kernel,
            "Peak memory, MiB": self.peak_mebibytes,
        }


def produce(broker: Broker, workload: Workload, records: int) -> float:
    """Sends records as fast as the broker takes them, and returns how many went in a second."""
    command = java(
        "org.apache.kafka.tools.ProducerPerformance",
        f"--bootstrap-server={broker.address}",
        f"--topic={TOPIC}",
        f"--num-records={records}",
        f"--record-size={workload.record_bytes}",
        "--throughput=-1",
        *("--command-property", "acks=all", f"batch.size={workload.batch_bytes}"),
    )
    output = run(pinned(workload.load_cpus, command), timeout_seconds=3600)
    summary = re.search(rf"^{records} records sent, ([\d.]+) records/sec.*99th", output, re.M)
    if summary is None:
        raise broker.failure(f"did not take every record:\n{output[-2000:]}")
    return float(summary[1])


def check_stored(broker: Broker, expected: int) -> None:
    """ProducerPerformance exits with 0 when sends fail, so ask the broker what it holds."""
    ends = run(kafka_tool("GetOffsetShell", "--bootstrap-server", broker.address, "--topic", TOPIC))
    stored = sum(map(int, re.findall(rf"^{TOPIC}:\d+:(\d+)$", ends, re.M)))
    if stored != expected:
        raise broker.failure(f"holds {stored} records of the {expected} that were sent")


def measure(broker: Broker, workload: Workload) -> Result:
    print(f"Measuring {broker.name}...", file=sys.stderr)
    broker.start()
    broker.create_topic(TOPIC, workload.partitions)
    produce(broker, workload, workload.warm_up_records)
    # Each sync charges the write-back of dirty pages to the phase that dirtied them.
    run(["sync", "--file-system", broker.directory])
    meter = CpuMeter(broker.process_id)
    records_per_second = produce(broker, workload, workload.records)
    run(["sync", "--file-system", broker.directory])
    cpu = meter.read()
    peak_bytes = peak_resident_bytes(broker.process_id)
    check_stored(broker, workload.warm_up_records + workload.records)
    broker.stop()
    gigabytes = workload.records * workload.record_bytes / 1e9
    return Result(
        megabytes_per_second=records_per_second * workload.record_bytes / 1e6,
        process_seconds_per_gigabyte=cpu.process / gigabytes,
        kernel_seconds_per_gigabyte=cpu.kernel_workers / gigabytes,
        peak_mebibytes=peak_bytes / 2**20,
    )


def print_table(workload: Workload, kafka: Result, corelog: Result) -> None:
    print(
        f"{workload.records:,} records of {workload.record_bytes:,} bytes after a warm-up of "
        f"{workload.warm_up_records:,}; batches of up to {workload.batch_bytes:,} bytes; "
        f"{workload.partitions} partitions; acks=all\n"
    )
    print(f"{'':22}{'Kafka, no fsync':>16}{'corelog, fsync':>16}{'corelog/Kafka':>16}")
    for (label, theirs), ours in zip(
        kafka.columns().items(), corelog.columns().values(), strict=True
    ):
        ratio = f"{ours / theirs:.2f}" if theirs else "-"
        print(f"{label:22}{theirs:16.2f}{ours:16.2f}{ratio:>16}")


def positive(text: str) -> int:
    if int(text) <= 0:
        raise argparse.ArgumentTypeError("must be above zero")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="perf/run", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    cpus = sorted(os.sched_getaffinity(0))
    add("--records", type=positive, default=4_000_000, help="records to measure")
    add("--warm-up-records", type=positive, default=2_000_000, help="records to send first")
    add("--record-bytes", type=positive, default=1024, help="size of a value")
    add("--batch-bytes", type=positive, default=65536, help="the producer's batch.size")
    add("--partitions", type=positive, default=12, help="partitions of the topic")
    add("--broker-cpus", default=str(cpus[0]), metavar="LIST", help="where the broker runs")
    add("--load-cpus", default=str(cpus[-1]), metavar="LIST", help="where the producer runs")
    add("--data-dir", type=Path, default=CACHE, help="a directory on the drive to measure")
    add("--binary", type=Path, help="a corelog to measure instead of a fresh release build")
    arguments = parser.parse_args()
    if arguments.broker_cpus == arguments.load_cpus:
        parser.error("the broker and the load need different CPUs")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    workload = Workload(
        records=arguments.records,
        warm_up_records=arguments.warm_up_records,
        record_bytes=arguments.record_bytes,
        batch_bytes=arguments.batch_bytes,
        partitions=arguments.partitions,
        load_cpus=arguments.load_cpus,
    )
    binary = arguments.binary or build_corelog("release")
    drive, cpus = arguments.data_dir, arguments.broker_cpus
    with scratch_directory(drive) as directory, Kafka(directory, {}, cpus) as broker:
        kafka = measure(broker, workload)
    with scratch_directory(drive) as directory, Corelog(binary, directory, {}, cpus) as broker:
        corelog = measure(broker, workload)
    print_table(workload, kafka, corelog)


if __name__ == "__main__":
    try:
        main()
    except HarnessError as error:
        sys.exit(f"error: {error}")
