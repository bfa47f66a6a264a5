"""Writes and syncs one block at a fixed rate until its input closes, and prints each latency in ms.

A latency counts from when its write was due, as the load's do, so a stall delays every write that
falls within it.
"""

import mmap
import os
import select
import sys
import tempfile
import time
from contextlib import suppress

WRITES_PER_SECOND = 200
BLOCK_BYTES = 4096
BLOCKS = 1024


def main(directory: str) -> None:
    # Waiting for the CPU is no fault of the drive's.
    with suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    with tempfile.NamedTemporaryFile(dir=directory) as file:
        file.write(bytes(BLOCKS * BLOCK_BYTES))
        file.flush()
        os.fsync(file.fileno())
        direct, block = os.open(file.name, os.O_WRONLY | os.O_DIRECT), mmap.mmap(-1, BLOCK_BYTES)
        print("ready", flush=True)
        due, lines = time.monotonic(), list[str]()
        while not select.select([sys.stdin], [], [], max(0, due - time.monotonic()))[0]:
            os.pwrite(direct, block, len(lines) % BLOCKS * BLOCK_BYTES)
            os.fdatasync(direct)
            lines.append(f"{due} {(time.monotonic() - due) * 1e3}")
            due += 1 / WRITES_PER_SECOND
        os.close(direct)
    print("\n".join(lines))


if __name__ == "__main__":
    main(sys.argv[1])
