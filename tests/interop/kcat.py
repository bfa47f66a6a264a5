"""kcat, on the distribution's librdkafka, which is years older than the one in `cargo test`."""

import json
import os
import shutil

from brokers import CACHE, Broker, Command, run, scratch_directory
from checks import expect, expect_equal

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")


def debian_program(name: str) -> Command:
    """Finds a program on PATH, or unpacks its package and missing libraries into .cache."""
    if shutil.which(name):
        return [name]
    root = CACHE / name
    if not root.is_dir():
        plan = run(["apt-get", "install", "--simulate", "--no-install-recommends", name])
        packages = [line.split()[1] for line in plan.splitlines() if line.startswith("Inst ")]
        with scratch_directory() as scratch:
            run(["apt-get", "download", *packages], directory=scratch)
            for package in sorted(scratch.glob("*.deb")):
                run(["dpkg-deb", "--extract", package, scratch / "root"])
            (scratch / "root").rename(root)
    libraries = os.pathsep.join(map(str, root.glob("usr/lib/*-linux-*")))
    return ["env", f"LD_LIBRARY_PATH={libraries}", root / "usr" / "bin" / name]


def kcat(broker: Broker, *arguments: str, stdin: str = "") -> str:
    command = [*debian_program("kcat"), "-b", broker.address, *arguments]
    return run(command, stdin=stdin, timeout_seconds=120)


def consume(broker: Broker, topic: str, layout: str, start: str = "beginning") -> list[str]:
    arguments = ["-C", "-t", topic, "-o", start, "-e", "-Z", "-f", layout + "\n"]
    return kcat(broker, *arguments, "-X", "check.crcs=true").splitlines()


def check(broker: Broker) -> None:
    check_keys_and_headers(broker)
    check_codecs(broker)
    check_offsets(broker)
    check_listing(broker)


def check_keys_and_headers(broker: Broker) -> None:
    kcat(broker, "-P", "-t", "kcat-keys", "-K:", "-Z", "-H", "origin=kcat", stdin="a:1\n:2\nc:\n")
    expect_equal(
        "records",
        consume(broker, "kcat-keys", "%o %k %s %h"),
        ["0 a 1 origin=kcat", "1 NULL 2 origin=kcat", "2 c NULL origin=kcat"],
    )


def check_codecs(broker: Broker) -> None:
    for codec in CODECS:
        topic = f"kcat-{codec}"
        lines = [f"{codec} {index} {'padding ' * 20}" for index in range(1000)]
        arguments = ["-P", "-t", topic, "-z", codec, "-X", "enable.idempotence=true"]
        kcat(broker, *arguments, stdin="\n".join(lines) + "\n")
        expect_equal(f"{codec} records", consume(broker, topic, "%s"), lines)


def check_offsets(broker: Broker) -> None:
    topic = "kcat-offsets"
    for acks in ("1", "all"):
        kcat(broker, "-P", "-t", topic, "-X", f"acks={acks}", stdin="a\nb\nc\n")
    expect_equal("from offset 4", consume(broker, topic, "%o %s", "4"), ["4 b", "5 c"])
    expect_equal("the last record", consume(broker, topic, "%o %s", "-1"), ["5 c"])
    expect_equal("from the end", consume(broker, topic, "%o %s", "end"), [])
    times = [int(time) for time in consume(broker, topic, "%T")]
    answer = kcat(broker, "-Q", "-t", f"{topic}:0:{times[3]}")
    expect_equal("offset for a time", answer.split()[-1], str(times.index(times[3])))


def check_listing(broker: Broker) -> None:
    listing = json.loads(kcat(broker, "-L", "-J"))
    expect_equal("brokers", [node["name"] for node in listing["brokers"]], [broker.address])
    topics = [topic["topic"] for topic in listing["topics"]]
    expect("kcat-keys" in topics, f"kcat-keys is missing from {topics}")
