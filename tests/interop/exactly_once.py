"""Runs a Kafka Streams application and Kafka's TransactionalMessageCopier on three corelog nodes,
kills them and the nodes in turn, and checks that every record has had its effect exactly once.

Needs Cargo, a JDK, Maven and kcat.
"""

import argparse
import json
import random
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

from brokers import Command, HarnessError, build_corelog, kafka_tool, run, scratch_directory
from checks import expect, expect_equal
from clients import java_program
from cluster import Cluster, corelog_cluster
from kcat import kcat
from member import Member, wait_until

SETTINGS = {
    "cores": "2",
    "memory": "512MiB",
    "journal.max.bytes": "16MiB",
    "checkpoint.interval.ms": "5s",
    "log.cleaner.backoff.ms": "1s",
    "segment.bytes": "256KiB",
    "offsets.topic.num.partitions": "1",
    "offsets.topic.segment.bytes": "16KiB",
    "transaction.state.log.num.partitions": "1",
    "transaction.state.log.segment.bytes": "16KiB",
    "group.initial.rebalance.delay.ms": "0",
}
COORDINATORS = ("__transaction_state", "__consumer_offsets")
CLIENT = "the client"


class Trial:
    """A client that is started again whenever it is killed, and the cluster that it uses."""

    def __init__(self, cluster: Cluster, binary: Path, stack: ExitStack, command: Command) -> None:
        self.cluster, self.binary, self.stack, self.command = cluster, binary, stack, command
        self.runs: list[Member] = []
        self.kills: Counter[str] = Counter()

    def create(self, topic: str, partitions: int) -> None:
        arguments = [topic, f"--partitions={partitions}", "-b", self.cluster.address]
        run([self.binary, "topic", "create", *arguments])

    def kcat(self, *arguments: str, stdin: str = "") -> str:
        return kcat(next(it for it in self.cluster.nodes if it.running), *arguments, stdin=stdin)

    def produce(self, topic: str, lines: list[str]) -> None:
        settings = ["-X", "enable.idempotence=true", "-X", "sticky.partitioning.linger.ms=0"]
        self.kcat("-P", "-t", topic, *settings, stdin="\n".join(lines) + "\n")

    def read(self, topic: str, isolation: str = "committed") -> list[str]:
        settings = ["-X", f"isolation.level=read_{isolation}", "-f", "%k %s\n"]
        return self.kcat("-C", "-t", topic, "-e", *settings).splitlines()

    def start_client(self) -> None:
        log = self.cluster.nodes[0].directory / f"client-{len(self.runs)}.log"
        self.runs.append(self.stack.enter_context(Member(self.command, log)))

    def count(self, words: str) -> int:
        return sum(each.output().count(words) for each in self.runs)

    def kill(self, victim: str, carry_on: Callable[[], None]) -> None:
        """Kills the client, or the leader of a topic, which stays down until `carry_on` returns."""
        self.kills[victim] += 1
        if victim == CLIENT:
            self.runs[-1].kill()
            self.start_client()
        else:
            partitions = json.loads(self.kcat("-L", "-J", "-t", victim))["topics"][0]["partitions"]
            self.cluster.nodes[partitions[0]["leader"] - 1].kill()
        carry_on()
        self.cluster.start()
        self.cluster.wait_until_whole(self.binary)


def copy(cluster: Cluster, binary: Path, stack: ExitStack, rounds: int) -> str:
    records, size = 100_000, 200
    arguments = [f"--broker-list={cluster.address}", "--input-topic=in", "--input-partition=0"]
    arguments += ["--output-topic=out", "--consumer-group=copiers", "--transactional-id=copier"]
    arguments += [f"--transaction-size={size}", "--enable-random-aborts"]
    # A new copier reads its offset before it fences the old, so it waits for this.
    arguments += ["--transaction-timeout=10000"]
    trial = Trial(cluster, binary, stack, kafka_tool("TransactionalMessageCopier", *arguments))
    trial.create("in", 1)
    trial.create("out", 3)
    trial.produce("in", [str(number) for number in range(records)])

    def carry_on() -> None:
        goal = trial.count("ProcessLoop") + 10
        wait_until(
            "more transactions",
            lambda: trial.count("ProcessLoop") >= goal or trial.runs[-1].exit_code() is not None,
        )

    trial.start_client()
    carry_on()
    for victim in [CLIENT, *COORDINATORS, "out"] * rounds:
        expect(trial.runs[-1].exit_code() is None, "the copier ended before the kills did")
        trial.kill(victim, carry_on)
    while trial.runs[-1].exit_code() is None:
        carry_on()
    expect_equal("the copier's exit code", trial.runs[-1].exit_code(), 0)
    wait_until("the last markers", lambda: len(trial.read("out")) >= records)
    expect_equal("copies", sorted(map(int, trial.read("out"))), list(range(records)))
    aborted = len(trial.read("out", "uncommitted")) - records
    expect(aborted > 0, "no transaction was aborted")
    kills = dict(trial.kills)
    return f"{records:,} records arrived once, and {aborted:,} were aborted. Kills: {kills}"


def count(cluster: Cluster, binary: Path, stack: ExitStack, rounds: int) -> str:
    state = cluster.nodes[0].directory / "streams"
    command = [*java_program("WindowedCount"), cluster.address, "words", "counts", state]
    trial, totals = Trial(cluster, binary, stack, command), Counter[str]()
    trial.create("words", 3)
    trial.create("counts", 3)
    generator, now_ms = random.Random(1), int(time.time() * 1000)

    def carry_on() -> None:
        """It returns while the application still has most of the new records to count."""
        goal = trial.count("counted") + 10
        events = [
            (f"word-{generator.randrange(20)}", now_ms - generator.randrange(600_000))
            for _ in range(5000)
        ]
        totals.update(f"{word}@{time_ms // 60_000}" for word, time_ms in events)
        trial.produce("words", [f"{word} {time_ms}" for word, time_ms in events])
        wait_until("more counts", lambda: trial.count("counted") >= goal)

    trial.start_client()
    carry_on()
    forgets = cycle([False, True])
    for victim in [*COORDINATORS, "counts", CLIENT] * rounds:
        carry_on()
        # Without its directory it has a new transactional id, and the old one's must time out.
        if victim == CLIENT and next(forgets):
            trial.runs[-1].kill()
            shutil.rmtree(state)
        trial.kill(victim, carry_on)
    wait_until("every count", lambda: len(trial.read("counts")) >= totals.total())
    trial.runs[-1].stop()
    counts: dict[str, list[int]] = {}
    for key, value in map(str.split, trial.read("counts")):
        counts.setdefault(key, []).append(int(value))
    expect_equal("totals", {key: each[-1] for key, each in counts.items()}, dict(totals))
    expect_equal("counts", counts, {key: list(range(1, n + 1)) for key, n in totals.items()})
    restored = sum(int(words[0]) for each in trial.runs for words in each.reports("restored"))
    expect(restored > 0, "no state was restored from a changelog")
    return (
        f"{totals.total():,} records gave {len(totals)} exact totals, and {restored:,} were "
        f"restored from the changelog. Kills: {dict(trial.kills)}"
    )


CASES = {"copier": copy, "streams": count}


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/interop/exactly-once", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=2, help="how often each victim is killed")
    parser.add_argument("--binary", type=Path, help="the corelog to test (default: a debug build)")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}; choose from {', '.join(CASES)}")
    binary = (arguments.binary or build_corelog("dev")).resolve()
    for name in arguments.cases or CASES:
        with (
            scratch_directory() as directory,
            corelog_cluster(binary, directory, SETTINGS) as cluster,
        ):
            try:
                cluster.start()
                cluster.wait_until_whole(binary)
                with ExitStack() as stack:
                    print(
                        f"{name}: {CASES[name](cluster, binary, stack, arguments.rounds)}",
                        flush=True,
                    )
                expect(all("panicked" not in it.log() for it in cluster.nodes), "a node panicked")
            except HarnessError as error:
                raise HarnessError(f"{error}\n{cluster.log_tail()}") from None


if __name__ == "__main__":
    try:
        main()
    except (HarnessError, OSError) as error:
        sys.exit(f"error: {error}")
