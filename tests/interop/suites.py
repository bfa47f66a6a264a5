"""Runs kafka-go's and franz-go's own test suites, unchanged, against corelog.

Every test must pass but for those listed in excused/, and an excused test must not. The suites'
addresses are hard-coded, so they and the broker run in a network namespace of their own.
Some of kafka-go's tests allow a reply only 10 ms, so use an otherwise idle machine.
Needs Cargo, Go, unshare and ip; with --kafka, a JDK and Maven instead of Cargo.
"""

import argparse
import os
import re
import shutil
import sys
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import namespaces
from brokers import (
    CACHE,
    Corelog,
    HarnessError,
    Kafka,
    build_corelog,
    kafka_jars,
    kafka_tool,
    run,
    scratch_directory,
)
from clients import java_program
from cluster import NODES, Cluster, corelog_cluster
from excuses import Excuses
from go_tests import Outcome, Package, build_package

# The tests spend most of their time waiting for rebalances and timeouts.
CONCURRENT_TESTS = 4
TIMEOUT_SECONDS = 480
# A test of something that the broker lacks may retry for ever.
EXCUSED_TIMEOUT_SECONDS = 90


@dataclass(frozen=True)
class Suite:
    module: str
    packages: tuple[str, ...]
    environment: Mapping[str, str]
    options: tuple[str, ...] = ()
    # Tests that allow a reply so little time that they run one by one, after the others.
    solitary: tuple[str, ...] = ()
    # What single tests have in their environment instead.
    overrides: Mapping[str, Mapping[str, str]] = field(default_factory=dict)


SUITES = {
    "kafka-go": Suite(
        "github.com/segmentio/kafka-go",
        (".", "compress", "sasl"),  # The other packages' tests never reach a broker.
        {"KAFKA_VERSION": "4.4.0", "KAFKA_SKIP_NETTEST": "1"},
        # Three subtests call a nil function whatever the broker, which would end their siblings.
        ("-test.skip=TestReaderConsumerGroup/(verify_offset_committed|commits_on_close)",),
        solitary=("TestCompressedMessages", "TestMixedCompressedMessages"),
        # These skip themselves if they are told of Kafka 3.0 or later.
        overrides={
            f"TestClient{api}": {"KAFKA_VERSION": "2.8.1"}
            for api in (
                "AddOffsetsToTxn",
                "AddPartitionsToTxn",
                "InitProducerId",
                "TxnOffsetCommit",
            )
        },
    ),
    "franz-go": Suite(
        "github.com/twmb/franz-go",
        ("pkg/kgo",),
        {
            "KGO_TEST_RECORDS": "10000",
            "KGO_TEST_SCRAM": "adminscram256:admin-secret-256",
            "KGO_TEST_SCRAM_SEEDS": "localhost:9093",
            "KGO_TEST_OAUTH_SEEDS": "localhost:9093",
        },
    ),
}

# The broker that kafka-go's docker-compose.yml describes.
SETTINGS = {"message.max.bytes": "200000000"}
USERS = {
    "adminplain": "admin-secret",
    "adminscram256": "admin-secret-256",
    "adminscram512": "admin-secret-512",
}
CORELOG_SETTINGS = {
    "listener.sasl.security.protocol": "SASL_PLAINTEXT",
    "listener.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
    "acl.enable": "true",
    "allow.everyone.if.no.acl.found": "true",
}
LOGIN = "org.apache.kafka.common.security"
SCRAM_LOGIN = f"{LOGIN}.scram.ScramLoginModule required;"
CLIENT_LISTENERS = "PLAINTEXT://localhost:9092,SASL://localhost:9093"
KAFKA_SETTINGS = {
    "listeners": f"{CLIENT_LISTENERS},CONTROLLER://localhost:9094",
    "advertised.listeners": f"{CLIENT_LISTENERS},CONTROLLER://localhost:9094",
    "controller.quorum.bootstrap.servers": "localhost:9094",
    "listener.security.protocol.map": (
        "PLAINTEXT:PLAINTEXT,SASL:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"
    ),
    "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
    "listener.name.sasl.plain.sasl.jaas.config": (
        f'{LOGIN}.plain.PlainLoginModule required user_adminplain="admin-secret";'
    ),
    "listener.name.sasl.scram-sha-256.sasl.jaas.config": SCRAM_LOGIN,
    "listener.name.sasl.scram-sha-512.sasl.jaas.config": SCRAM_LOGIN,
    "listener.name.sasl.oauthbearer.sasl.jaas.config": (
        f'{LOGIN}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="a";'
    ),
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    # Kafka takes longer to make 50 partitions than the first tests will wait.
    "offsets.topic.num.partitions": "2",
    "transaction.state.log.num.partitions": "2",
    "share.coordinator.state.topic.num.partitions": "2",
}


def make_cluster(arguments: argparse.Namespace, directory: Path) -> Cluster:
    """The first broker has the address that the suites expect."""
    if arguments.kafka:
        return Cluster([Kafka(directory, {**SETTINGS, **KAFKA_SETTINGS})])
    (directory / "users").write_text("".join(f"{user}={word}\n" for user, word in USERS.items()))
    settings = {**SETTINGS, **CORELOG_SETTINGS, "sasl.users.file": str(directory / "users")}
    if arguments.nodes == 1:
        named = {"listen": "127.0.0.1:9092"}
        cluster = Cluster([Corelog(arguments.binary, directory, {**settings, **named})])
    else:
        addresses = [f"127.0.0.1:{port}" for port in (9092, 9192, 9292, 9094, 9194, 9294)]
        cluster = corelog_cluster(arguments.binary, directory, settings, None, addresses)
    for node, port in zip(cluster.nodes, (9092, 9192, 9292), strict=False):
        own = {"advertise": f"localhost:{port}", "listener.sasl.listen": f"127.0.0.1:{port + 1}"}
        node.settings = {**node.settings, **own}
    return cluster


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/interop/run-suites", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--only", type=re.compile, metavar="REGEX", help="run only these tests")
    parser.add_argument(
        "--nodes", type=int, choices=(1, NODES), default=1, help="also the replication factor"
    )
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--kafka", action="store_true", help="check the lists against Apache Kafka")
    target.add_argument("--binary", type=Path, help="the corelog to test (default: a debug build)")
    arguments = parser.parse_args()
    for name in arguments.suites:
        if name not in SUITES:
            parser.error(f"there is no suite {name!r}; choose from {', '.join(SUITES)}")
    if arguments.kafka and arguments.nodes > 1:
        parser.error("--kafka runs one node")
    return arguments


def prepare_kafka(kafka: Kafka) -> None:
    """Adds what the suites' tests expect to find."""
    kafka.address = "localhost:9092"
    kafka.create_topic("test-writer-0", 1)
    # kafka-go's tests do not wait for a coordinator to load, or for its first producer ids.
    run([*java_program("Transactor"), kafka.address, "unused", "first"])
    for bits in (256, 512):
        user = ["--entity-type=users", f"--entity-name=adminscram{bits}"]
        change = ["--alter", f"--add-config=SCRAM-SHA-{bits}=[password=admin-secret-{bits}]"]
        run(kafka_tool("ConfigCommand", "--bootstrap-server", kafka.address, *user, *change))


def run_suite(
    suite: Suite, tests: list[tuple[Package, str]], excused: set[str], logs: Path
) -> dict[str, Outcome]:
    shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir(parents=True)
    environment = {**os.environ, **suite.environment}

    def run_test(package: Package, test: str) -> dict[str, Outcome]:
        timeout_seconds = EXCUSED_TIMEOUT_SECONDS if test in excused else TIMEOUT_SECONDS
        options = ["-test.parallel=4", f"-test.timeout={timeout_seconds}s", *suite.options]
        own = {**environment, **suite.overrides.get(test, {})}
        return package.run_test(test, options, own, logs / f"{test}.log")

    outcomes: dict[str, Outcome] = {}
    with ThreadPoolExecutor(CONCURRENT_TESTS) as pool:
        shared = [(package, test) for package, test in tests if test not in suite.solitary]
        for each in [pool.submit(run_test, package, test) for package, test in shared]:
            outcomes.update(each.result())
    for package, test in tests:
        if test in suite.solitary:
            outcomes.update(run_test(package, test))
    if not outcomes:
        raise HarnessError(f"no test of {suite.module} was selected")
    return outcomes


def check_suite(
    name: str, packages: list[Package], cluster: Cluster, only: re.Pattern[str] | None
) -> bool:
    excuses, broker = Excuses.load(name, len(cluster.nodes)), cluster.nodes[0]
    os.environ["KGO_TEST_RF"] = str(len(cluster.nodes))
    logs = CACHE / "suites" / f"{name}-on-{broker.name}"
    on_kafka = isinstance(broker, Kafka)
    tests = [
        (package, test)
        for package in packages
        for test in package.tests()
        if only is None or only.search(test)
    ]
    excused = {test for _, test in tests if excuses.reason(test) and not on_kafka}
    outcomes = run_suite(SUITES[name], tests, excused, logs)
    problems = excuses.problems(outcomes, on_kafka=on_kafka)
    if only is None:
        problems += [f"{each} is listed but matches no test" for each in excuses.unused(outcomes)]
    problems += [str(it.failure("is no longer running")) for it in cluster.nodes if not it.running]
    for problem in problems:
        print(f"FAILED {problem}")
    counts = Counter((excuses.reason(test) or "", each.value) for test, each in outcomes.items())
    print(f"{name} on {broker.name}, with each test's output in {logs}:")
    for (reason, outcome), count in sorted(counts.items()):
        print(f"{count:6} {outcome}" + (f" ({reason})" if reason else ""), flush=True)
    return not problems


def check_suites(arguments: argparse.Namespace, packages: dict[str, list[Package]]) -> bool:
    results = []
    for name in packages:
        with scratch_directory() as directory, make_cluster(arguments, directory) as cluster:
            cluster.start()
            if isinstance(cluster.nodes[0], Kafka):
                prepare_kafka(cluster.nodes[0])
            results.append(check_suite(name, packages[name], cluster, arguments.only))
    return all(results)


def main() -> int:
    arguments = parse_arguments()
    if arguments.kafka:
        kafka_jars()
    else:
        arguments.binary = arguments.binary or build_corelog("dev")
    # Inside the namespace, this finds everything in Go's caches.
    packages = {
        name: [build_package(SUITES[name].module, path) for path in SUITES[name].packages]
        for name in arguments.suites or SUITES
    }
    namespaces.enter(*([] if arguments.kafka else ["--binary", str(arguments.binary)]))
    return 0 if check_suites(arguments, packages) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (HarnessError, OSError) as error:
        sys.exit(f"error: {error}")
