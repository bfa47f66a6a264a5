"""Assertions whose failures fail one case rather than the whole run."""

from collections.abc import Callable

from brokers import HarnessError


def expect(condition: bool, message: str) -> None:
    if not condition:
        raise HarnessError(message)


def expect_equal(what: str, actual: object, expected: object) -> None:
    expect(actual == expected, f"{what}: expected {expected!r:.500}, got {actual!r:.500}")


def expect_failure(what: str, attempt: Callable[[], object], reason: str) -> None:
    try:
        outcome = attempt()
    except HarnessError as error:
        expect(reason in str(error), f"{what}: expected {reason!r}, but {error}")
    else:
        raise HarnessError(f"{what} succeeded: {outcome}")
