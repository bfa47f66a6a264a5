"""Kafka's own tools against three nodes, while one is killed and partitions are moved."""

import json
import re

from brokers import Broker, Corelog, HarnessError, scratch_directory
from checks import expect, expect_equal
from cluster import Cluster, corelog_cluster, kafka_cluster
from kcat import consume, kcat
from member import wait_until
from tools import tool

TOPIC = "moving"


def expect_partition(node: Broker, leader: int, replicas: str, in_sync: str) -> None:
    """Waits for kafka-topics to show this. The order of the in-sync set means nothing."""

    def shown() -> bool:
        output = tool(node, "TopicCommand", f"--describe --topic {TOPIC}")
        found = re.search(r"Leader: (\S+)\tReplicas: (\S+)\tIsr: (\S*)", output)
        return found is not None and (found[1], found[2], sorted(found[3].split(","))) == (
            str(leader),
            replicas,
            in_sync.split(","),
        )

    wait_until(f"leader {leader}, replicas {replicas} and in sync {in_sync}", shown)


def check_fail_over(cluster: Cluster) -> None:
    first, second, third = cluster.nodes
    tool(third, "TopicCommand", f"--create --topic {TOPIC} --replica-assignment 1:2:3")
    expect_partition(second, 1, "1,2,3", "1,2,3")
    kcat(second, "-P", "-t", TOPIC, stdin="before\n")
    first.kill()
    expect_partition(second, 2, "1,2,3", "2,3")
    kcat(second, "-P", "-t", TOPIC, stdin="during\n")
    first.start()
    expect_partition(first, 2, "1,2,3", "1,2,3")
    tool(third, "LeaderElectionCommand", f"--election-type preferred --topic {TOPIC} --partition 0")
    expect_partition(third, 1, "1,2,3", "1,2,3")


def check_reassignment(cluster: Cluster) -> None:
    first, second, third = cluster.nodes
    plan = first.directory / "plan.json"

    def reassign(action: str, *replicas: int) -> str:
        partitions = [{"topic": TOPIC, "partition": 0, "replicas": replicas}]
        plan.write_text(json.dumps({"version": 1, "partitions": partitions}))
        return tool(
            second,
            "reassign.ReassignPartitionsCommand",
            f"{action} --reassignment-json-file {plan}",
        )

    reassign("--execute --throttle 1000000", 3)
    rates = "--describe --entity-type brokers --entity-name 2"
    expect("throttled.rate=1000000" in tool(second, "ConfigCommand", rates), "no throttle is set")
    expect_partition(second, 3, "3", "3")
    expect(f"{TOPIC}-0 is completed" in reassign("--verify", 3), "--verify saw no completion")
    expect("throttled" not in tool(second, "ConfigCommand", rates), "--verify has left a throttle")
    # A move stays in progress while the only copy is away.
    third.stop()
    reassign("--execute", 1)
    listed = tool(first, "reassign.ReassignPartitionsCommand", "--list")
    expect(f"{TOPIC}-0: replicas: 1,3. adding: 1. removing: 3." in listed, f"--list gave {listed}")
    third.start()
    expect_partition(second, 1, "1", "1")
    expect_equal("records", consume(first, TOPIC, "%s"), ["before", "during"])


def check(broker: Broker) -> None:
    """It leaves the shared broker alone, and starts three of its kind."""
    settings = {"auto.leader.rebalance.enable": "false"}
    with scratch_directory() as directory:
        if isinstance(broker, Corelog):
            cluster = corelog_cluster(broker.binary, directory, settings)
        else:
            cluster = kafka_cluster(directory, settings)
        with cluster:
            cluster.start()
            try:
                check_fail_over(cluster)
                check_reassignment(cluster)
                quorum = tool(cluster.nodes[0], "MetadataQuorumCommand", "describe --status")
                expect_equal("voters", sorted(re.findall(r'"id": (\d)', quorum)), ["1", "2", "3"])
            except HarnessError as error:
                raise HarnessError(f"{error}\n{cluster.log_tail()}") from None
