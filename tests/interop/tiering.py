"""Tiered storage against S3 servers, with Kafka's own consumer and tools."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from brokers import Broker, Corelog, kafka_tool, run, scratch_directory
from checks import expect, expect_equal
from cluster import Cluster, corelog_cluster
from member import wait_until
from object_stores import BUCKET, KEY_ID, SECRET, ObjectStore, moto, seaweedfs

PARTITIONS, RECORDS, LOCAL_BYTES = 3, 12_000, 256 << 10
SETTINGS = {
    "cores": "1",
    "memory": "512MiB",
    "remote.storage.interval.ms": "200",
    "log.retention.check.interval.ms": "200",
    "offsets.topic.num.partitions": "1",
}
TIERED = [
    "--set=remote.storage.enable=true",
    f"--set=local.retention.bytes={LOCAL_BYTES}",
    "--set=segment.bytes=128KiB",
]


def value(number: int) -> str:
    return f"{number:01000}"


def ask(binary: Path, address: str, *words: str, stdin: str = "") -> dict[str, Any]:
    return dict(json.loads(run([binary, *words, "--json", "-b", address], stdin=stdin)))


def partitions_of(binary: Path, address: str) -> list[Mapping[str, Any]]:
    return list(ask(binary, address, "topic", "describe", "t")["partitions"])


def produce(binary: Path, address: str, partition: int, count: int) -> None:
    for first in range(0, count, 100):
        lines = "".join(f"{value(number)}\n" for number in range(first, first + 100))
        run([binary, "produce", "t", f"--partition={partition}", "-b", address], stdin=lines)


def read_with_java(address: str, ends: list[int]) -> None:
    options = ["--bootstrap-server", address, "--topic=t", "--from-beginning", "--timeout-ms=60000"]
    options += [f"--max-messages={sum(ends)}", "--isolation-level=read_committed"]
    options += ["--formatter-property=print.partition=true"]
    found: list[list[str]] = [[] for _ in ends]
    for line in run(kafka_tool("consumer.ConsoleConsumer", *options)).splitlines():
        label, _, text = line.partition("\t")
        found[int(label.removeprefix("Partition:"))].append(text)
    for records, end in zip(found, ends, strict=True):
        expect(records == [value(it) for it in range(end)], f"{len(records)} of {end} were read")


def fill(binary: Path, cluster: Cluster) -> None:
    run(
        [
            binary,
            "topic",
            "create",
            "t",
            f"--partitions={PARTITIONS}",
            *TIERED,
            "-b",
            cluster.address,
        ]
    )
    for partition in range(PARTITIONS):
        produce(binary, cluster.address, partition, RECORDS // PARTITIONS)

    def is_mostly_remote() -> bool:
        tiers = [it["tiers"] for it in partitions_of(binary, cluster.address)]
        return all(it["remote_bytes"] > 10 * LOCAL_BYTES > 5 * it["local_bytes"] for it in tiers)

    wait_until("ten times the local limit to be remote", is_mostly_remote)


def restore(binary: Path, store: ObjectStore, directory: Path) -> None:
    stored = json.loads(run([binary, "inspect", *store.flags(), "--json"]))["partitions"]
    ends = [it["end"] for it in stored]
    expect(min(ends) > 0.9 * RECORDS / PARTITIONS, f"too little was uploaded: {ends}")
    with corelog_cluster(binary, directory, {**SETTINGS, **store.settings()}) as cluster:
        cluster.start()
        cluster.wait_until_whole(binary)
        restored = ask(binary, cluster.address, "restore", *store.flags())
        expect_equal("the restored topics", restored["topics"], ["t"])
        read_with_java(cluster.address, ends)
        run([binary, "produce", "t", "--partition=0", "-b", cluster.address], stdin="next\n")
        expect_equal(
            "its end", partitions_of(binary, cluster.address)[0]["end_offset"], ends[0] + 1
        )


def check_cluster(shared: Broker) -> None:
    """Three nodes lose one with its disks, and then all three."""
    assert isinstance(shared, Corelog)
    binary = shared.binary
    with scratch_directory() as directory, seaweedfs(directory) as store:
        with (
            scratch_directory() as homes,
            corelog_cluster(binary, homes, {**SETTINGS, **store.settings()}) as cluster,
        ):
            cluster.start()
            cluster.wait_until_whole(binary)
            fill(binary, cluster)
            lost = cluster.nodes[0]
            lost.kill()
            shutil.rmtree(lost.directory / "data")
            cluster.start()
            cluster.wait_until_whole(binary)
            election = ["--election-type=preferred", "--all-topic-partitions"]
            run(
                kafka_tool(
                    "LeaderElectionCommand", "--bootstrap-server", cluster.address, *election
                )
            )
            leaders = [it["leader"] for it in partitions_of(binary, cluster.address)]
            expect(1 in leaders, f"the rebuilt node leads nothing: {leaders}")
            read_with_java(cluster.address, [RECORDS // PARTITIONS] * PARTITIONS)
        with scratch_directory() as homes:
            restore(binary, store, homes)
        check_wrong_secret(binary, store, directory)


def upload_error(broker: Corelog) -> str:
    """Makes the topic, and gives why nothing of it can be uploaded."""
    broker.start()
    run([broker.binary, "topic", "create", "t", "--partitions=1", *TIERED, "-b", broker.address])
    produce(broker.binary, broker.address, 0, 600)

    def tiers() -> dict[str, Any]:
        return dict(partitions_of(broker.binary, broker.address)[0]["tiers"])

    wait_until("an upload to fail", lambda: tiers()["upload_error"] is not None)
    expect_equal("the local start", tiers()["local_start_offset"], 0)
    return str(tiers()["upload_error"])


def check_wrong_secret(binary: Path, store: ObjectStore, directory: Path) -> None:
    wrong = {"remote.storage.secret.access.key": f"{SECRET}-wrong"}
    with Corelog(binary, directory, {**SETTINGS, **store.settings(), **wrong}) as broker:
        broker.launcher = ["env", "CORELOG_LOG=trace"]
        expect("403 SignatureDoesNotMatch" in upload_error(broker), "the cause is not named")
        shown = run([binary, "cluster", "config", "--all", "-b", broker.address]) + broker.log()
        for secret in (KEY_ID, SECRET, "X-Amz-Signature"):
            expect(secret not in shown, f"{secret} is shown")


def check_errors(shared: Broker) -> None:
    """With a web identity: a bucket that is missing at first, and a listing of several pages."""
    assert isinstance(shared, Corelog)
    with scratch_directory() as directory, moto(directory) as store:
        settings = {key: it for key, it in store.settings().items() if ".key" not in key}
        (directory / "token").write_text("a token of the tests\n")
        with Corelog(shared.binary, directory, {**SETTINGS, **settings}) as broker:
            broker.launcher = [
                *("env", "-u", "AWS_ACCESS_KEY_ID", f"AWS_ENDPOINT_URL_STS=http://{store.address}"),
                f"AWS_WEB_IDENTITY_TOKEN_FILE={directory / 'token'}",
                "AWS_ROLE_ARN=arn:aws:iam::123456789012:role/tests",
            ]
            expect("404 NoSuchBucket" in upload_error(broker), "the cause is not named")
            store.request("PUT", BUCKET, b"")
            wait_until(
                "the upload",
                lambda: (
                    partitions_of(broker.binary, broker.address)[0]["tiers"]["remote_bytes"] > 0
                ),
            )
            for number in range(1000):
                store.request("PUT", f"{BUCKET}/some%20prefix/%21{number}", b"")
            stored = json.loads(run([broker.binary, "inspect", *store.flags(), "--json"]))
            expect_equal("the partitions behind a full page", len(stored["partitions"]), 1)
