"""Tiered storage against SeaweedFS, which keeps its data in memory and shares the load's CPUs."""

import os
import socket
import threading
import time
import urllib.parse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from brokers import Broker, Corelog, free_addresses, run, scratch_directory
from cluster import corelog_cluster
from member import wait_until
from object_stores import BUCKET, ObjectStore, seaweedfs
from rig import Rig
from tiering import ask

MEMORY = Path("/dev/shm")
SETTINGS = {"log.retention.check.interval.ms": "500"}
TIERED = ("--topic-set=remote.storage.enable=true", "--topic-set=local.retention.bytes=1")
SMALL = "--topic-set=segment.bytes=32MiB"
DOWNLOADS = 8


def tiers(rig: Rig, address: str, topic: str) -> list[Any]:
    described = ask(rig.binary, address, "topic", "describe", topic)
    return [it["tiers"] for it in described["partitions"]]


def wait_until_remote(rig: Rig, address: str, topic: str) -> None:
    wait_until(
        "the uploads",
        lambda: all(it["local_bytes"] < 34 << 20 for it in tiers(rig, address, topic)),
    )


def pass_on(source: socket.socket, target: socket.socket, delay_seconds: float) -> None:
    reading, writing = os.pipe()
    with suppress(OSError), source, open(reading), open(writing, "w"):
        while count := os.splice(source.fileno(), writing, 1 << 20):
            time.sleep(delay_seconds)
            while count:
                count -= os.splice(reading, target.fileno(), count)
        target.shutdown(socket.SHUT_WR)


@contextmanager
def delayed(store: ObjectStore, seconds: float) -> Iterator[ObjectStore]:
    """The same store, with each request held back. It is for reading: an upload would crawl."""
    (address,) = free_addresses(1)
    ports = [int(it.partition(":")[2]) for it in (address, store.address)]

    def accept(server: socket.socket) -> None:
        with suppress(OSError):
            while True:
                near, far = server.accept()[0], socket.create_connection(("127.0.0.1", ports[1]))
                near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for way in ((near, far.dup(), seconds), (far, near.dup(), 0)):
                    threading.Thread(target=pass_on, args=way, daemon=True).start()

    with socket.create_server(("127.0.0.1", ports[0])) as server:
        threading.Thread(target=accept, args=(server,), daemon=True).start()
        yield replace(store, address=address)


def download(store: ObjectStore) -> float:
    """The megabytes a second of fetching every segment whole, several at a time."""
    listing = ElementTree.fromstring(store.request("GET", f"{BUCKET}?list-type=2"))
    keys = [it.text or "" for it in listing.findall(".//{*}Key")]
    paths = [f"{BUCKET}/{urllib.parse.quote(key)}" for key in keys if key.endswith(".log")]
    began = time.monotonic()
    with ThreadPoolExecutor(DOWNLOADS) as pool:
        size = sum(pool.map(lambda path: len(store.request("GET", path)), paths))
    return size / 1e6 / (time.monotonic() - began)


def produce(rig: Rig) -> None:
    loads = {"full": (f"--bytes={rig.gigabytes(1)}",), "paced": ("--rate=50000", "--duration=8s")}
    with (
        scratch_directory(MEMORY) as directory,
        seaweedfs(directory, rig.load_cpus) as store,
        rig.broker(Corelog.name, {**SETTINGS, **store.settings()}) as broker,
    ):
        broker.start()
        for _ in range(rig.repeats):
            for name, flags in (("untiered", ()), ("corelog", TIERED)):
                for load, shape in loads.items():
                    result = rig.bench(broker, "t", "--partitions=4", *shape, *flags).result
                    if load == "full":
                        rig.note(f"tiered.mb_per_s.{name}", result["mb_per_s"])
                    else:
                        rig.note(f"tiered.p99_ms.{name}", result["ack_latency_us"]["p99"] / 1000)
                    rig.empty_topic(broker, "t")
                    # Uploads that were under way go only minutes later.
                    wait_until(
                        "the purge", lambda: store.request("GET", BUCKET).count(b".log<") <= 32
                    )


def read_from(rig: Rig, broker: Broker, store: ObjectStore, name: str) -> None:
    for _ in range(rig.repeats):
        broker.stop()
        broker.settings = {**SETTINGS, **store.settings()}
        broker.start()
        result = rig.bench(broker, "t", "--mode=consume").result
        rig.note(f"{name}.mb_per_s.corelog", result["mb_per_s"])
        rig.note(f"{name}.mb_per_s.download", download(store))


def catch_up(rig: Rig) -> None:
    with (
        scratch_directory(MEMORY) as directory,
        seaweedfs(directory, rig.load_cpus) as store,
        rig.broker(Corelog.name, {**SETTINGS, **store.settings()}) as broker,
    ):
        broker.start()
        rig.bench(broker, "t", "--partitions=1", f"--bytes={rig.gigabytes(1.5)}", *TIERED, SMALL)
        wait_until_remote(rig, broker.address, "t")
        read_from(rig, broker, store, "remote-read")
        with delayed(store, 0.05) as slow:
            read_from(rig, broker, slow, "remote-read-slow")


def add_replica(rig: Rig) -> None:
    """A drained node's only replica of a partition is made again on another."""
    with (
        scratch_directory(MEMORY) as directory,
        seaweedfs(directory, rig.load_cpus) as store,
        scratch_directory(rig.drives[0]) as homes,
        corelog_cluster(rig.binary, homes, {**SETTINGS, **store.settings()}, rig.broker_cpus) as it,
    ):
        it.start()
        it.wait_until_whole(rig.binary)
        for name, gigabytes in (("tenth", 0.16), ("corelog", 1.6)):
            shape = (
                "--partitions=1",
                "--replication-factor=2",
                f"--bytes={rig.gigabytes(gigabytes)}",
            )
            rig.bench(it.nodes[0], "t", *shape, *TIERED, SMALL)
            wait_until_remote(rig, it.address, "t")
            for _ in range(rig.repeats):
                described = ask(rig.binary, it.address, "topic", "describe", "t")
                node, began = str(described["partitions"][0]["replicas"][1]), time.monotonic()
                run([rig.binary, "cluster", "drain", node, "-b", it.address])
                rig.note(f"add-replica.seconds.{name}", time.monotonic() - began)
                run([rig.binary, "cluster", "undrain", node, "-b", it.address])
            run([rig.binary, "topic", "delete", "t", "-b", it.address])
