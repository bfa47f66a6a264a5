"""Several brokers of corelog or Apache Kafka that form one cluster."""

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from brokers import Broker, Corelog, Kafka, free_addresses, new_cluster_id, run
from member import wait_until

NODES = 3
REPLICATED = {"default.replication.factor": "3", "min.insync.replicas": "2"}


class Cluster:
    """Node n is `nodes[n - 1]`. Leaving a `with` kills them all."""

    def __init__(self, nodes: Sequence[Broker]) -> None:
        self.nodes = nodes
        self.name = nodes[0].name

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_exception: object) -> None:
        for node in self.nodes:
            node.kill()

    @property
    def address(self) -> str:
        return ",".join(node.address for node in self.nodes)

    def start(self) -> None:
        """Starts the nodes that are down, side by side, because each may wait for the others."""
        with ThreadPoolExecutor(len(self.nodes)) as pool:
            starts = [pool.submit(node.start) for node in self.nodes if not node.running]
            try:
                for start in starts:
                    start.result()
            except BaseException:
                self.__exit__()
                raise

    def status(self, binary: Path) -> Mapping[str, Any]:
        """What `corelog cluster status` says."""
        running = ",".join(node.address for node in self.nodes if node.running)
        status: Mapping[str, Any] = json.loads(
            run([binary, "cluster", "status", "--json", "--bootstrap", running])
        )
        return status

    def wait_until_whole(self, binary: Path) -> None:
        def is_whole() -> bool:
            status = self.status(binary)
            ready = [node for node in status["nodes"] if node["active"] and node["voter"]]
            return len(ready) == len(self.nodes) and not status["under_replicated"]

        wait_until("every node to be in sync", is_whole)

    def log_tail(self) -> str:
        return "\n".join(node.log_tail() for node in self.nodes)


def _form(
    directory: Path, addresses: Sequence[str], make: Callable[[Path, int, str], Broker]
) -> Cluster:
    voters = ",".join(f"{id_}@{each}" for id_, each in enumerate(addresses[NODES:], 1))
    nodes = []
    for id_ in range(1, NODES + 1):
        (directory / f"node-{id_}").mkdir()
        nodes.append(make(directory / f"node-{id_}", id_, voters))
    return Cluster(nodes)


def corelog_cluster(
    binary: Path,
    directory: Path,
    settings: Mapping[str, str],
    cpus: str | None = None,
    addresses: Sequence[str] = (),
) -> Cluster:
    """`addresses` are those for clients, and then those for peers."""
    addresses = addresses or free_addresses(2 * NODES)

    def make(home: Path, id_: int, voters: str) -> Broker:
        own = {"node.id": str(id_), "listen": addresses[id_ - 1], "voters": voters}
        return Corelog(binary, home, {**REPLICATED, **own, **settings}, cpus)

    return _form(directory, addresses, make)


def kafka_cluster(directory: Path, settings: Mapping[str, str], cpus: str | None = None) -> Cluster:
    addresses, cluster_id = free_addresses(2 * NODES), new_cluster_id()

    def make(home: Path, id_: int, voters: str) -> Broker:
        listeners = f"PLAINTEXT://{addresses[id_ - 1]},CONTROLLER://{addresses[NODES + id_ - 1]}"
        own = {
            "node.id": str(id_),
            "listeners": listeners,
            "advertised.listeners": listeners,
            "controller.quorum.voters": voters,
            "offsets.topic.replication.factor": "3",
            "transaction.state.log.replication.factor": "3",
            "transaction.state.log.min.isr": "2",
        }
        node = Kafka(home, {**REPLICATED, **own, **settings}, cpus)
        node.cluster_id = cluster_id
        return node

    return _form(directory, addresses, make)
