"""A producer or a group member on confluent-kafka, which wraps a current librdkafka.

A member takes settings as further KEY=VALUE arguments, and also reports its rebalances.
"""

import sys

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from driver import input_has_ended, input_records, report


def produce(address: str, topic: str) -> None:
    errors: list[KafkaError | None] = []
    producer = Producer({"bootstrap.servers": address, "enable.idempotence": True})
    for key, value in input_records():
        producer.produce(topic, value, key, on_delivery=lambda error, _: errors.append(error))
    if producer.flush(60) > 0 or any(errors):
        sys.exit(f"not every record was delivered: {errors}")


def on_assign(_member: Consumer, partitions: list[TopicPartition]) -> None:
    for each in partitions:
        report("assigned", each.partition)


def on_revoke(_member: Consumer, partitions: list[TopicPartition]) -> None:
    for each in partitions:
        report("revoked", each.partition)


def consume(address: str, topic: str, group: str, *settings: str) -> None:
    # Under the consumer protocol the broker sets the pace.
    pace = {} if "group.protocol=consumer" in settings else {"heartbeat.interval.ms": 200}
    member = Consumer(
        {
            "bootstrap.servers": address,
            "group.id": group,
            "auto.offset.reset": "earliest",
            **pace,
            **dict(setting.split("=", 1) for setting in settings),
        }
    )
    member.subscribe([topic], on_assign=on_assign, on_revoke=on_revoke)
    while not input_has_ended():
        message = member.poll(0.1)
        if message is None:
            continue
        if message.error():
            raise KafkaException(message.error())
        report("record", message.partition(), message.offset(), message.key(), message.value())
    member.close()


if __name__ == "__main__":
    if sys.argv[1] == "produce":
        produce(*sys.argv[2:])
    else:
        consume(*sys.argv[2:])
