#!/usr/bin/env python3
"""Runs a command beside a fresh Apache Kafka, whose address is in CORELOG_TEST_BOOTSTRAP.

This checks the expectations of the wire tests against their oracle:

    tests/interop/with_kafka.py cargo test --test broker wire::
"""

import os
import subprocess
import sys

from brokers import HarnessError, Kafka, scratch_directory


def main(command: list[str]) -> int:
    with scratch_directory() as directory, Kafka(directory, {}) as kafka:
        kafka.start()
        return subprocess.call(command, env={**os.environ, "CORELOG_TEST_BOOTSTRAP": kafka.address})


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    try:
        sys.exit(main(sys.argv[1:]))
    except (HarnessError, OSError) as error:
        sys.exit(f"error: {error}")
