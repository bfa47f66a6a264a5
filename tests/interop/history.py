"""Judges what clients were told during a run by what the log holds at its end.

A value is PRODUCER-NUMBER, and each producer counts up. Clients print these lines:

    acked PARTITION OFFSET VALUE    a producer's record was acknowledged
    failed VALUE ...                a producer gave a record up
    read PARTITION OFFSET VALUE     a member of a group got a record
    final PARTITION OFFSET VALUE    a last reader got it, after all faults

A transaction's values are NUMBER-INDEX. Their readers see only what is committed, and their
producer prints these lines:

    committing NUMBER               it is about to ask for a commit
    committed NUMBER                it has been told that the transaction is committed
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from checks import expect

Entry = tuple[int, int, str]
RECORDS_EACH = 3


def entries(reports: Sequence[Sequence[str]]) -> list[Entry]:
    return [(int(partition), int(offset), value) for partition, offset, value in reports]


@dataclass(frozen=True)
class History:
    acked: list[Entry]
    read: list[Entry]
    final: list[Entry]

    def anomalies(self) -> Iterator[str]:
        final = set(self.final)
        yield from (f"lost: {each} was acknowledged" for each in self.acked if each not in final)
        yield from (f"lost: {each} was read" for each in self.read if each not in final)
        yield from (f"skipped: the group never got {each}" for each in final - set(self.read))
        counts = Counter(value for _, _, value in self.final)
        yield from (f"doubled: {value}" for value, count in counts.items() if count > 1)
        last: dict[tuple[int, str], int] = {}
        for partition, offset, value in sorted(self.final):
            producer, _, number = value.rpartition("-")
            if int(number) < last.get((partition, producer), -1):
                yield f"reordered: {value} at {offset} of partition {partition}"
            last[partition, producer] = int(number)

    def check(self) -> None:
        found = list(islice(self.anomalies(), 20))
        expect(not found, "\n".join(found))
        self._check_the_checker()

    def _check_the_checker(self) -> None:
        """This history is clean, so each of these changes to it must be the one that is named."""
        partition, offset, value = victim = min(self.acked)
        rest, end = [each for each in self.final if each != victim], len(self.final)
        changes = {
            "lost": replace(self, final=rest),
            "skipped": replace(self, read=[each for each in self.read if each != victim]),
            "doubled": replace(self, final=[*self.final, (partition, offset, value)]),
            "reordered": replace(self, final=[*rest, (partition, end, value)]),
        }
        for name, changed in changes.items():
            expect(
                any(each.startswith(name) for each in changed.anomalies()),
                f"the checker misses what is {name}",
            )


def transaction_of(entry: Entry) -> int:
    return int(entry[2].partition("-")[0])


@dataclass(frozen=True)
class Transactions:
    committing: set[int]
    committed: set[int]
    read: list[Entry]
    final: list[Entry]

    def anomalies(self) -> Iterator[str]:
        shown = {transaction_of(each) for each in self.read + self.final}
        yield from (f"aborted: transaction {each} was read" for each in shown - self.committing)
        values = Counter(value for _, _, value in self.final)
        sizes = Counter(value.partition("-")[0] for value in values)
        yield from (f"lost: transaction {it}" for it in self.committed if str(it) not in sizes)
        yield from (f"torn: transaction {it}" for it, size in sizes.items() if size != RECORDS_EACH)
        yield from (f"doubled: {value}" for value, count in values.items() if count > 1)
        yield from (f"lost: {each} was read" for each in set(self.read) - set(self.final))
        yield from (f"skipped: the group never got {it}" for it in set(self.final) - set(self.read))

    def check(self) -> None:
        found = list(islice(self.anomalies(), 20))
        expect(not found, "\n".join(found))
        number = min(self.committed)
        others = [each for each in self.final if transaction_of(each) != number]
        changes = {
            "aborted": replace(self, committing=self.committing - {number}),
            "lost": replace(self, read=others, final=others),
            "torn": replace(self, read=self.final[1:], final=self.final[1:]),
        }
        for name, changed in changes.items():
            expect(
                any(each.startswith(name) for each in changed.anomalies()),
                f"the checker misses a transaction that is {name}",
            )
