"""Workloads that run as fast as the broker answers."""

import os
import re
from dataclasses import replace
from pathlib import Path

from brokers import (
    Broker,
    Corelog,
    Kafka,
    free_addresses,
    java,
    kafka_tool,
    pinned,
    run,
    scratch_directory,
)
from rig import Rig, drop_from_page_cache, expand_cpus
from security import tls_settings
from usage import CpuMeter, memory_bytes

# Like the Java producer, it sends a batch for each partition in one request.
LARGE = (
    "--partitions=12",
    "--record-size=1KiB",
    "--batch-size=64KiB",
    "--partitions-per-request=12",
)
SMALL = (
    "--partitions=12",
    "--record-size=100",
    "--batch-size=0",
    "--producers=64",
    "--in-flight=5",
)
KEYED = ("--record-size=1KiB", "--batch-size=4KiB", "--partitions-per-request=50", "--keys=uniform")
MEBIBYTE = 1 << 20


def large_batches(rig: Rig, row: str, gigabytes: float) -> None:
    with rig.both() as brokers:
        for broker in brokers:
            rig.bench(
                broker, "large", *LARGE, "--consumers=1", f"--bytes={rig.gigabytes(gigabytes)}"
            )
        for _ in range(rig.repeats):
            rig.empty_topic(brokers[0], "large")
            for broker in brokers:
                load = rig.bench(broker, "large", *LARGE, f"--bytes={rig.gigabytes(gigabytes)}")
                rig.note(f"{row}.mb_per_s.{broker.name}", load.result["mb_per_s"])
                rig.note(f"{row}.cpu.{broker.name}", load.cpu_seconds_per_gigabyte())
            if row == "large":
                tailing_and_fio(rig, brokers, gigabytes)


def tailing_and_fio(rig: Rig, brokers: list[Broker], gigabytes: float) -> None:
    for broker in brokers:
        load = rig.bench(
            broker, "large", *LARGE, "--consumers=1", f"--bytes={rig.gigabytes(gigabytes)}"
        )
        rig.note(f"tailing.mb_per_s.{broker.name}", load.result["mb_per_s"])
        rig.note(f"tailing.cpu.{broker.name}", load.cpu_seconds_per_gigabyte())
    rig.note("large.mb_per_s.fio", rig.fio_at_its_best(12, gigabytes))


def large(rig: Rig) -> None:
    large_batches(rig, "large", 3)


def one_partition(rig: Rig) -> None:
    shape, gigabytes = ("--partitions=1", *LARGE[1:]), 2
    with rig.broker(Corelog.name) as broker:
        broker.start()
        for _ in range(rig.repeats):
            load = rig.bench(broker, "one", *shape, f"--bytes={rig.gigabytes(gigabytes)}")
            rig.note("one.mb_per_s.corelog", load.result["mb_per_s"])
            rig.empty_topic(broker, "one")
            rig.note("one.mb_per_s.fio", rig.fio_at_its_best(1, gigabytes))


def near_budget(rig: Rig) -> None:
    """Large batches with a consumer, in a process that is always close to its `memory`."""
    shape = (*LARGE, "--consumers=1", f"--bytes={rig.gigabytes(2)}")
    for _ in range(rig.repeats):
        for name, settings in (("ample", {}), ("corelog", {"memory": "128MiB"})):
            with rig.broker(Corelog.name, settings) as broker:
                broker.start()
                rig.note(
                    f"tight.mb_per_s.{name}", rig.bench(broker, "large", *shape).result["mb_per_s"]
                )


def tmpfs(rig: Rig) -> None:
    large_batches(replace(rig, drives=[Path("/dev/shm")]), "tmpfs", 1.5)


def tls(rig: Rig) -> None:
    """corelog with a listener of each kind, writing and then reading from the page cache."""
    with scratch_directory() as keys:
        secure = free_addresses(1)[0]
        own = {"listener.tls.listen": secure, "listener.tls.security.protocol": "SSL"}
        with rig.broker(Corelog.name, {**tls_settings(keys), **own}) as broker:
            broker.start()
            plain, size = broker.address, f"--bytes={rig.gigabytes(1.5)}"
            ways = {"plain": (plain, []), "tls": (secure, [f"--tls-ca={keys / 'ca.crt'}"])}
            rig.bench(broker, "tls", *LARGE, size)
            for _ in range(rig.repeats):
                for name, (address, flags) in ways.items():
                    rig.empty_topic(broker, "tls")
                    broker.address = address
                    loads = {"produce": rig.bench(broker, "tls", *LARGE, size, *flags)}
                    for path in broker.segment_directory.glob("tls-*/*.log"):
                        path.read_bytes()
                    for _ in range(2):
                        loads["fetch"] = rig.bench(broker, "tls", "--mode=consume", *flags)
                    broker.address = plain
                    for what, load in loads.items():
                        rate = load.result["mb_per_s" if what == "produce" else "consumed_mb_per_s"]
                        rig.note(f"tls.{what}.mb_per_s.{name}", rate)
                        rig.note(f"tls.{what}.cpu.{name}", load.cpu_seconds_per_gigabyte())


def small(rig: Rig) -> None:
    with rig.both() as brokers:
        for broker in brokers:
            rig.bench(
                broker,
                "small",
                *SMALL,
                f"--duration={rig.seconds(30 if broker.name == Kafka.name else 2)}",
            )
        for _ in range(rig.repeats):
            for broker in brokers:
                load = rig.bench(broker, "small", *SMALL, f"--duration={rig.seconds(6)}")
                rig.note(f"small.requests.{broker.name}", load.result["requests_per_s"])


def keyed(rig: Rig, broker: Broker, row: str, partitions: int, seconds: float = 8) -> None:
    """The topic has the row's name."""
    shape = (*KEYED, f"--partitions={partitions}")
    load = rig.bench(broker, row, *shape, f"--duration={rig.seconds(seconds)}")
    rig.note(f"{row}.mb_per_s.{broker.name}", load.result["mb_per_s"])
    rig.note(f"{row}.p99_ms.{broker.name}", load.result["ack_latency_us"]["p99"] / 1e3)


def warm_keyed(rig: Rig, broker: Broker, topic: str, partitions: int, *flags: str) -> None:
    rig.bench(
        broker, topic, *KEYED, f"--partitions={partitions}", f"--duration={rig.seconds(8)}", *flags
    )


def partitions(rig: Rig) -> None:
    with rig.both() as brokers:
        for count in (100, 1000):
            for broker in brokers:
                warm_keyed(rig, broker, f"keyed-{count}", count)
        warm_keyed(rig, brokers[1], "synced", 1000, "--topic-set=flush.messages=1")
        for _ in range(rig.repeats):
            rig.empty_topic(brokers[0], "keyed-100")
            for count in (100, 1000):
                for broker in brokers:
                    keyed(rig, broker, f"keyed-{count}", count)
            keyed(rig, brokers[1], "synced", 1000, 4)


def sustained(rig: Rig) -> None:
    """Keyed batches for twice the journal's size, so that the flushes are paid for."""
    journal_gigabytes = 2
    settings = {"journal.max.bytes": rig.gigabytes(journal_gigabytes)}
    twice_round = f"--bytes={rig.gigabytes(2 * journal_gigabytes)}"
    for _ in range(rig.repeats):
        for count in (1000, 10_000):
            with rig.broker(Corelog.name, settings) as broker:
                broker.start()
                load = rig.bench(broker, "keyed", *KEYED, f"--partitions={count}", twice_round)
                rig.note(f"sustained-{count}.mb_per_s", load.result["mb_per_s"])
        rig.note("sustained.mb_per_s.fio", rig.fio_at_its_best(12, journal_gigabytes))


def hundred_thousand(rig: Rig) -> None:
    """Kafka is left out: it would need a descriptor and two memory maps for each partition."""
    count, journal_gigabytes = round(100_000 * rig.scale), 6
    settings = {
        "journal.max.bytes": rig.gigabytes(journal_gigabytes),
        "max.open.files": "3900",
        "memory": "1GiB",
    }
    twice_round = f"--bytes={rig.gigabytes(2 * journal_gigabytes)}"
    for _ in range(rig.repeats):
        # A new broker each time, so that the drive holds only one run.
        with rig.broker(Corelog.name, settings) as broker:
            broker.start()
            empty_bytes = memory_bytes(broker.process_id, "VmRSS")
            result = rig.bench(broker, "wide", *KEYED, f"--partitions={count}", twice_round).result
            if result["partitions_written"] != count:
                raise broker.failure(f"was sent only {result['partitions_written']} partitions")
            rig.note("keyed-100000.mb_per_s.corelog", result["mb_per_s"])
            rig.note("keyed-100000.p99_ms.corelog", result["ack_latency_us"]["p99"] / 1e3)
            rig.note("keyed-100000.descriptors.corelog", result["broker"]["usage"]["descriptors"])
            rig.note(
                "keyed-100000.peak_mib.corelog", memory_bytes(broker.process_id, "VmHWM") / MEBIBYTE
            )
            broker.stop()
            broker.start()
            grown_bytes = memory_bytes(broker.process_id, "VmRSS") - empty_bytes
            rig.note("idle.partition_bytes.corelog", grown_bytes / count)


def catch_up(rig: Rig) -> None:
    with rig.both() as brokers:
        for broker in brokers:
            rig.bench(broker, "backlog", *LARGE, f"--bytes={rig.gigabytes(3)}")
            rig.bench(broker, "backlog", "--mode=consume")
        for _ in range(rig.repeats):
            for broker in brokers:
                drop_from_page_cache(broker, "backlog")
                load = rig.bench(broker, "backlog", "--mode=consume")
                rig.note(f"catch_up.mb_per_s.{broker.name}", load.result["consumed_mb_per_s"])
                rig.note(f"catch_up.cpu.{broker.name}", load.cpu_seconds_per_gigabyte())


def producer_performance(rig: Rig, broker: Broker, records: int) -> float:
    """Returns the megabytes a second that Kafka's own tool reports."""
    command = java(
        "org.apache.kafka.tools.ProducerPerformance",
        *(f"--bootstrap-server={broker.address}", "--topic=tool", f"--num-records={records}"),
        *("--record-size=1024", "--throughput=-1"),
        *("--command-property", "acks=all", "batch.size=65536"),
    )
    output = run(pinned(rig.load_cpus, command), timeout_seconds=3600)
    summary = re.search(rf"^{records} records sent, ([\d.]+) records/sec.*99th", output, re.M)
    if summary is None:
        raise broker.failure(f"did not take every record:\n{output[-2000:]}")
    return float(summary[1]) * 1024 / 1e6


def kafka_tools(rig: Rig) -> None:
    records = round(1_500_000 * rig.scale)
    with rig.both() as brokers:
        for broker in brokers:
            broker.create_topic("tool", 12)
            producer_performance(rig, broker, records)
        for _ in range(rig.repeats):
            for broker in brokers:
                os.sync()
                meter = CpuMeter(broker.process_id)
                rig.note(f"tool.mb_per_s.{broker.name}", producer_performance(rig, broker, records))
                os.sync()
                cpu = meter.read()
                rig.note(
                    f"tool.cpu.{broker.name}",
                    (cpu.process + cpu.kernel_workers) / (records * 1024 / 1e9),
                )
                rig.note(
                    f"tool.peak_mib.{broker.name}",
                    memory_bytes(broker.process_id, "VmHWM") / MEBIBYTE,
                )
        # The tool exits with 0 when sends fail, so ask each broker what it holds.
        for broker in brokers:
            ends = run(
                kafka_tool("GetOffsetShell", "--bootstrap-server", broker.address, "--topic=tool")
            )
            if sum(map(int, re.findall(r"^tool:\d+:(\d+)$", ends, re.M))) != records * (
                rig.repeats + 1
            ):
                raise broker.failure("does not hold every record that was sent")


def cores(rig: Rig) -> None:
    """Throughput against core count, where the broker has been given several CPUs."""
    cpus = expand_cpus(rig.broker_cpus)
    counts = sorted({1 << power for power in range(len(cpus).bit_length())} | {len(cpus)})
    for count in counts if len(cpus) > 1 else []:
        fewer = replace(rig, broker_cpus=",".join(map(str, cpus[:count])))
        shape = (*LARGE[1:], f"--partitions={12 * count}", f"--producers={4 * count}")
        with fewer.both() as brokers:
            for repeat in range(rig.repeats + 1):
                for broker in brokers:
                    load = rig.bench(broker, "cores", *shape, f"--duration={rig.seconds(10)}")
                    if repeat > 0:
                        rig.note(f"cores-{count}.mb_per_s.{broker.name}", load.result["mb_per_s"])
