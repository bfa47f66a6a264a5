"""Asks the broker about a group, through confluent-kafka's admin client.

settle ADDRESS GROUP COUNT  waits until COUNT members share the partitions, and prints each share
offsets ADDRESS GROUP       prints each partition with its committed offset
"""

import sys
import time

from confluent_kafka import ConsumerGroupState, ConsumerGroupTopicPartitions
from confluent_kafka.admin import AdminClient

TIMEOUT_SECONDS = 60


def settle(admin: AdminClient, group: str, count: int) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        found = admin.describe_consumer_groups([group])[group].result()
        shares = [
            [each.partition for each in member.assignment.topic_partitions]
            for member in found.members
        ]
        if found.state == ConsumerGroupState.STABLE and len(shares) == count and all(shares):
            break
        if time.monotonic() > deadline:
            sys.exit(f"{group} is {found.state} with the shares {shares}")
        time.sleep(0.1)
    for share in shares:
        print(*sorted(share))


def offsets(admin: AdminClient, group: str) -> None:
    found = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group].result()
    for each in found.topic_partitions:
        print(each.partition, each.offset)


if __name__ == "__main__":
    client = AdminClient({"bootstrap.servers": sys.argv[2]})
    if sys.argv[1] == "settle":
        settle(client, sys.argv[3], int(sys.argv[4]))
    else:
        offsets(client, sys.argv[3])
