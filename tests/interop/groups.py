"""Each client library produces, and consumes in a group whose members come and go.

A small program for each library takes one of two commands:

produce ADDRESS TOPIC        sends each input line, KEY VALUE, and waits for acknowledgements
consume ADDRESS TOPIC GROUP  prints `record PARTITION OFFSET KEY VALUE` until its input ends
"""

from collections import Counter
from collections.abc import Callable
from functools import partial

from brokers import Broker, Command, run
from checks import expect, expect_equal
from clients import CLIENTS, python
from member import Member, wait_until

PARTITIONS = [0, 1, 2, 3]
KEYS = 40  # Enough for every client's hash to reach every partition.
RECORDS_PER_ROUND = 200


class Group:
    """A topic and a group of the same name, used through one client library."""

    def __init__(self, broker: Broker, client: str, name: str) -> None:
        self.broker = broker
        self.name = name
        self.subscription = name
        self.command = CLIENTS[client]()
        self.sent: list[list[str]] = []
        self.members: list[Member] = []
        broker.create_topic(name, len(PARTITIONS))

    def join(self, *settings: str, program: Command | None = None) -> Member:
        arguments = ["consume", self.broker.address, self.subscription, self.name, *settings]
        command = [*(program or self.command), *arguments]
        log = self.broker.directory / f"{self.name}-member-{len(self.members)}.log"
        self.members.append(Member(command, log))
        return self.members[-1]

    def observe(self, question: str, *arguments: str) -> list[list[int]]:
        output = run([*python("observe.py"), question, self.broker.address, self.name, *arguments])
        return sorted(list(map(int, line.split())) for line in output.splitlines())

    def settle(self, members: int) -> list[list[int]]:
        """Waits for the group to be stable, and returns each member's partitions."""
        shares = self.observe("settle", str(members))
        expect_equal("assigned", sorted(each for share in shares for each in share), PARTITIONS)
        return shares

    def received(self) -> list[list[str]]:
        return [record for member in self.members for record in member.reports("record")]

    def send_a_round(self) -> None:
        """Produces some records and waits for the members to read them."""
        numbers = range(len(self.sent), len(self.sent) + RECORDS_PER_ROUND)
        records = [[f"key-{number % KEYS}", str(number)] for number in numbers]
        lines = "".join(f"{key} {value}\n" for key, value in records)
        run([*self.command, "produce", self.broker.address, self.name], stdin=lines)
        self.sent += records
        wait_until("every record", lambda: len(self.received()) >= len(self.sent))

    def expect_all_read_once_and_committed(self) -> None:
        log = sorted(self.received(), key=lambda record: (record[2], int(record[1])))
        by_key = sorted(self.sent, key=lambda record: record[0])
        expect_equal("each key's records, by offset", [record[2:] for record in log], by_key)
        ends = Counter(int(record[0]) for record in log)
        expect_equal(
            "commits", self.observe("offsets"), [[each, ends[each]] for each in PARTITIONS]
        )


def partitions(member: Member, kind: str) -> list[int]:
    return sorted(int(words[0]) for words in member.reports(kind))


def check_takeover(client: str, broker: Broker) -> None:
    """Two members share a topic; one leaves, and the other carries on from its commits."""
    group = Group(broker, client, f"group-{client}")
    with group.join() as leaver, group.join() as stayer:
        shares = group.settle(2)
        group.send_a_round()
        read = sorted(sorted(set(partitions(member, "record"))) for member in group.members)
        expect_equal("the partitions that each member read", read, shares)
        leaver.stop()
        group.settle(1)
        group.send_a_round()
        stayer.stop()
        group.expect_all_read_once_and_committed()


def check_cooperative(broker: Broker) -> None:
    """A member gives up only the partitions that move to a newcomer."""
    group = Group(broker, "confluent-kafka", "group-cooperative")
    strategy = "partition.assignment.strategy=cooperative-sticky"
    with group.join(strategy) as first:
        group.send_a_round()
        with group.join(strategy) as second:
            wait_until("the newcomer's share", lambda: len(second.reports("assigned")) == 2)
            group.send_a_round()
            expect_equal("revoked", partitions(first, "revoked"), partitions(second, "assigned"))
            second.stop()
            wait_until("the share to return", lambda: len(first.reports("assigned")) == 6)
            group.send_a_round()
            expect_equal("revoked", partitions(first, "revoked"), partitions(second, "assigned"))
        first.stop()
        group.expect_all_read_once_and_committed()


def check_static(broker: Broker) -> None:
    """A static member restarts without a rebalance, and a second with its name fences it."""
    group = Group(broker, "confluent-kafka", "group-static")
    with group.join("group.instance.id=a") as steady, group.join("group.instance.id=b") as old:
        group.settle(2)
        group.send_a_round()
        share = sorted(set(partitions(old, "record")))
        revoked = steady.reports("revoked")
        old.stop()
        with group.join("group.instance.id=b") as restarted:
            group.send_a_round()
            expect_equal("the share after a restart", partitions(restarted, "assigned"), share)
            expect_equal("the other's revocations", steady.reports("revoked"), revoked)
            restarted.stop()
        steady.stop()
        group.expect_all_read_once_and_committed()
    with group.join("group.instance.id=a") as original:
        wait_until("a share", lambda: bool(original.reports("assigned")))
        with group.join("group.instance.id=a"):
            wait_until("the original to fail", lambda: original.exit_code() is not None)
        expect("fenced" in original.output(), "the original failed without being fenced")


CASES: dict[str, Callable[[Broker], None]] = {
    **{f"group-{client}": partial(check_takeover, client) for client in CLIENTS},
    "group-cooperative": check_cooperative,
    "group-static": check_static,
}
