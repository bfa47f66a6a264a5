"""Reads the lists in excused/, and judges a suite's outcomes by them.

A list has a [reason] line above each set of test names. A name covers its subtests, * matches
anything, and # starts a comment line.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from brokers import HERE, HarnessError
from go_tests import Outcome

# What corelog lacks. These tests must pass on Kafka, and must not on corelog.
MISSING_FEATURES = ("unsigned OAUTHBEARER tokens", "share groups")
# These tests say nothing about a broker, so their outcome is only counted.
NOT_ON_KAFKA = "does not pass on Kafka"
# The same, but only on several nodes.
ONE_BROKER = "expects a single broker"


def covers(pattern: str, test: str) -> bool:
    return fnmatchcase(test, pattern) or fnmatchcase(test, f"{pattern}/*")


@dataclass(frozen=True)
class Excuses:
    reasons: Mapping[str, str]

    @staticmethod
    def load(suite: str, nodes: int) -> "Excuses":
        path = HERE / "excused" / f"{suite}.txt"
        allowed = (*MISSING_FEATURES, NOT_ON_KAFKA, ONE_BROKER)
        reasons = {}
        reason = ""
        for line in path.read_text().splitlines():
            if line.startswith("["):
                reason = line.strip("[]")
            elif line and not line.startswith("#"):
                if reason not in allowed:
                    raise HarnessError(f"{path}: {line} must be under one of {allowed}")
                if reason != ONE_BROKER or nodes > 1:
                    reasons[line] = reason
        return Excuses(reasons)

    def reason(self, test: str) -> str | None:
        return next((why for pattern, why in self.reasons.items() if covers(pattern, test)), None)

    def unused(self, tests: Collection[str]) -> list[str]:
        return [each for each in self.reasons if not any(covers(each, test) for test in tests)]

    def problems(self, outcomes: Mapping[str, Outcome], *, on_kafka: bool) -> list[str]:
        problems = []
        for test, outcome in outcomes.items():
            reason = self.reason(test)
            if reason in MISSING_FEATURES and not on_kafka:
                if outcome is Outcome.PASS:
                    problems.append(f"{test} passed, but is excused for {reason}: unlist it")
            elif reason not in (NOT_ON_KAFKA, ONE_BROKER) and outcome is not Outcome.PASS:
                problems.append(f"{test} {outcome.value}")
        return problems
