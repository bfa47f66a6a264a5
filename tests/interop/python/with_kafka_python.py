"""A producer or a group member on kafka-python."""

import sys

from driver import input_has_ended, input_records, report
from kafka import KafkaConsumer, KafkaProducer


def produce(address: str, topic: str) -> None:
    producer = KafkaProducer(bootstrap_servers=address)
    for delivery in [producer.send(topic, value, key) for key, value in input_records()]:
        delivery.get(timeout=60)
    producer.close()


def consume(address: str, topic: str, group: str) -> None:
    member = KafkaConsumer(
        topic,
        bootstrap_servers=address,
        group_id=group,
        auto_offset_reset="earliest",
        heartbeat_interval_ms=200,
    )
    while not input_has_ended():
        for records in member.poll(timeout_ms=100).values():
            for record in records:
                report("record", record.partition, record.offset, record.key, record.value)
    member.close()


if __name__ == "__main__":
    if sys.argv[1] == "produce":
        produce(*sys.argv[2:])
    else:
        consume(*sys.argv[2:])
