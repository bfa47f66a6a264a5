"""Starts and stops corelog or Apache Kafka on loopback, and runs Kafka's tools.

Shared by the interoperability tests and by perf/. Whatever is downloaded goes to .cache.
"""

import base64
import hashlib
import json
import os
import select
import socket
import subprocess
import tempfile
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
CACHE = ROOT / ".cache"
START_STOP_TIMEOUT_SECONDS = 600
ANY_PORT = "127.0.0.1:0"

Command = Sequence[str | Path]
Kind = TypeVar("Kind", bound="Broker")


class HarnessError(Exception):
    """A program misbehaved or a check did not hold. The message says which, and how."""


def run(
    command: Command,
    *,
    stdin: str = "",
    directory: Path = ROOT,
    timeout_seconds: float = 600,
    with_stderr: bool = False,
) -> str:
    """Runs a command that must succeed, and returns what it printed."""
    name = " ".join(map(str, command))[:400]
    try:
        result = subprocess.run(
            command,
            input=stdin,
            cwd=directory,
            timeout=timeout_seconds,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except FileNotFoundError:
        raise HarnessError(f"{command[0]} is not installed, or not on PATH") from None
    except subprocess.TimeoutExpired:
        raise HarnessError(f"`{name}` did not finish in {timeout_seconds} s") from None
    if result.returncode != 0:
        output = result.stdout[-2000:] + result.stderr[-4000:]
        raise HarnessError(f"`{name}` exited with {result.returncode}:\n{output}")
    return result.stdout + result.stderr if with_stderr else result.stdout


def pinned(cpus: str | None, command: Command) -> Command:
    """Confines a command to a list of CPUs such as "0" or "2-5,8", if there is one."""
    return command if cpus is None else ["taskset", "--cpu-list", cpus, *command]


def build_corelog(profile: str) -> Path:
    """Builds corelog with a Cargo profile and returns the binary."""
    command = ["cargo", "build", "--locked", "--profile", profile, "--message-format", "json"]
    messages = map(json.loads, run(command, timeout_seconds=3600).splitlines())
    return Path(next(message["executable"] for message in messages if message.get("executable")))


def kafka_jars(pom: Path = HERE / "pom.xml") -> Path:
    """Returns the directory of Kafka's jars, fetching them with Maven the first time."""
    jars = CACHE / f"kafka-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}"
    if not jars.is_dir():
        # An interrupted download must not look like a finished one.
        with scratch_directory() as scratch:
            goal = "org.apache.maven.plugins:maven-dependency-plugin:2.8:copy-dependencies"
            run(["mvn", "-B", "-q", "-f", pom, goal, f"-DoutputDirectory={scratch / 'jars'}"])
            (scratch / "jars").rename(jars)
    return jars


def java(*arguments: str | Path) -> Command:
    """A Java command line with Kafka on its class path."""
    return ["java", "-cp", kafka_jars() / "*", *arguments]


def kafka_tool(name: str, *arguments: str | Path) -> Command:
    """The command line of a short-lived tool, such as TopicCommand, tuned to start quickly."""
    return java("-XX:TieredStopAtLevel=1", f"org.apache.kafka.tools.{name}", *arguments)


@contextmanager
def scratch_directory(parent: Path = CACHE) -> Iterator[Path]:
    """A directory that is deleted afterwards. It avoids /tmp, which is often not a disk."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=parent) as name:
        yield Path(name).resolve()


def free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in held]


def write_properties(path: Path, settings: Mapping[str, object]) -> Path:
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return path


def new_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


class Broker(ABC):
    """One broker process. It keeps its data across restarts; leaving a `with` kills it."""

    name: str
    segment_directory: Path
    clean_exit_code: int

    def __init__(self, directory: Path, settings: Mapping[str, str], cpus: str | None) -> None:
        self.directory = directory
        self.settings = settings
        self.cpus = cpus
        self.address = ""
        # Other drives, if they are set before the first start.
        self.more_data_directories: Sequence[Path] = ()
        # What the broker is run through, such as nsenter. It must exec the broker.
        self.launcher: Command = ()
        self.spawned_at = 0.0
        self._log = directory / "broker.log"
        self._process: subprocess.Popen[str] | None = None

    def __enter__(self: "Kind") -> "Kind":
        return self

    def __exit__(self, *_exception: object) -> None:
        self.kill()

    def kill(self) -> None:
        if self._process is not None and self._process.returncode is None:
            self._process.kill()
            self._process.communicate()

    @abstractmethod
    def start(self) -> None:
        """Returns once clients can connect to `address`."""

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def process_id(self) -> int:
        assert self._process is not None
        return self._process.pid

    def stop(self) -> None:
        """Stops the broker with SIGTERM, and fails unless it stops cleanly."""
        assert self._process is not None
        self._process.terminate()
        try:
            self._process.communicate(timeout=START_STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise self.failure("ignored SIGTERM") from None
        if self._process.returncode != self.clean_exit_code:
            raise self.failure(f"exited with {self._process.returncode}")

    def create_topic(self, topic: str, partitions: int, *configs: str) -> None:
        """Creates a topic with Kafka's own tool. Each config is KEY=VALUE."""
        arguments = ["--bootstrap-server", self.address, "--create", "--topic", topic]
        arguments += [f"--partitions={partitions}", *(f"--config={each}" for each in configs)]
        run(kafka_tool("TopicCommand", *arguments))

    def failure(self, what: str) -> HarnessError:
        return HarnessError(f"{self.name} {what}\n{self.log_tail()}")

    def log(self) -> str:
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def log_tail(self) -> str:
        return "\n".join([f"The log of {self.name} ends:", *self.log().splitlines()[-15:]])

    def _spawn(self, command: Command, *, pipe_stdout: bool) -> "subprocess.Popen[str]":
        with self._log.open("a") as log:
            self.spawned_at = time.monotonic()
            self._process = subprocess.Popen(
                [*self.launcher, *pinned(self.cpus, command)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE if pipe_stdout else log,
                stderr=log,
                text=True,
            )
        return self._process


class Corelog(Broker):
    name = "corelog"
    clean_exit_code = 0

    def __init__(
        self, binary: Path, directory: Path, settings: Mapping[str, str], cpus: str | None = None
    ) -> None:
        super().__init__(directory, settings, cpus)
        self.binary = binary.resolve()
        self.segment_directory = directory / "data" / "segments"
        if not os.access(self.binary, os.X_OK):
            raise HarnessError(f"{binary} is not a program")

    def flags(self) -> list[str]:
        flags = ["--listen", self.settings.get("listen", ANY_PORT)]
        flags += ["--data-dir", str(self.directory / "data")]
        flags += [f"--data-dir={each}" for each in self.more_data_directories]
        return flags + [f"--set={key}={value}" for key, value in self.settings.items()]

    def start(self) -> None:
        stdout = self._spawn([self.binary, "serve", *self.flags()], pipe_stdout=True).stdout
        assert stdout is not None
        readable, _, _ = select.select([stdout], [], [], START_STOP_TIMEOUT_SECONDS)
        line = stdout.readline() if readable else ""
        prefix = "corelog is listening on "
        if not line.startswith(prefix):
            raise self.failure("did not start")
        self.address = line.removeprefix(prefix).split()[0].rstrip(",.;")


class Kafka(Broker):
    name = "Kafka"
    clean_exit_code = 143  # How a JVM reports SIGTERM, even after its shutdown hooks have run.

    # What kafka-server-start.sh passes.
    JVM_OPTIONS = (
        "-Xms1G",
        "-Xmx1G",
        "-XX:+UseG1GC",
        "-XX:MaxGCPauseMillis=20",
        "-XX:InitiatingHeapOccupancyPercent=35",
        "-XX:+ExplicitGCInvokesConcurrent",
        "-XX:MaxInlineLevel=15",
    )

    def __init__(
        self, directory: Path, settings: Mapping[str, str], cpus: str | None = None
    ) -> None:
        super().__init__(directory, settings, cpus)
        self.segment_directory = directory / "data"
        self.cluster_id = new_cluster_id()
        self._properties = directory / "server.properties"

    def start(self) -> None:
        if not self.segment_directory.exists():
            self._format()
        options = [*self.JVM_OPTIONS, "-Dlog4j2.level=INFO"]
        self._log.write_text("")
        self._spawn(java(*options, "kafka.Kafka", self._properties), pipe_stdout=False)
        # Kafka's port accepts connections before it serves them, so wait for its own word.
        deadline = time.monotonic() + START_STOP_TIMEOUT_SECONDS
        while "Kafka Server started" not in self._log.read_text(errors="replace"):
            if not self.running or time.monotonic() > deadline:
                raise self.failure("did not start")
            time.sleep(0.1)

    def _format(self) -> None:
        self.address, controller = free_addresses(2)
        listeners = f"PLAINTEXT://{self.address},CONTROLLER://{controller}"
        settings = {
            "process.roles": "broker,controller",
            "node.id": "1",
            "listeners": listeners,
            "advertised.listeners": listeners,
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.bootstrap.servers": controller,
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT",
            "log.dirs": ",".join(map(str, [self.segment_directory, *self.more_data_directories])),
            "offsets.topic.replication.factor": "1",
            "transaction.state.log.replication.factor": "1",
            "transaction.state.log.min.isr": "1",
            **self.settings,
        }
        arguments = []
        if "controller.quorum.voters" in settings:
            del settings["controller.quorum.bootstrap.servers"]
            self.address = settings["listeners"].removeprefix("PLAINTEXT://").partition(",")[0]
        else:
            arguments.append("--standalone")
        write_properties(self._properties, settings)
        self.format_storage(*arguments)

    def format_storage(self, *arguments: str) -> None:
        arguments += (f"--cluster-id={self.cluster_id}", f"--config={self._properties}")
        run(java("-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", "format", *arguments))
