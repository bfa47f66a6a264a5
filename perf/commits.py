"""Small transactions, one after another, from Kafka's Java producer."""

from brokers import Broker, pinned, run
from clients import java_class_path
from rig import Rig

PARTITIONS = 12
PRODUCERS = (1, 16)


def rate(rig: Rig, broker: Broker, producers: int, seconds: float) -> float:
    command = ["java", "-cp", java_class_path(), "TransactionRate", broker.address, "transactions"]
    command += [str(PARTITIONS), str(producers), rig.seconds(seconds).removesuffix("ms")]
    return float(run(pinned(rig.load_cpus, command)).split()[-1])


def transactions(rig: Rig) -> None:
    with rig.both() as brokers:
        for broker in brokers:
            broker.create_topic("transactions", PARTITIONS)
            rate(rig, broker, max(PRODUCERS), 15)
        for _ in range(rig.repeats):
            for producers in PRODUCERS:
                for broker in brokers:
                    name = f"transactions-{producers}.commits.{broker.name}"
                    rig.note(name, rate(rig, broker, producers, 6))
