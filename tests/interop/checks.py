"""Assertions whose failures fail one case rather than the whole run."""

from brokers import HarnessError


def expect(condition: bool, message: str) -> None:
    if not condition:
        raise HarnessError(message)


def expect_equal(what: str, actual: object, expected: object) -> None:
    expect(actual == expected, f"{what}: expected {expected!r:.500}, got {actual!r:.500}")
