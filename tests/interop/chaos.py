"""Runs three corelog nodes under idempotent and transactional producers and their groups. It
restarts each node in turn, then kills, pauses and partitions them, and checks the history.

The consumers read from node 1's rack, and the balancer moves partitions between nodes and cores.
Each node has a network namespace of its own. Needs Cargo, Go, a JDK, Maven, unshare, ip and nft.
"""

import argparse
import os
import random
import shutil
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import namespaces
from brokers import (
    CACHE,
    HERE,
    Command,
    Corelog,
    HarnessError,
    build_corelog,
    java,
    kafka_jars,
    run,
    scratch_directory,
)
from checks import expect
from cluster import NODES, Cluster, corelog_cluster
from history import Entry, History, Transactions, entries
from member import Member, wait_until

TOPIC, TRANSACTIONS_TOPIC, PARTITIONS = "chaos", "chaos-transactions", 12
GO_CLIENT = CACHE / "chaos-client"
SETTINGS = {
    "cores": "2",
    "memory": "512MiB",
    "segment.bytes": "256KiB",
    "journal.max.bytes": "16MiB",
    "checkpoint.interval.ms": "10s",
    "offsets.topic.num.partitions": "3",
    "transaction.state.log.num.partitions": "3",
    "group.initial.rebalance.delay.ms": "0",
    "leader.imbalance.check.interval.seconds": "5",
}
# So that short faults and the chance differences of a light load keep partitions moving.
BALANCING = {
    "balance.interval.ms": "300",
    "balance.node.timeout.ms": "2s",
    "balance.min.bytes.per.second": "100",
}
# One gives requests up soon and sends them again. The other, with its defaults, is still waiting
# for the last leader's answers while it writes to the next.
JAVA_PRODUCERS = {"impatient": ["request.timeout.ms=2000"], "patient": []}
KEPT = CACHE / "chaos-failure"


class Nemesis:
    def __init__(self, cluster: Cluster, switch: namespaces.Switch, seed: int) -> None:
        self.cluster, self.switch, self.random = cluster, switch, random.Random(seed)
        self.struck: Counter[str] = Counter()
        self._paused: list[int] = []
        self._deck: list[Callable[[int], None]] = []

    def kill(self, victim: int) -> None:
        self.cluster.nodes[victim].kill()

    def kill_all(self, _victim: int) -> None:
        for node in self.cluster.nodes:
            node.kill()

    def pause(self, victim: int) -> None:
        if self.cluster.nodes[victim].running:
            self._paused.append(victim)
            os.kill(self.cluster.nodes[victim].process_id, signal.SIGSTOP)

    def isolate(self, victim: int) -> None:
        """Clients still reach it, so a deposed leader goes on getting writes."""
        hosts = self.switch.hosts
        for index in range(NODES):
            others = [host for host in hosts if host != hosts[victim]]
            self.switch.deafen(index, others if index == victim else [hosts[victim]])

    def cut_one_link(self, victim: int) -> None:
        self.switch.deafen(victim, [self.switch.hosts[victim - 1]])

    def cut_off_clients(self, victim: int) -> None:
        self.switch.deafen(victim, [namespaces.CLIENTS_HOST])

    def strike(self) -> None:
        """Every kind of fault comes once before any comes again."""
        if not self._deck:
            self._deck = [
                self.kill,
                self.kill_all,
                self.pause,
                self.isolate,
                self.cut_one_link,
                self.cut_off_clients,
            ]
            self.random.shuffle(self._deck)
        fault = self._deck.pop()
        self.struck[fault.__name__] += 1
        fault(self.random.randrange(NODES))
        time.sleep(self.random.uniform(0.2, 5))

    def heal(self) -> None:
        self.switch.heal()
        for node in (self.cluster.nodes[index] for index in self._paused):
            if node.running:
                os.kill(node.process_id, signal.SIGCONT)
        self._paused.clear()
        for node in self.cluster.nodes:
            expect("panicked" not in node.log(), "a node has panicked")
        self.cluster.start()

    def rage(self, seconds: float, wait_for_progress: Callable[[], None]) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for _ in range(self.random.randint(1, 2)):
                self.strike()
            self.heal()
            # Otherwise the next fault meets a cluster that is still recovering.
            if self.random.random() < 0.7:
                wait_for_progress()


def read_to_the_end(cluster: Cluster, topic: str) -> list[Entry]:
    """It does not finish if a transaction is left open."""
    output = run([GO_CLIENT, "final", cluster.address, topic], timeout_seconds=120)
    return entries([line.split()[1:] for line in output.splitlines()])


def check_transactions(cluster: Cluster, producer: Member, reader: Member) -> str:
    producer.stop()
    final = read_to_the_end(cluster, TRANSACTIONS_TOPIC)
    ends = {max(each for each in final if each[0] == index) for index in range(PARTITIONS)}
    wait_until("the committed records", lambda: ends <= set(entries(reader.reports("read"))))
    committing, committed = (
        {int(words[0]) for words in producer.reports(kind)} for kind in ("committing", "committed")
    )
    Transactions(committing, committed, entries(reader.reports("read")), final).check()
    return (
        f"{len(committed):,} transactions committed and {len(committing - committed)} in doubt: "
        "none was lost, torn, read though aborted or left open"
    )


def torment(cluster: Cluster, nemesis: Nemesis, binary: Path, seconds: float) -> None:
    directory, target = cluster.nodes[0].directory.parent, (cluster.address, TOPIC)
    # Two replicas leave a node for one to move to.
    for topic, factor in ((TOPIC, 3), (TRANSACTIONS_TOPIC, 2)):
        shape = (f"--partitions={PARTITIONS}", f"--replication-factor={factor}")
        run([binary, "topic", "create", topic, *shape, "-b", cluster.address])
    commands: dict[str, Command] = {"franz-go": [GO_CLIENT, "produce", *target]}
    for name, settings in JAVA_PRODUCERS.items():
        source = HERE / "java" / "CountingProducer.java"
        options = ("-XX:TieredStopAtLevel=1", "-Xmx128m", "-Dlog4j2.level=WARN")
        commands[name] = java(*options, source, *target, name, *settings)
    with ExitStack() as stack:
        producers = [
            stack.enter_context(Member(command, directory / f"{name}.log"))
            for name, command in commands.items()
        ]
        readers = [
            stack.enter_context(Member([GO_CLIENT, "read", *target], directory / f"{name}.log"))
            for name in "ab"
        ]
        transactor, committed_reader = (
            stack.enter_context(
                Member(
                    [GO_CLIENT, role, cluster.address, TRANSACTIONS_TOPIC],
                    directory / f"{role}.log",
                )
            )
            for role in ("transact", "read")
        )

        def wait_for_progress() -> None:
            # A few hundred acknowledgements each.
            goals = [(each, each.output_bytes() + 5000) for each in producers]
            goals.append((transactor, transactor.output_bytes() + 1000))
            wait_until(
                "the producers to make progress",
                lambda: all(it.output_bytes() > goal for it, goal in goals),
            )

        wait_for_progress()
        for node in cluster.nodes:
            assert isinstance(node, Corelog)
            node.stop()
            node.binary, node.settings = binary, {**node.settings, **BALANCING}
            node.start()
            cluster.wait_until_whole(binary)
            wait_for_progress()
        failed = [each for producer in producers for each in producer.reports("failed")]
        expect(not failed, f"writes failed in a rolling restart: {failed[:3]}")
        nemesis.rage(seconds, wait_for_progress)
        cluster.wait_until_whole(binary)
        for producer in producers:
            producer.stop()
        given_up = [each for producer in producers for each in producer.reports("failed")]
        final = read_to_the_end(cluster, TOPIC)

        def read() -> list[tuple[int, int, str]]:
            return entries([each for reader in readers for each in reader.reports("read")])

        ends = {max(each for each in final if each[0] == index) for index in range(PARTITIONS)}
        wait_until("the group to reach the end", lambda: ends <= set(read()))
        history = History(
            entries([each for it in producers for each in it.reports("acked")]), read(), final
        )
        transactions = check_transactions(cluster, transactor, committed_reader)
    history.check()
    # No fault lasts as long as a producer goes on trying.
    expect(not given_up, f"writes were given up: {given_up[:3]}")
    print(f"{NODES} rolling restarts with no failed write, then {dict(nemesis.struck)}")
    print(f"{len(history.acked):,} acknowledged, {len(final):,} kept, {len(history.read):,} read")
    print("nothing was given up, lost, doubled, reordered or skipped")
    print(transactions)
    logs = "".join(node.log() for node in cluster.nodes)
    waves, moves = logs.count("balancing the cluster"), logs.count("has moved to core")
    print(f"the balancer started moves {waves} times, and {moves} replicas changed cores")
    expect(seconds < 120 or min(waves, moves) > 0, "nothing was balanced")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/interop/chaos", description=__doc__)
    parser.add_argument("--minutes", type=float, default=0.5, help="how long the faults go on")
    parser.add_argument(
        "--seed", type=int, default=random.randrange(1 << 32), help="picks the faults"
    )
    parser.add_argument("--binary", type=Path, help="the corelog to test (default: a debug build)")
    parser.add_argument(
        "--upgrade-from",
        type=Path,
        help="an older corelog, which the nodes run until their restart",
    )
    arguments = parser.parse_args()
    binary = (arguments.binary or build_corelog("dev")).resolve()
    # Inside the namespace, these find everything in their caches.
    kafka_jars()
    run(["go", "build", "-o", GO_CLIENT, "./chaos"], directory=HERE / "go-groups")
    first = (arguments.upgrade_from or binary).resolve()
    namespaces.enter("--binary", str(binary))
    print(f"seed {arguments.seed}", flush=True)
    switch = namespaces.Switch(NODES)
    addresses = [f"{host}:{port}" for port in (9092, 9093) for host in switch.hosts]
    with (
        scratch_directory() as directory,
        corelog_cluster(first, directory, SETTINGS, None, addresses) as cluster,
    ):
        for index, node in enumerate(cluster.nodes):
            node.launcher = switch.launcher(index)
            node.settings = {**node.settings, "broker.rack": f"rack-{index + 1}"}
        try:
            cluster.start()
            cluster.wait_until_whole(binary)
            torment(
                cluster, Nemesis(cluster, switch, arguments.seed), binary, 60 * arguments.minutes
            )
        except HarnessError as error:
            for node in cluster.nodes:
                node.kill()
            kept = shutil.copytree(directory, KEPT / str(arguments.seed), dirs_exist_ok=True)
            where = f"The data and all logs are in {kept}"
            raise HarnessError(f"{error}\n{cluster.log_tail()}\n{where}") from None


if __name__ == "__main__":
    try:
        main()
    except (HarnessError, OSError) as error:
        sys.exit(f"error: {error}")
