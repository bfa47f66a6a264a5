#!/usr/bin/env python3
"""Starts Apache Kafka and corelog, and has tests/differential compare their answers."""

import argparse
import sys
from pathlib import Path

from brokers import Broker, Corelog, HarnessError, Kafka, build_corelog, run, scratch_directory

# Kafka creates topics automatically only after it has answered, so no step can rely on them. Its
# retention would roll and delete segments at moments of its own.
SETTINGS = {
    "auto.create.topics.enable": "false",
    "group.consumer.assignment.interval.ms": "0",
    "group.initial.rebalance.delay.ms": "0",
    "offsets.topic.num.partitions": "4",
    "transaction.state.log.num.partitions": "4",
}
KAFKA_SETTINGS = {
    **SETTINGS,
    "log.initial.task.delay.ms": "86400000",
    "controller.quorum.append.linger.ms": "0",
    "group.consumer.assignor.offload.enable": "false",
    "group.coordinator.append.linger.ms": "0",
}
USUAL_SEEDS = 12


def compare(binary: Path, first_seed: int, seeds: int) -> str:
    with (
        scratch_directory() as theirs,
        scratch_directory() as ours,
        Kafka(theirs, KAFKA_SETTINGS) as kafka,
        Corelog(binary, ours, SETTINGS) as corelog,
    ):
        kafka.start()
        corelog.start()
        command = ["cargo", "run", "--locked", "--quiet", "--example", "differential", "--"]
        command += [kafka.address, corelog.address, f"--first-seed={first_seed}"]
        summary = run([*command, f"--seeds={seeds}"], timeout_seconds=600 + 10 * seeds)
        corelog.stop()
        return summary


def check(broker: Broker) -> None:
    if isinstance(broker, Corelog):
        print(compare(broker.binary, 0, USUAL_SEEDS), end="")
    else:
        print("The differential test does not compare Kafka with itself.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, help="the corelog to test (default: a debug build)")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=USUAL_SEEDS, help="how many, 200 steps each")
    arguments = parser.parse_args()
    try:
        program = arguments.binary or build_corelog("dev")
        print(compare(program, arguments.first_seed, arguments.seeds), end="")
    except HarnessError as error:
        sys.exit(f"error: {error}")
