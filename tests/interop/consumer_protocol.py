"""The Java client and librdkafka in groups that the broker assigns (group.protocol=consumer)."""

from collections.abc import Callable

from brokers import Broker
from checks import expect, expect_equal
from clients import java_program
from groups import PARTITIONS, Group, partitions
from member import Member, wait_until
from tools import GROUPS, columns, tool

NEW = "group.protocol=consumer"


def owned(member: Member) -> list[int]:
    """What the member itself believes that it owns."""
    held: set[int] = set()
    for words in map(str.split, member.output().splitlines()):
        if words[:1] == ["assigned"]:
            held.add(int(words[1]))
        elif words[:1] == ["revoked"]:
            held.discard(int(words[1]))
    return sorted(held)


def share_out(*members: Member) -> None:
    def is_shared() -> bool:
        shares = [owned(member) for member in members]
        return all(shares) and sorted(each for share in shares for each in share) == PARTITIONS

    wait_until(f"{len(members)} members to share the partitions", is_shared)


def check_migration(broker: Broker) -> None:
    """A classic group moves to the new protocol and back while it reads, and repeats no record."""
    group = Group(broker, "confluent-kafka", "consumer-migration")

    def kind() -> str:
        return dict(columns(tool(broker, GROUPS, "--list --type"), "GROUP", "TYPE"))[group.name]

    # Slow heartbeats leave it an epoch behind when the others go, with its reading uncommitted.
    slow = ("heartbeat.interval.ms=1500", "auto.commit.interval.ms=600000")
    with group.join("partition.assignment.strategy=cooperative-sticky", *slow) as classic:
        group.send_a_round()
        with (
            group.join(NEW, program=java_program("GroupMember")) as java,
            group.join(NEW) as librdkafka,
        ):
            share_out(classic, java, librdkafka)
            group.send_a_round()
            expect_equal("the group's type", kind(), "Consumer")
            output = tool(broker, GROUPS, f"--describe --members --verbose --group {group.name}")
            shown = columns(output, "#PARTITIONS", "UPGRADED")
            upgraded = {classic: "false", java: "true", librdkafka: "true"}
            expected = sorted([str(len(owned(each))), flag] for each, flag in upgraded.items())
            expect_equal("members", shown, expected)
            java.stop()
            librdkafka.stop()
        share_out(classic)
        group.send_a_round()
        expect_equal("the group's type", kind(), "Classic")
        classic.stop()
        group.expect_all_read_once_and_committed()


def check_static_and_regex(broker: Broker) -> None:
    """The broker matches a pattern, and a static member restarts without moving a partition."""
    group = Group(broker, "confluent-kafka", "consumer-static")
    group.subscription = "^consumer-sta.i[c]"
    settings = (NEW, "group.remote.assignor=range")
    java = java_program("GroupMember")
    with (
        group.join(*settings, "group.instance.id=a", program=java) as steady,
        group.join(*settings, "group.instance.id=b") as old,
    ):
        share_out(steady, old)
        expect_equal("the ranges", [owned(steady), owned(old)], [[0, 1], [2, 3]])
        group.send_a_round()
        with group.join(*settings, "group.instance.id=b") as twin:
            wait_until("the twin to fail", lambda: twin.exit_code() is not None)
        expect("instance" in twin.output().lower(), f"the twin failed with {twin.output()}")
        revoked = steady.reports("revoked")
        old.stop()
        with group.join(*settings, "group.instance.id=b") as restarted:
            group.send_a_round()
            expect_equal("the share after a restart", partitions(restarted, "assigned"), [2, 3])
            expect_equal("the other's revocations", steady.reports("revoked"), revoked)
            restarted.stop()
        steady.stop()
        group.expect_all_read_once_and_committed()


CASES: dict[str, Callable[[Broker], None]] = {
    "consumer-migration": check_migration,
    "consumer-static": check_static_and_regex,
}
