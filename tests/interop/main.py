"""Tests corelog with stock Kafka clients and tools, which it installs into .cache.

Needs Cargo, Go, OpenSSL, Prometheus, micromamba, Node.js with npm, a JDK (17 or later) and Maven;
and kcat, or else apt-get to fetch it.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import alerts
import certificates
import cluster_tools
import consumer_protocol
import differential
import dump_log
import groups
import importing
import kcat
import mirror
import oauth
import object_stores
import prometheus
import same_settings
import security
import tiering
import tools
import transactions
from brokers import (
    HERE,
    Broker,
    Corelog,
    HarnessError,
    Kafka,
    build_corelog,
    kafka_jars,
    run,
    scratch_directory,
)
from clients import CLIENTS, java_classes, java_program, node

SETTINGS = {
    "group.consumer.heartbeat.interval.ms": "200",
    "group.consumer.assignment.interval.ms": "100",
}
KAFKA_SETTINGS = {**SETTINGS, "group.consumer.min.heartbeat.interval.ms": "200"}


def check_kafka_go(broker: Broker) -> None:
    run(["go", "run", ".", broker.address], directory=HERE / "kafka-go")


def check_java(broker: Broker) -> None:
    run([*java_program("ProduceAndConsume"), broker.address])


# Each of these starts a corelog of its own.
CORELOG_CASES = {
    "prometheus": prometheus.check,
    "alerts": alerts.check,
    "security": security.check,
    "certificates": certificates.check,
    "oauth": oauth.check,
    "import": importing.check,
    "mirror": mirror.check,
    "tiering": tiering.check_cluster,
    "tiering-errors": tiering.check_errors,
    "kafka-defaults": same_settings.check_defaults,
    "same-settings": same_settings.check_cluster,
}

# The cases share a broker, so each uses topics of its own. dump-log is last because it also
# reads whatever the others wrote.
CASES: dict[str, Callable[[Broker], None]] = {
    "differential": differential.check,
    "kcat": kcat.check,
    "kafka-go": check_kafka_go,
    "java": check_java,
    **tools.CASES,
    **groups.CASES,
    "tools-cluster": cluster_tools.check,
    **consumer_protocol.CASES,
    "transactions": transactions.check,
    **CORELOG_CASES,
    "dump-log": dump_log.check,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/interop/run", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--install", action="store_true", help="only fetch and build the clients")
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--kafka", action="store_true", help="test Apache Kafka instead")
    target.add_argument("--binary", type=Path, help="the corelog to test (default: a debug build)")
    arguments = parser.parse_args()
    for name in arguments.cases:
        if name not in CASES:
            parser.error(f"there is no case {name!r}; choose from {', '.join(CASES)}")
    if arguments.kafka and not arguments.cases:
        arguments.cases = [name for name in CASES if name not in CORELOG_CASES]
    return arguments


def passes(name: str, broker: Broker) -> bool:
    started = time.monotonic()
    try:
        if not broker.running:
            broker.start()
        CASES[name](broker)
        if not broker.running:
            raise HarnessError("the broker is no longer running")
    except HarnessError as error:
        print(f"FAILED {name}: {error}\n{broker.log_tail()}", flush=True)
        return False
    print(f"ok     {name} ({time.monotonic() - started:.1f} s)", flush=True)
    return True


def main() -> int:
    arguments = parse_arguments()
    if arguments.install:
        java_classes()
        kafka_jars(mirror.POM)
        node("provider")
        object_stores.seaweedfs_program()
        object_stores.moto_program()
        for client in CLIENTS.values():
            client()
        return 0
    with scratch_directory() as directory:
        broker: Broker
        if arguments.kafka:
            broker = Kafka(directory, KAFKA_SETTINGS)
        else:
            broker = Corelog(arguments.binary or build_corelog("dev"), directory, SETTINGS)
        with broker:
            results = [passes(name, broker) for name in arguments.cases or CASES]
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except HarnessError as error:
        sys.exit(f"error: {error}")
