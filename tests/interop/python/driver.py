"""The commands that groups.py describes, for any Python client."""

import select
import sys
from collections.abc import Iterator


def input_records() -> Iterator[tuple[bytes, bytes]]:
    for line in sys.stdin.buffer:
        key, value = line.split()
        yield key, value


def input_has_ended() -> bool:
    """A member's input carries nothing, so it becomes readable only at its end."""
    return bool(select.select([sys.stdin], [], [], 0)[0])


def report(*words: object) -> None:
    print(*(word.decode() if isinstance(word, bytes) else word for word in words), flush=True)
