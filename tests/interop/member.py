"""A group member that runs in a process of its own, and what it has printed so far."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from brokers import Command, HarnessError

TIMEOUT_SECONDS = 60


class Member:
    def __init__(self, command: Command, log: Path) -> None:
        self._log = log
        with log.open("w") as output:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output
            )

    def __enter__(self) -> "Member":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self.kill()
        if isinstance(error, HarnessError):
            error.args = (f"{error}\n{self._log.name} ends:\n{self.output()[-600:]}",)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def output(self) -> str:
        """The whole lines that it has printed, to either stream."""
        return self._log.read_text(errors="replace").rpartition("\n")[0]

    def output_bytes(self) -> int:
        return self._log.stat().st_size

    def reports(self, kind: str) -> list[list[str]]:
        """The other words of each line whose first word is `kind`."""
        lines = map(str.split, self.output().splitlines())
        return [words[1:] for words in lines if words[:1] == [kind]]

    def exit_code(self) -> int | None:
        return self._process.poll()

    def stop(self) -> None:
        """Ends its input, upon which it must commit, close and exit cleanly."""
        assert self._process.stdin is not None
        self._process.stdin.close()
        wait_until("a member to close", lambda: self.exit_code() is not None)
        if self.exit_code() != 0:
            raise HarnessError(f"a member exited with {self.exit_code()}")


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise HarnessError(f"waited {TIMEOUT_SECONDS} s for {what}")
        time.sleep(0.05)
