"""Builds the tests of a Go module and runs them, each in a process of its own.

A test that panics or hangs ends its process, which would otherwise take the rest along.
"""

import math
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from brokers import CACHE, HERE, run

STARTED = re.compile(r"=== RUN +(\S+)$", re.MULTILINE)
ENDED = re.compile(r"( *)--- (PASS|FAIL|SKIP): (\S+) \(")


class Outcome(Enum):
    PASS = "passed"
    FAIL = "failed"
    SKIP = "skipped"


@dataclass(frozen=True)
class Package:
    """The compiled tests of one package, which expect to run in its source directory."""

    binary: Path
    directory: Path

    def tests(self) -> list[str]:
        return run([self.binary, "-test.list", "^Test"], directory=self.directory).split()

    def run_test(
        self, test: str, options: list[str], environment: Mapping[str, str], log: Path
    ) -> dict[str, Outcome]:
        with log.open("w") as output:
            status = subprocess.call(
                [str(self.binary), "-test.v", f"-test.run=^{test}$", *options],
                cwd=self.directory,
                env=environment,
                stdout=output,
                stderr=output,
            )
        return innermost_outcomes(test, log.read_text(errors="replace"), status)


def build_package(module: str, path: str) -> Package:
    """Compiles a package's tests, at the version that go-groups/go.mod pins."""
    pins = HERE / "go-groups"
    run(["go", "mod", "download", module], directory=pins)
    root = Path(run(["go", "list", "-m", "-f", "{{.Dir}}", module], directory=pins).strip())
    directory = root / path
    binary = CACHE / "suites" / "bin" / root.name / f"{directory.name}.test"
    run(["go", "test", "-c", "-vet=off", "-o", binary, f"{module}/{path}"], directory=pins)
    return Package(binary, directory)


def innermost_outcomes(test: str, output: str, status: int) -> dict[str, Outcome]:
    """The outcome of each test without subtests, and of each that failed for its own reasons."""
    outcomes = dict.fromkeys([test, *STARTED.findall(output)], Outcome.FAIL)
    ended = ENDED.findall(output)
    outcomes.update({name: Outcome[word] for _, word, name in ended})
    # A name may itself hold a slash, so only the indentation tells a subtest from a sibling.
    depths = {name: len(indentation) for indentation, _, name in ended}
    if status != 0:
        outcomes[test] = Outcome.FAIL

    def is_explained_by_subtests(name: str) -> bool:
        inner = {
            outcome
            for each, outcome in outcomes.items()
            if each.startswith(f"{name}/") and depths.get(each, math.inf) > depths.get(name, 0)
        }
        return Outcome.FAIL in inner if outcomes[name] is Outcome.FAIL else bool(inner)

    return {name: each for name, each in outcomes.items() if not is_explained_by_subtests(name)}
