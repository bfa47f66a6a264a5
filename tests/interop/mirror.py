"""MirrorMaker 2 copies a topic from Apache Kafka into corelog, with its settings."""

import json

from brokers import (
    HERE,
    Broker,
    Corelog,
    Kafka,
    kafka_jars,
    run,
    scratch_directory,
    write_properties,
)
from checks import expect_equal
from importing import read
from kcat import kcat
from member import Member, wait_until

POM = HERE / "mirror-maker.xml"
TOPIC = "orders"
TOPIC_SETTINGS = {
    "compression.type": "zstd",
    "compression.zstd.level": "5",
    "cleanup.policy": "compact",
    "retention.ms": "-1",
    "max.message.bytes": "3000000",
}
INTERNAL_TOPICS = (
    "checkpoints.topic",
    "heartbeats.topic",
    "offset-syncs.topic",
    "offset.storage",
    "status.storage",
    "config.storage",
)


def check(shared: Broker) -> None:
    assert isinstance(shared, Corelog)
    with (
        scratch_directory() as theirs,
        scratch_directory() as ours,
        Kafka(theirs, {"offsets.topic.num.partitions": "1"}) as kafka,
        Corelog(shared.binary, ours, {"group.initial.rebalance.delay.ms": "0"}) as corelog,
    ):
        kafka.start()
        corelog.start()
        kafka.create_topic(TOPIC, 3, *(f"{key}={value}" for key, value in TOPIC_SETTINGS.items()))
        lines = "".join(f"{number}:value {number}\n" for number in range(1000))
        kcat(kafka, "-P", "-t", TOPIC, "-K:", "-Hh=1", stdin=lines)
        settings = {
            "clusters": "kafka,corelog",
            "kafka.bootstrap.servers": kafka.address,
            "corelog.bootstrap.servers": corelog.address,
            "kafka->corelog.enabled": "true",
            "kafka->corelog.topics": TOPIC,
            "emit.heartbeats.enabled": "false",
            "replication.policy.class": "org.apache.kafka.connect.mirror.IdentityReplicationPolicy",
            "replication.factor": "1",
            "plugin.discovery": "service_load",
            **{f"{topic}.replication.factor": "1" for topic in INTERNAL_TOPICS},
        }
        file = write_properties(ours / "mirror.properties", settings)
        jars, main = (
            kafka_jars(POM),
            "org.apache.kafka.connect.mirror.MirrorMaker",
        )
        command = ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{jars}/*", main, str(file)]

        def ask(words: str) -> str:
            return run([corelog.binary, *words.split(), "--json", "-b", corelog.address])

        with Member(command, ours / "mirror.log"):
            wait_until("MirrorMaker's own topics", lambda: "mm2-configs" in ask("topic list --all"))
            wait_until("the topic", lambda: f'"{TOPIC}"' in ask("topic list"))
            wait_until("the records", lambda: len(read(corelog, TOPIC)) >= 1000)
        expect_equal("the records", read(corelog, TOPIC), read(kafka, TOPIC))
        copied = json.loads(ask(f"topic describe {TOPIC}"))["settings"]
        expect_equal(
            "the settings", {key: copied.get(key) for key in TOPIC_SETTINGS}, TOPIC_SETTINGS
        )
