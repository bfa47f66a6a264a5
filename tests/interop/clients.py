"""Installs the pinned client libraries into .cache, and gives each one's command line."""

import functools
import hashlib
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from brokers import CACHE, HERE, Command, kafka_jars, run, scratch_directory


def installed(name: str, pins: Path, install: Callable[[Path], None]) -> Path:
    """A directory that `install` has filled, once for each content of the file of pins."""
    target = CACHE / f"{name}-{hashlib.sha256(pins.read_bytes()).hexdigest()[:12]}"
    if not target.is_dir():
        # An interrupted download must not look like a finished one.
        with scratch_directory() as scratch:
            (scratch / name).mkdir()
            install(scratch / name)
            (scratch / name).rename(target)
    return target


@functools.cache
def go_program() -> Path:
    program = CACHE / "go-groups"
    run(["go", "build", "-o", program, "."], directory=HERE / "go-groups")
    return program


@functools.cache
def java_classes() -> Path:
    classes = CACHE / "java-classes"
    sources = (HERE / "java").glob("*.java")
    run(["javac", "-proc:none", "-cp", kafka_jars() / "*", "-d", classes, *sources])
    return classes


def conda_program(name: str, pins: Path, program: str) -> Path:
    """A program of the packages that the file pins, from conda-forge."""

    def install(target: Path) -> None:
        channel = ["--override-channels", "--channel=conda-forge"]
        run(["micromamba", "create", "-y", *channel, "-p", target / "env", "--file", pins])

    return installed(name, pins, install) / "env" / "bin" / program


def java_class_path() -> str:
    return f"{java_classes()}:{kafka_jars() / '*'}"


def java_program(name: str) -> Command:
    """One of the programs in java/, tuned to start quickly."""
    return ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", java_class_path(), name]


def python(script: str) -> Command:
    pins = HERE / "python" / "requirements.txt"

    def install(target: Path) -> None:
        with scratch_directory() as environment:
            run([sys.executable, "-m", "venv", environment])
            run([environment / "bin" / "pip", "install", "--target", target, "-r", pins])

    packages = installed(f"python{sys.version_info.minor}-clients", pins, install)
    return ["env", f"PYTHONPATH={packages}", sys.executable, HERE / "python" / script]


def node(name: str) -> Command:
    source = HERE / name

    def install(target: Path) -> None:
        for file in ("package.json", "package-lock.json"):
            shutil.copy(source / file, target)
        run(["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], directory=target)

    packages = installed(name, source / "package-lock.json", install)
    return ["env", f"NODE_PATH={packages / 'node_modules'}", "node", source / "main.js"]


CLIENTS: dict[str, Callable[[], Command]] = {
    "kafka-go": lambda: [go_program(), "kafka-go"],
    "franz-go": lambda: [go_program(), "franz-go"],
    "sarama": lambda: [go_program(), "sarama"],
    "confluent-kafka": lambda: python("with_confluent_kafka.py"),
    "kafka-python": lambda: python("with_kafka_python.py"),
    "kafkajs": lambda: node("kafkajs"),
}
