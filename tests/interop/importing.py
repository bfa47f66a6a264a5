"""`corelog import` on a directory that Apache Kafka has written."""

import hashlib
import json
from pathlib import Path

from brokers import Broker, Corelog, HarnessError, Kafka, run, scratch_directory
from checks import expect, expect_equal
from clients import java_program
from kcat import CODECS, kcat
from member import wait_until
from tools import CONSOLE_CONSUMER, tool

TOPICS = ("packed", "compacted", "ledger")
RECOMPRESS = "compression.type=lz4"
KAFKA_SETTINGS = {
    "log.cleaner.backoff.ms": "100",
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
    "group.initial.rebalance.delay.ms": "0",
    "offsets.topic.num.partitions": "2",
    "transaction.state.log.num.partitions": "2",
}


def read(broker: Broker, topic: str, isolation: str = "read_committed") -> list[str]:
    options = ["-Xcheck.crcs=true", f"-Xisolation.level={isolation}", "-Xfetch.wait.max.ms=10"]
    lines = kcat(broker, "-C", "-e", "-t", topic, "-f", "%p %o %T %k %h %s\n", *options)
    return sorted(lines.splitlines())


def resume(broker: Broker, count: int) -> list[str]:
    options = "--topic ledger --group readers --from-beginning --isolation-level read_committed"
    return tool(broker, CONSOLE_CONSUMER, f"{options} --max-messages {count}").split()


def fill(kafka: Kafka) -> None:
    kafka.create_topic("packed", 2, "retention.bytes=5000000000")
    cleaning = ["cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0"]
    kafka.create_topic("compacted", 1, *cleaning, RECOMPRESS)
    for index, codec in enumerate(CODECS):
        lines = "".join(f"{codec} {number} {'padding ' * 20}\n" for number in range(1000))
        kcat(kafka, "-P", "-t", "packed", f"-p{index % 2}", "-z", codec, "-Hh=1", stdin=lines)
    for turn in range(4):
        lines = "".join(f"{number % 7}:{turn}-{number}\n" for number in range(50))
        kcat(kafka, "-P", "-t", "compacted", "-K:", "-z", "zstd", stdin=lines)
    wait_until("Kafka to compact", lambda: len(read(kafka, "compacted")) <= 57)
    script = "commit a b\nabort c\ncommit d e\nleave f\n"
    run([*java_program("Transactor"), kafka.address, "ledger", "clerk"], stdin=script)
    expect_equal("the group's first read", resume(kafka, 3), ["a", "b", "d"])
    cut = kafka.directory / "cut.json"
    cut.write_text(json.dumps({"partitions": [{"topic": "packed", "partition": 1, "offset": 500}]}))
    tool(kafka, "DeleteRecordsCommand", f"--offset-json-file {cut}")


def administer(kafka: Kafka) -> None:
    """Leaves a default, a user, an ACL and a quota, and one of each kind that is removed again."""
    for change in [
        "brokers --entity-default --add-config log.segment.bytes=77000000",
        "users --entity-name ann --add-config SCRAM-SHA-256=[password=old]",
        "users --entity-name ann --add-config SCRAM-SHA-512=[password=ann-secret]",
        "users --entity-name ann --delete-config SCRAM-SHA-256",
        "users --entity-name ann --add-config producer_byte_rate=1000000,consumer_byte_rate=5",
        "users --entity-name ann --delete-config consumer_byte_rate",
    ]:
        tool(kafka, "ConfigCommand", f"--alter --entity-type {change}")
    ann = "--allow-principal User:ann --operation read"
    tool(kafka, "AclCommand", f"--add {ann} --topic ledger --topic packed")
    tool(kafka, "AclCommand", f"--remove --force {ann} --topic packed")


def check_security(corelog: Corelog) -> None:
    def ask(words: str) -> str:
        return run([corelog.binary, *words.split(), "-b", corelog.address])

    expect("77000000" in ask("cluster config"), "Kafka's default is missing")
    expect("SHA-256" not in ask("user list"), "a password that was deleted is back")
    quotas = tool(corelog, "ConfigCommand", "--describe --entity-type users --entity-name ann")
    expect("producer_byte_rate=1000000" in quotas and "consumer" not in quotas, quotas)
    corelog.stop()
    corelog.settings = {"security.protocol": "SASL_PLAINTEXT", "acl.enable": "true"}
    corelog.start()
    login = ["security.protocol=SASL_PLAINTEXT", "sasl.mechanism=SCRAM-SHA-512"]
    login += ["sasl.username=ann", "sasl.password=ann-secret"]
    listed = json.loads(kcat(corelog, *(f"-X{it}" for it in login), "-L", "-J"))["topics"]
    expect_equal("the topics that ann may see", [it["topic"] for it in listed], ["ledger"])


def fingerprint(directory: Path) -> dict[Path, tuple[int, str]]:
    def digest(file: Path) -> str:
        with file.open("rb") as opened:
            return hashlib.sha256(opened.read(1 << 20)).hexdigest()

    entries = directory.rglob("*")
    return {it: (it.stat().st_mtime_ns, digest(it) if it.is_file() else "") for it in entries}


def check(shared: Broker) -> None:
    assert isinstance(shared, Corelog)
    with (
        scratch_directory() as theirs,
        scratch_directory() as ours,
        Kafka(theirs, KAFKA_SETTINGS) as kafka,
        Corelog(shared.binary, ours, {"group.initial.rebalance.delay.ms": "0"}) as corelog,
    ):
        command = [str(corelog.binary), "import", f"{theirs}/data", f"--data-dir={ours}/data"]
        kafka.start()
        fill(kafka)
        administer(kafka)
        expected = {topic: read(kafka, topic) for topic in TOPICS}
        uncommitted = read(kafka, "ledger", "read_uncommitted")
        try:
            refusal = run(command)
        except HarnessError as error:
            refusal = str(error)
        expect("stop Kafka first" in refusal, f"a running Kafka was not refused: {refusal}")
        kafka.stop()

        before = fingerprint(kafka.segment_directory)
        first, second = (json.loads(run([*command, "--json"])) for _ in range(2))
        expect(fingerprint(kafka.segment_directory) == before, "Kafka's directory has changed")
        counts = [first["topics"], first["partitions"], first["groups"], second["records"]]
        expect_equal(
            "topics, partitions, groups, and records the second time", counts, [3, 4, 1, 0]
        )
        left = " ".join(first["left_behind"])
        expect("log.retention.ms of server.properties" in left, f"no word of retention in {left}")
        expect(RECOMPRESS not in left and "now aborted: 1" in left, f"a wrong list: {left}")

        corelog.start()
        for topic, records in expected.items():
            expect_equal(f"the records of {topic}", read(corelog, topic), records)
        expect_equal("uncommitted", read(corelog, "ledger", "read_uncommitted"), uncommitted)
        run([*java_program("Transactor"), corelog.address, "ledger", "clerk"], stdin="commit g\n")
        expect_equal("where the group resumes", resume(corelog, 2), ["e", "g"])
        described = run([corelog.binary, "topic", "describe", "packed", "-b", corelog.address])
        expect("retention.bytes" in described, f"a setting is missing from {described}")
        check_security(corelog)
        corelog.stop()
