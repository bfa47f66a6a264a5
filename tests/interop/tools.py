"""Kafka's own command-line tools, as an operator's scripts would use them."""

import json
import re
from collections.abc import Callable

from brokers import Broker, HarnessError, kafka_tool, run
from checks import expect, expect_equal, expect_failure
from kcat import kcat
from member import Member, wait_until

GROUPS = "consumer.group.ConsumerGroupCommand"
CONSOLE_CONSUMER = "consumer.ConsoleConsumer"


def tool(broker: Broker, name: str, arguments: str, stdin: str = "") -> str:
    command = kafka_tool(name, "--bootstrap-server", broker.address, *arguments.split())
    return run(command, stdin=stdin, timeout_seconds=120)


def expect_refusal(broker: Broker, name: str, arguments: str, reason: str) -> None:
    expect_failure(f"{name} {arguments}", lambda: tool(broker, name, arguments), reason)


def columns(output: str, *names: str) -> list[list[str]]:
    """The named columns of the first table that has them, with its rows sorted."""
    for table in output.split("\n\n"):
        header, *rows = [line.split() for line in table.strip().splitlines()] or [[]]
        if all(name in header for name in names):
            return sorted([row[header.index(name)] for name in names] for row in rows)
    raise HarnessError(f"no table has the columns {names}:\n{output}")


def fill(broker: Broker, topic: str, *counts: int) -> None:
    """Makes a topic whose partitions hold these numbers of records."""
    broker.create_topic(topic, len(counts))
    for partition, count in enumerate(counts):
        lines = "".join(f"{partition}-{offset}\n" for offset in range(count))
        kcat(broker, "-P", "-t", topic, "-p", str(partition), stdin=lines)


def check_topics(broker: Broker) -> None:
    def topics(arguments: str) -> str:
        return tool(broker, "TopicCommand", f"--topic tools-topics {arguments}")

    created = topics("--create --partitions 3 --config retention.ms=3600000")
    expect_equal("--create", created.strip(), "Created topic tools-topics.")
    expect_refusal(broker, "TopicCommand", "--create --topic tools-topics", "already exists")
    expect_equal("--list", topics("--list").split(), ["tools-topics"])
    for count in (3, 5):
        if count > 3:
            topics(f"--alter --partitions {count}")
        summary, *rows = topics("--describe").splitlines()
        pattern = (
            rf"PartitionCount: {count}\tReplicationFactor: 1\tConfigs: \S*retention.ms=3600000"
        )
        expect(re.search(pattern, summary) is not None, f"--describe began with {summary!r}")
        expect_equal(
            "partitions",
            [row.split("\t")[2:6] for row in rows],
            [[f"Partition: {each}", "Leader: 1", "Replicas: 1", "Isr: 1"] for each in range(count)],
        )
    topics("--delete")
    expect_refusal(broker, "TopicCommand", "--describe --topic tools-topics", "does not exist")


def check_configs(broker: Broker) -> None:
    topic = "--entity-type topics --entity-name tools-configs"

    def described(arguments: str) -> dict[str, str]:
        output = tool(broker, "ConfigCommand", f"--describe {arguments}")
        return dict(re.findall(r"^  (\S+?)=(\S*) sensitive=", output, re.MULTILINE))

    broker.create_topic("tools-configs", 1, "segment.ms=60000")
    added = {"retention.ms": "1000", "cleanup.policy": "compact,delete"}
    change = "--add-config retention.ms=1000,cleanup.policy=[compact,delete]"
    tool(broker, "ConfigCommand", f"--alter {topic} {change} --delete-config segment.ms")
    expect_equal("the topic's own settings", described(topic), added)
    everything = described(f"{topic} --all")
    expect_equal("with --all", everything, everything | added | {"segment.ms": "604800000"})
    invalid = f"--alter {topic} --add-config retention.ms=soon"
    expect_refusal(broker, "ConfigCommand", invalid, "retention.ms")
    settings = described("--entity-type brokers --entity-name 1 --all")
    expect_equal("the broker's num.partitions", settings.get("num.partitions"), "1")

    # A segment's size makes no difference to the other cases, which share the broker.
    brokers = "--entity-type brokers"
    for entity, size, source in [
        ("--entity-default", 500_000_000, "DYNAMIC_DEFAULT_BROKER_CONFIG"),
        ("--entity-name 1", 600_000_000, "DYNAMIC_BROKER_CONFIG"),
    ]:
        change = f"--add-config log.segment.bytes={size}"
        tool(broker, "ConfigCommand", f"--alter {brokers} {entity} {change}")
        expect_equal(entity, described(f"{brokers} {entity}").get("log.segment.bytes"), str(size))
        inherited = tool(broker, "ConfigCommand", f"--describe {topic} --all")
        synonym = (
            f"segment.bytes={size} sensitive=false synonyms={{{source}:log.segment.bytes={size}"
        )
        expect(synonym in inherited, f"no {synonym} in {inherited}")
    loggers = "--entity-type broker-loggers --entity-name 1"
    logger = "corelog.storage" if broker.name == "corelog" else "kafka.log.LogManager"
    tool(broker, "ConfigCommand", f"--alter {loggers} --add-config {logger}=WARN")
    expect_equal("a log level", described(loggers).get(logger), "WARN")


def check_offsets_and_sizes(broker: Broker) -> None:
    fill(broker, "tools-logs", 5, 0, 300)
    for time, offsets in {"latest": (5, 0, 300), "earliest": (0, 0, 0)}.items():
        output = tool(broker, "GetOffsetShell", f"--topic tools-logs --time {time}")
        expected = [f"tools-logs:{index}:{offset}" for index, offset in enumerate(offsets)]
        expect_equal(f"{time} offsets", output.split(), expected)
    output = tool(broker, "GetOffsetShell", "--topic tools-logs --time 1000")
    expect_equal("offsets for a time", output.split(), ["tools-logs:0:0", "tools-logs:2:0"])

    output = tool(broker, "LogDirsCommand", "--describe --topic-list tools-logs")
    directories = json.loads(output.splitlines()[-1])["brokers"][0]["logDirs"]
    expect_equal("errors of the directories", [each["error"] for each in directories], [None])
    sizes = {each["partition"]: each["size"] for each in directories[0]["partitions"]}
    expect_equal("partitions", sorted(sizes), [f"tools-logs-{index}" for index in range(3)])
    small, empty, large = (size for _, size in sorted(sizes.items()))
    expect(0 == empty < small < large, f"the sizes do not follow the records: {sizes}")


def check_console(broker: Broker) -> None:
    lines = [f"key-{index % 7}\tvalue-{index}" for index in range(100)]
    broker.create_topic("tools-console", 3)
    arguments = "--topic tools-console --reader-property parse.key=true"
    tool(broker, "ConsoleProducer", arguments, stdin="\n".join(lines) + "\n")
    arguments = "--topic tools-console --from-beginning --formatter-property print.key=true"
    output = tool(broker, CONSOLE_CONSUMER, f"{arguments} --max-messages {len(lines)}")
    expect_equal("records", sorted(output.splitlines()), sorted(lines))


def check_consumer_groups(broker: Broker) -> None:
    def groups(arguments: str) -> str:
        return tool(broker, GROUPS, f"--group tools-groups {arguments}")

    def reset(arguments: str) -> list[list[str]]:
        output = groups(f"--reset-offsets --topic tools-groups {arguments}")
        return columns(output, "PARTITION", "NEW-OFFSET")

    def lags() -> list[list[str]]:
        return columns(groups("--describe"), "PARTITION", "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG")

    fill(broker, "tools-groups", 10, 20)
    expect_equal("--to-offset", reset("--to-offset 4 --execute"), [["0", "4"], ["1", "4"]])
    expect_equal("--shift-by", reset("--shift-by 10 --dry-run"), [["0", "10"], ["1", "14"]])
    expect_equal("lags", lags(), [["0", "4", "10", "6"], ["1", "4", "20", "16"]])

    arguments = f"--bootstrap-server {broker.address} --topic tools-groups --group tools-groups"
    command = kafka_tool(CONSOLE_CONSUMER, *arguments.split(), "--max-messages=23")
    with Member(command, broker.directory / "console-consumer.log") as member:
        wait_until("the records after the reset", lambda: len(values(member)) == 22)
        first = [each for each in values(member) if each.endswith("-4")]
        expect_equal("the first records", sorted(first), ["0-4", "1-4"])
        members = columns(groups("--describe --members"), "CLIENT-ID", "HOST", "#PARTITIONS")
        expect_equal("members", members, [["console-consumer", "/127.0.0.1", "2"]])
        kcat(broker, "-P", "-t", "tools-groups", "-p", "0", stdin="0-10\n")
        member.stop()
    kcat(broker, "-P", "-t", "tools-groups", "-p", "1", stdin="1-20\n1-21\n")
    expect_equal("lags", lags(), [["0", "11", "11", "0"], ["1", "20", "22", "2"]])
    expect("was successful" in groups("--delete"), "--delete did not report success")
    expect(
        "tools-groups" not in tool(broker, GROUPS, "--list").split(), "the group is still listed"
    )


def values(member: Member) -> list[str]:
    return re.findall(r"^\d-\d+$", member.output(), re.MULTILINE)


def check_performance_tools(broker: Broker) -> None:
    broker.create_topic("tools-performance", 3)
    records = "--topic tools-performance --num-records 8192"
    output = tool(broker, "ProducerPerformance", f"{records} --record-size 128 --throughput -1")
    expect(output.splitlines()[-1].startswith("8192 records sent"), f"the producer said {output}")
    output = tool(broker, "ConsumerPerformance", f"{records} --timeout 60000")
    header, row = (line.split(", ") for line in output.splitlines()[-2:])
    result = dict(zip(header, row, strict=True))
    expect_equal("records consumed", result["data.consumed.in.nMsg"], "8192")
    expect_equal("megabytes consumed", result["data.consumed.in.MB"], "1.0000")


CASES: dict[str, Callable[[Broker], None]] = {
    "tools-topics": check_topics,
    "tools-configs": check_configs,
    "tools-logs": check_offsets_and_sizes,
    "tools-console": check_console,
    "tools-groups": check_consumer_groups,
    "tools-performance": check_performance_tools,
}
