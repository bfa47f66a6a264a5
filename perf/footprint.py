"""What a broker takes to start, and how its costs grow with what it holds."""

import resource
import time
from collections.abc import Callable

import wire
from brokers import Broker, Corelog, Kafka
from rig import Rig
from throughput import KEYED, LARGE, MEBIBYTE, keyed, warm_keyed
from usage import memory_bytes


def first_acknowledgement(broker: Broker, topic: str, *, create: bool) -> float:
    """Starts the broker, and returns the seconds until it has acknowledged a record."""
    broker.start()
    connection = wire.Connection(broker.address)
    if create and connection.create_topic(topic, 1) != 0:
        raise broker.failure("did not create a topic")
    while not connection.produce(topic, [0]):
        if time.monotonic() - broker.spawned_at > 1800:
            raise broker.failure("acknowledged nothing")
        time.sleep(0.005)
    connection.close()
    return time.monotonic() - broker.spawned_at


def start_empty(rig: Rig) -> None:
    for _ in range(rig.repeats):
        for name in (Corelog.name, Kafka.name):
            with rig.broker(name) as broker:
                rig.note(
                    f"start.seconds.{name}", first_acknowledgement(broker, "first", create=True)
                )
                time.sleep(1)
                rig.note(f"idle.mib.{name}", memory_bytes(broker.process_id, "VmRSS") / MEBIBYTE)


def ten_thousand(rig: Rig) -> None:
    """Throughput with 10,000 partitions, then the way back from `kill -9` with 10 GB in them."""
    count, topic = round(10_000 * rig.scale), "keyed-10000"
    with rig.both() as brokers:
        for broker in brokers:
            warm_keyed(rig, broker, topic, count)
        for _ in range(rig.repeats):
            for broker in brokers:
                keyed(rig, broker, topic, count, 10)
        for broker in brokers:
            held = sum(path.stat().st_size for path in broker.directory.rglob(f"{topic}-*/*.log"))
            if (missing := round(10e9 * rig.scale) - held) > 0:
                # This is not timed, and Kafka takes large batches far sooner.
                rig.bench(broker, topic, *LARGE[1:], f"--bytes={missing}")
        for _ in range(rig.repeats):
            for broker in brokers:
                rig.bench(broker, topic, *KEYED, f"--duration={rig.seconds(3)}")
                broker.kill()
                rig.note(
                    f"crash.seconds.{broker.name}",
                    first_acknowledgement(broker, topic, create=False),
                )


def budget(rig: Rig) -> None:
    """The most memory under a load that would take far more than 128 MiB."""
    for _ in range(rig.repeats):
        with rig.broker(Corelog.name, {"memory": "128MiB"}) as broker:
            broker.start()
            flood = (
                *KEYED,
                "--partitions=2000",
                "--producers=200",
                "--in-flight=16",
                "--consumers=32",
            )
            rig.bench(broker, "flood", *flood, f"--duration={rig.seconds(3)}")
            rig.note("budget.peak_mib.corelog", memory_bytes(broker.process_id, "VmHWM") / MEBIBYTE)


class Growth:
    """Notes times and memory of one broker, under the name of what was grown and by how much."""

    def __init__(self, rig: Rig, broker: Broker, what: str, size: str) -> None:
        self.rig, self.broker, self._what, self._size = rig, broker, what, size
        self.connection = wire.Connection(broker.address)

    def time(self, name: str, work: Callable[[], object]) -> None:
        started = time.monotonic()
        work()
        self.rig.note(f"{self._what}.{name}_ms.{self._size}", (time.monotonic() - started) * 1e3)

    def memory(self) -> None:
        total = memory_bytes(self.broker.process_id, "VmRSS")
        self.rig.note(f"{self._what}.mib.{self._size}", total / MEBIBYTE)

    def restart(self, topic: str) -> None:
        self.broker.kill()
        seconds = first_acknowledgement(self.broker, topic, create=False)
        self.rig.note(f"{self._what}.restart_ms.{self._size}", seconds * 1e3)


def grow_partitions(growth: Growth, tenfold: int) -> None:
    indexes, connection = range(round(10_000 * tenfold * growth.rig.scale)), growth.connection
    growth.time("create", lambda: connection.create_topic("wide", len(indexes)))
    growth.time(
        "metadata", lambda: connection.call(wire.METADATA, 1, wire.array([wire.string("wide")]))
    )
    if not connection.produce("wide", indexes):
        raise growth.broker.failure("refused a write")
    growth.time("fetch", lambda: connection.fetch("wide", indexes, 0))
    growth.memory()
    growth.restart("wide")


def grow_connections(growth: Growth, tenfold: int) -> None:
    connections = []

    def connect() -> None:
        for _ in range(round(1000 * tenfold * growth.rig.scale)):
            connections.append(wire.Connection(growth.broker.address))
            connections[-1].call(wire.API_VERSIONS, 0, b"")

    growth.time("connect", connect)
    growth.memory()
    for connection in connections:
        connection.close()


def grow_groups(growth: Growth, tenfold: int) -> None:
    connection, groups = growth.connection, range(round(200 * tenfold * growth.rig.scale))
    connection.create_topic("one", 1)
    connection.call(wire.FIND_COORDINATOR, 0, wire.string("any"))

    def form() -> None:
        for index in groups:
            connection.form_group(f"group-{index}")

    growth.time("rebalance", form)
    growth.memory()
    growth.restart("one")


def grow_data(growth: Growth, tenfold: int) -> None:
    growth.rig.bench(
        growth.broker, "deep", *LARGE, f"--bytes={growth.rig.gigabytes(0.2 * tenfold)}"
    )
    growth.time("fetch", lambda: growth.connection.fetch("deep", range(12), 1000))
    growth.memory()
    growth.restart("deep")


def growth(rig: Rig) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    grown = {
        "partitions": grow_partitions,
        "connections": grow_connections,
        "groups": grow_groups,
        "data": grow_data,
    }
    for _ in range(rig.repeats):
        for what, grow in grown.items():
            for size, tenfold in (("once", 1), ("tenfold", 10)):
                with rig.broker(Corelog.name, {"group.initial.rebalance.delay.ms": "0"}) as broker:
                    broker.start()
                    grow(Growth(rig, broker, what, size), tenfold)
