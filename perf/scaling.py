"""What a second core adds, and what crossing to it costs."""

import json
import re
import time
from dataclasses import replace

from brokers import Corelog, free_addresses, pinned, run
from rig import Rig, expand_cpus, metrics_page
from throughput import KEYED, SMALL
from usage import CpuMeter


def two_cpus(rig: Rig) -> str:
    """The broker's first two, or else its one and the load's."""
    return ",".join(map(str, (expand_cpus(rig.broker_cpus) + expand_cpus(rig.load_cpus))[:2]))


def engine(rig: Rig) -> None:
    """Appends without the network, on tmpfs."""
    for _ in range(rig.repeats):
        for cores in (1, 2):
            command = [str(rig.binary), "engine", f"--cores={cores}"]
            result = json.loads(run(pinned(two_cpus(rig), command)))
            rig.note(f"engine.mb_per_s.{cores}", result["mb_per_s"])
            rig.note(f"engine.lone_call_us.{cores}", result["lone_call_us"])
            rig.note(f"engine.idle_call_us.{cores}", result["idle_call_us"])
            rig.note(f"engine.busy_call_us.{cores}", result["busy_call_us"])


def counters(address: str) -> tuple[float, float]:
    """The messages between cores and the produce requests so far."""
    page = metrics_page(address)

    def total(series: str) -> float:
        return sum(map(float, re.findall(rf"^corelog_{series}.* (\S+)$", page, re.M)))

    return total("core_messages_total"), total('requests_total.*api="Produce"')


def messages(rig: Rig) -> None:
    """Counts them on two cores. Nothing is timed, so the load may share a CPU."""
    (address,) = free_addresses(1)
    with replace(rig, broker_cpus=two_cpus(rig)).broker(
        Corelog.name, {"metrics": address}
    ) as broker:
        broker.start()
        for _ in range(rig.repeats):
            for name, shape in (("small", SMALL), ("keyed", (*KEYED, "--partitions=100"))):
                before = counters(address)
                rig.bench(broker, name, *shape, "--duration=1s")
                after = counters(address)
                rig.note(f"messages.{name}", (after[0] - before[0]) / (after[1] - before[1]))


def idle_cores(rig: Rig) -> None:
    """What 64 cores cost once a load has ended, however few CPUs they have."""
    seconds = 10 * rig.scale
    with replace(rig, broker_cpus=two_cpus(rig)).broker(Corelog.name, {"cores": "64"}) as broker:
        broker.start()
        rig.bench(broker, "wide", *KEYED, "--partitions=128", "--duration=1s")
        time.sleep(2)
        for _ in range(rig.repeats):
            meter = CpuMeter(broker.process_id)
            time.sleep(seconds)
            rig.note("idle.64_cores_ms", meter.read().process / seconds * 1e3)
