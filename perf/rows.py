"""The table: which samples each row compares, and the target that it is held to."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    workload: str
    measure: str
    # The name of corelog's samples.
    ours: str
    # The name of the samples to compare with, or a fixed figure.
    against: str | float
    against_label: str
    # Bounds on ours divided by the other. A row with neither is there to inform.
    at_least: float | None = None
    at_most: float | None = None
    # The page is written without it, if it has not been measured.
    is_optional: bool = False


def versus_kafka(
    workload: str,
    measure: str,
    name: str,
    at_least: float | None = None,
    at_most: float | None = None,
) -> Row:
    return Row(workload, measure, f"{name}.corelog", f"{name}.Kafka", "Kafka", at_least, at_most)


def tenfold(what: str, label: str, name: str, measure: str, at_most: float = 12) -> Row:
    samples = f"{what}.{name}"
    return Row(label, measure, f"{samples}.tenfold", f"{samples}.once", "a tenth", at_most=at_most)


def under_tls(workload: str, what: str) -> list[Row]:
    names = {"CPU s/GB": f"tls.{what}.cpu", "MB/s": f"tls.{what}.mb_per_s"}
    return [
        Row(workload, unit, f"{it}.tls", f"{it}.plain", "plain text") for unit, it in names.items()
    ]


def at_a_fixed_rate(steady: str, disturbed: str, suffix: str) -> list[Row]:
    calm, busy = f"steady{suffix}", f"disturbed{suffix}"
    ack, end_to_end, probe = "ack p99, ms", "end-to-end p99, ms", "synced writes beside it"
    allowed = (f"{calm}.end_to_end_ms.allowed", "Kafka plus two syncs")
    return [
        Row(steady, ack, f"{calm}.ack_ms.corelog", f"{calm}.probe_ms.corelog", probe, at_most=3),
        Row(steady, "ms stalled by the VM's host", f"{calm}.stolen_ms.corelog", 1000, "in each"),
        versus_kafka(steady, end_to_end, f"{calm}.end_to_end_ms"),
        Row(steady, end_to_end, f"{calm}.end_to_end_ms.corelog", *allowed, at_most=1),
        Row(
            disturbed,
            ack,
            f"{busy}.ack_ms.corelog",
            f"{busy}.ack_ms.calm",
            "undisturbed",
            at_most=1.5,
        ),
        Row(disturbed, ack, f"{busy}.ack_ms.corelog", f"{busy}.probe_ms.corelog", probe),
        Row(
            disturbed,
            "longest gap between polls, ms",
            f"{busy}.poll_gap_ms.corelog",
            2.048,
            "limit",
            at_most=1,
        ),
    ]


def versus_fio(workload: str, ours: str, fio: str, at_least: float) -> Row:
    return Row(workload, "MB/s", ours, f"{fio}.mb_per_s.fio", "fio", at_least)


def versus_nats(workload: str, measure: str, name: str) -> Row:
    return Row(workload, measure, f"{name}.corelog", f"{name}.NATS", "NATS", is_optional=True)


def tiered(
    workload: str,
    measure: str,
    name: str,
    against: str,
    at_least: float | None = None,
    at_most: float | None = None,
) -> Row:
    ours, theirs = f"{name}.corelog", f"{name}.{against}"
    return Row(workload, measure, ours, theirs, against, at_least, at_most, is_optional=True)


LARGE = "1 KiB records, 64 KiB batches, 12 partitions"
TAILING = "The same with a tailing consumer"
TMPFS = "12 partitions on tmpfs, produce alone"
TOOL = "The same from Kafka's ProducerPerformance"
TRANSACTIONS = "Transactions of 12 records in 3 partitions, 16 Java producers"
KEYED = "Keyed 1 KiB records, 4 KiB batches, 50 partitions a request, 1,000 partitions"
TEN_THOUSAND = "The same at 10,000 partitions"
WIDEST = "The same at 100,000, twice round a 6 GB journal"
STEADY = "1,000 records a second, 100 producers"
COLD = "Catch-up read of a cold backlog"
PARTITIONS = "100,000 partitions against 10,000"
CONNECTIONS = "10,000 connections against 1,000"
GROUPS = "2,000 groups against 200"
DATA = "2 GB retained against 200 MB"
ENGINE = "The engine without the network, on tmpfs, on two cores"
CALL = "A call to another core and back"
MESSAGES = "Messages between two cores"
REPLICATED = "Three nodes, three replicas, 64 KiB batches"
FAIL_OVER = "Writes resume after a leader's `kill -9`"
AT_100 = ("keyed-100.mb_per_s.corelog", "itself at 100")

ROWS = [
    versus_kafka(LARGE, "CPU s/GB", "large.cpu", at_most=0.5),
    versus_kafka(LARGE, "MB/s", "large.mb_per_s", at_least=1),
    versus_fio(LARGE, "large.mb_per_s.corelog", "large", 0.9),
    versus_kafka(TAILING, "CPU s/GB", "tailing.cpu", at_most=0.5),
    versus_kafka(TAILING, "MB/s", "tailing.mb_per_s", at_least=1),
    versus_fio(TAILING, "tailing.mb_per_s.corelog", "large", 0.9),
    Row(
        "The same near the budget, `memory=128MiB`",
        "MB/s",
        "tight.mb_per_s.corelog",
        "tight.mb_per_s.ample",
        "the default",
        at_least=0.85,
    ),
    versus_fio("The same on 1 partition, produce alone", "one.mb_per_s.corelog", "one", 0.9),
    versus_kafka(TMPFS, "CPU s/GB", "tmpfs.cpu", at_most=0.5),
    versus_kafka(TMPFS, "MB/s", "tmpfs.mb_per_s"),
    versus_kafka(TOOL, "CPU s/GB", "tool.cpu", at_most=0.35),
    versus_kafka(TOOL, "MB/s", "tool.mb_per_s"),
    versus_kafka(TOOL, "peak MiB", "tool.peak_mib", at_most=0.2),
    *under_tls("64 KiB batches over TLS, produce", "produce"),
    *under_tls("The same, fetched from the page cache", "fetch"),
    versus_kafka(
        "100 B records, one a request, 64 connections, 5 in flight",
        "requests/s",
        "small.requests",
        at_least=10,
    ),
    versus_nats("The same against a peer that syncs", "requests/s", "nats.small"),
    versus_nats("64 KiB batches against it", "MB/s", "nats.large"),
    versus_kafka(TRANSACTIONS, "commits/s", "transactions-16.commits", at_least=1),
    versus_kafka("The same from one producer", "commits/s", "transactions-1.commits", at_least=1),
    Row(
        KEYED,
        "MB/s",
        "keyed-1000.mb_per_s.corelog",
        "synced.mb_per_s.Kafka",
        "Kafka, `flush.messages=1`",
        at_least=10,
    ),
    versus_kafka(KEYED, "MB/s", "keyed-1000.mb_per_s"),
    Row(TEN_THOUSAND, "MB/s", "keyed-10000.mb_per_s.corelog", *AT_100, at_least=0.8),
    versus_kafka(TEN_THOUSAND, "MB/s", "keyed-10000.mb_per_s", at_least=1),
    Row(WIDEST, "MB/s", "keyed-100000.mb_per_s.corelog", *AT_100, at_least=0.85),
    Row(WIDEST, "peak MiB", "keyed-100000.peak_mib.corelog", 1024, "limit", at_most=1),
    Row(WIDEST, "descriptors", "keyed-100000.descriptors.corelog", 4096, "limit", at_most=1),
    versus_fio(
        "1,000 partitions, twice round a 2 GB journal", "sustained-1000.mb_per_s", "sustained", 0.45
    ),
    versus_fio("The same at 10,000", "sustained-10000.mb_per_s", "sustained", 0.45),
    *at_a_fixed_rate(STEADY, "The same during a cold read, retention and compaction", ""),
    *at_a_fixed_rate("The fixed rate on tmpfs", "The same during that work", "-tmpfs"),
    versus_kafka(COLD, "MB/s", "catch_up.mb_per_s", at_least=1),
    versus_kafka(COLD, "CPU s/GB", "catch_up.cpu", at_most=1),
    versus_kafka("Start to first acknowledgement, empty", "s", "start.seconds", at_most=1 / 20),
    versus_kafka(
        "The same after `kill -9`, 10,000 partitions, 10 GB", "s", "crash.seconds", at_most=1 / 10
    ),
    versus_kafka("Idle", "MiB", "idle.mib", at_most=1 / 20),
    Row("Idle", "bytes a partition", "idle.partition_bytes.corelog", 4096, "limit", at_most=1),
    Row(
        "Flooded by 200 producers and 32 consumers, `memory=128MiB`",
        "peak MiB",
        "budget.peak_mib.corelog",
        128,
        "budget",
        at_most=1,
    ),
    tenfold("partitions", PARTITIONS, "create_ms", "create, ms"),
    tenfold("partitions", PARTITIONS, "metadata_ms", "Metadata, ms"),
    tenfold("partitions", PARTITIONS, "fetch_ms", "fetch of all, ms", 11),
    tenfold("partitions", PARTITIONS, "restart_ms", "restart, ms"),
    tenfold("partitions", PARTITIONS, "mib", "MiB"),
    tenfold("connections", CONNECTIONS, "connect_ms", "connect all, ms"),
    tenfold("connections", CONNECTIONS, "mib", "MiB"),
    tenfold("groups", GROUPS, "rebalance_ms", "rebalance all, ms"),
    tenfold("groups", GROUPS, "restart_ms", "restart, ms"),
    tenfold("groups", GROUPS, "mib", "MiB"),
    tenfold("data", DATA, "fetch_ms", "fetch, ms"),
    tenfold("data", DATA, "restart_ms", "restart, ms"),
    tenfold("data", DATA, "mib", "MiB"),
    versus_kafka(REPLICATED, "CPU s/GB", "replicated.cpu", at_most=0.5),
    versus_kafka(REPLICATED, "MB/s", "replicated.mb_per_s"),
    versus_kafka(FAIL_OVER, "s", "fail_over.seconds", at_most=1),
    Row(
        "The same with 10,000 partitions",
        "s",
        "fail_over.killed_seconds.corelog",
        3,
        "limit",
        at_most=1,
    ),
    Row(
        "The same if it freezes instead",
        "s",
        "fail_over.frozen_seconds.corelog",
        3,
        "limit",
        at_most=1,
    ),
    tiered("Produce while uploading", "MB/s", "tiered.mb_per_s", "untiered", 0.9),
    tiered("The same at a fixed rate", "ack p99, ms", "tiered.p99_ms", "untiered", at_most=1.5),
    tiered("Catch-up from the object store", "MB/s", "remote-read.mb_per_s", "download", 0.8),
    tiered("The same with 50 ms a call", "MB/s", "remote-read-slow.mb_per_s", "download", 0.5),
    tiered("Adding a replica of a tiered partition", "s", "add-replica.seconds", "tenth"),
    Row(ENGINE, "MB/s", "engine.mb_per_s.2", "engine.mb_per_s.1", "one core", at_least=1.8),
    Row(CALL, "&micro;s, one after another", "engine.lone_call_us.2", 15, "limit", at_most=1),
    Row(CALL, "&micro;s, when both sleep", "engine.idle_call_us.2", 15, "limit", at_most=1),
    Row(CALL, "&micro;s, 256 at once", "engine.busy_call_us.2", "engine.lone_call_us.2", "alone"),
    Row("64 idle cores", "CPU ms", "idle.64_cores_ms", 1000, "in each"),
    Row(MESSAGES, "a request of 1 partition", "messages.small", 2, "there and back"),
    Row(MESSAGES, "a request of 50 partitions", "messages.keyed", 2, "there and back"),
]
