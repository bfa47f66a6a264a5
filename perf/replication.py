"""Three nodes at three replicas, all on the broker's CPUs."""

import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

import wire
from brokers import Corelog, HarnessError, Kafka, scratch_directory
from cluster import Cluster, corelog_cluster, kafka_cluster
from rig import Rig
from throughput import LARGE

REPLICATED = (*LARGE, "--replication-factor=3")


@contextmanager
def three_nodes(rig: Rig, name: str) -> Iterator[Cluster]:
    with scratch_directory(rig.drives[0]) as directory:
        if name == Kafka.name:
            cluster = kafka_cluster(directory, {}, rig.broker_cpus)
        else:
            cluster = corelog_cluster(rig.binary, directory, {}, rig.broker_cpus)
        with cluster:
            cluster.start()
            cluster.wait_until_whole(rig.binary)
            yield cluster
    os.sync()


def upheavals(cluster: Cluster) -> int:
    return sum(len(re.findall("is the controller|fencing node", it.log())) for it in cluster.nodes)


def write_everywhere(cluster: Cluster, topic: str, partitions: set[int], away: int = 0) -> None:
    """Returns once each of the partitions has acknowledged a write, on any node but `away`."""
    nodes = {id_: node for id_, node in enumerate(cluster.nodes, 1) if id_ != away}
    deadline = time.monotonic() + 120
    while partitions:
        for id_, node in nodes.items():
            with closing(wire.Connection(node.address)) as connection:
                led = {index for index, it in connection.leaders(topic)[1].items() if it == id_}
                if led & partitions and connection.produce(topic, sorted(led & partitions)):
                    partitions = partitions - led
        if time.monotonic() > deadline:
            raise HarnessError(f"{cluster.name} takes no writes\n{cluster.log_tail()}")
        time.sleep(0.02)


def fail_over(rig: Rig, cluster: Cluster, topic: str, how: signal.Signals) -> float:
    """The seconds until every partition of a lost node takes a write again.

    The node is the one that Metadata calls the controller: corelog's real one, which is the worst
    to lose, and any of Kafka's.
    """
    with closing(wire.Connection(cluster.nodes[0].address)) as connection:
        connection.prefer_leaders()
        time.sleep(1)
        victim, leaders = connection.leaders(topic)
    write_everywhere(cluster, topic, set(leaders))
    if not (orphans := {index for index, leader in leaders.items() if leader == victim}):
        raise HarnessError(f"node {victim} of {cluster.name} leads nothing")
    started = time.monotonic()
    os.kill(cluster.nodes[victim - 1].process_id, how)
    write_everywhere(cluster, topic, orphans, victim)
    seconds = time.monotonic() - started
    cluster.nodes[victim - 1].kill()
    cluster.start()
    cluster.wait_until_whole(rig.binary)
    return seconds


def replicated(rig: Rig) -> None:
    with three_nodes(rig, Corelog.name) as ours, three_nodes(rig, Kafka.name) as theirs:
        before = upheavals(ours)
        for repeat in range(rig.repeats + 1):
            for cluster in (ours, theirs):
                first, *peers = cluster.nodes
                load = rig.bench(
                    first, "large", *REPLICATED, f"--bytes={rig.gigabytes(0.75)}", peers=peers
                )
                if repeat > 0:
                    rig.note(f"replicated.mb_per_s.{cluster.name}", load.result["mb_per_s"])
                    rig.note(f"replicated.cpu.{cluster.name}", load.cpu_seconds_per_gigabyte())
        if upheavals(ours) > before:
            raise HarnessError(
                f"a busy cluster held an election or fenced a node\n{ours.log_tail()}"
            )
        for _ in range(rig.repeats):
            for cluster in (ours, theirs):
                rig.note(
                    f"fail_over.seconds.{cluster.name}",
                    fail_over(rig, cluster, "large", signal.SIGKILL),
                )


def wide_fail_over(rig: Rig) -> None:
    with three_nodes(rig, Corelog.name) as cluster:
        shape = (f"--partitions={round(10_000 * rig.scale)}", "--replication-factor=3")
        rig.bench(cluster.nodes[0], "wide", *shape, "--records=10000")
        for _ in range(rig.repeats):
            for name, how in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP)):
                rig.note(f"fail_over.{name}_seconds.corelog", fail_over(rig, cluster, "wide", how))
