"""Kafka's DumpLogSegments reads the segments and indexes that a clean stop leaves behind."""

import random
import re
import shutil
from pathlib import Path

from brokers import Broker, kafka_tool, run, scratch_directory
from checks import expect, expect_equal
from kcat import CODECS, kcat

TOPIC = "dump-log"
RECORDS_PER_CODEC = 1500

# The tool exits with 0 whatever it finds, so its findings must be read from its output. Its
# "Non-consecutive offsets" is left out: it says that of every segment that starts above offset 0.
COMPLAINT = re.compile(
    "^.*(Mismatches in|timestamp mismatch|out of order timestamp|not found in the log"
    "|invalid bytes|isvalid: false|Exception).*$",
    re.MULTILINE,
)


def dump(files: list[Path], *options: str) -> str:
    command = kafka_tool("DumpLogSegments", "--files", ",".join(map(str, files)), *options)
    return run(command, with_stderr=True)


def complaints(output: str) -> list[str]:
    return [match[0] for match in COMPLAINT.finditer(output)]


def check(broker: Broker) -> None:
    values = fill_several_segments(broker)
    broker.stop()
    partition = broker.segment_directory / f"{TOPIC}-0"
    check_records(partition, values)
    check_every_file(broker.segment_directory)
    check_damage_is_noticed(partition)
    broker.start()


def fill_several_segments(broker: Broker) -> list[str]:
    broker.create_topic(TOPIC, 1, "segment.bytes=1048576")
    generator = random.Random(1)
    values = []
    for codec in CODECS:
        # Hexadecimal halves when compressed; librdkafka sends what does not shrink as it is.
        lines = [generator.randbytes(200).hex() * 2 for _ in range(RECORDS_PER_CODEC)]
        arguments = ["-P", "-t", TOPIC, "-z", codec, "-X", "batch.num.messages=20"]
        kcat(broker, *arguments, stdin="\n".join(lines) + "\n")
        values += lines
    return values


def check_records(partition: Path, values: list[str]) -> None:
    logs = sorted(partition.glob("*.log"))
    expect(len(logs) > 1, f"expected several segments in {partition}, found {logs}")
    output = dump(logs, "--deep-iteration", "--print-data-log")
    expect_equal("complaints about the records", complaints(output), [])
    records = re.findall(r"^\| offset: (\d+) .* payload: (\w+)$", output, re.MULTILINE)
    expect_equal("records", records, [(str(offset), value) for offset, value in enumerate(values)])
    expect_equal("codecs", set(re.findall(r"compresscodec: (\w+)", output)), set(CODECS))
    for log in logs[:-1]:
        for index in (log.with_suffix(".index"), log.with_suffix(".timeindex")):
            expect(index.is_file() and index.stat().st_size > 0, f"{index} is missing or empty")


def check_every_file(segments: Path) -> None:
    logs = sorted(log for log in segments.glob("[!_]*/*.log") if log.stat().st_size > 0)
    indexes = [log.with_suffix(suffix) for log in logs for suffix in (".index", ".timeindex")]
    expect_equal("complaints about the files", complaints(dump(logs + indexes)), [])
    # A short segment has nothing in its index, and the tool passes no verdict on that.
    indexes = [index for index in indexes if index.stat().st_size > 0]
    output = dump(indexes, "--index-sanity-check")
    expect_equal("sane indexes", output.count("passed sanity check"), len(indexes))


def check_damage_is_noticed(partition: Path) -> None:
    """Guards against a release of the tool that words its complaints differently."""
    # The low byte of: the first batch's CRC, entry's offset, and entry's timestamp.
    damage = {".log": 20, ".index": 3, ".timeindex": 7}
    with scratch_directory() as scratch:
        files = [Path(shutil.copy(partition / f"{0:020}{suffix}", scratch)) for suffix in damage]
        for file in files:
            content = bytearray(file.read_bytes())
            content[damage[file.suffix]] ^= 1
            file.write_bytes(content)
        found = "\n".join(complaints(dump(files)))
    for complaint in ("isvalid: false", "Mismatches in", "timestamp mismatch"):
        expect(complaint in found, f"damaged files did not cause {complaint!r}, only: {found}")
