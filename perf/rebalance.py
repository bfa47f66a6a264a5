"""A cluster grows from three nodes to five and shrinks again, while a load checks every record.

It has default settings, and gets no command but the starts of two nodes and their drains.
"""

import json
import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from brokers import Corelog, HarnessError, free_addresses, run
from cluster import Cluster
from replication import three_nodes
from rig import Rig

LOAD = (
    "--mode=end-to-end",
    "--partitions=60",
    "--replication-factor=3",
    "--record-size=1KB",
    "--rate=2000",
    "--idempotent",
    "--warmup=2s",
)
SECONDS, CALM_SECONDS = 150, 15
# Moves may begin after two of the balancer's intervals.
SETTLING_SECONDS = 20


def spread(counts: Sequence[int]) -> float:
    """How far the furthest is from even, as a share of that."""
    return max(abs(count / statistics.mean(counts) - 1) for count in counts)


def wait_until_still(rig: Rig, cluster: Cluster, name: str, nodes: int) -> None:
    deadline = time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        command = ["cluster", "rebalance", "--dry-run", "--json", "-b", cluster.address]
        plan = json.loads(run([rig.binary, *command]))
        if not (plan["moves"] or plan["moving"] or plan["obstacle"]):
            held = cluster.status(rig.binary)["nodes"][:nodes]
            spreads = {it: spread([node[it] for node in held]) for it in ("replicas", "leaders")}
            # Leaders return to their first replicas a little later.
            if max(spreads.values()) <= 0.1:
                for kind, value in spreads.items():
                    rig.note(f"rebalance.{name}.{kind}_spread.corelog", value)
                return
        time.sleep(1)
    raise HarnessError(f"the cluster is not even after it has {name}\n{cluster.log_tail()}")


def note_p99(rig: Rig, result: Mapping[str, Any], name: str, span: tuple[float, float]) -> None:
    """The p99 of the span's median second, and of its worst."""
    first, last = (it - result["started_unix_ms"] / 1000 for it in span)
    seconds = [it for it in result["series"] if max(first, 0) <= it["second"] <= last]
    p99s = [it["ack_latency_us"]["p99"] / 1000 for it in seconds if it["records_acked"]]
    if not p99s:
        raise HarnessError(f"the load had ended before the cluster was {name}")
    rig.note(f"rebalance.{name}.p99_ms.corelog", statistics.median(p99s))
    rig.note(f"rebalance.{name}.worst_p99_ms.corelog", max(p99s))


def grow_and_shrink(rig: Rig) -> None:
    with three_nodes(rig, Corelog.name) as cluster, ExitStack() as stack:
        first, spans = cluster.nodes[0], {}
        rig.bench(first, "kept", "--partitions=30", f"--bytes={rig.gigabytes(1)}")
        command = rig.bench_command(first, "checked", [*LOAD, f"--duration={SECONDS}s"])
        load = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(load.kill)

        def stay_calm(name: str) -> None:
            began = time.time()
            time.sleep(CALM_SECONDS)
            spans[name] = (began + 1, time.time() - 1)

        stay_calm("before")
        added = []
        for id_, address in enumerate(free_addresses(2), 4):
            home = first.directory.parent / f"node-{id_}"
            home.mkdir()
            own = {"node.id": str(id_), "peer.listen": address, "listen": "127.0.0.1:0"}
            node = Corelog(rig.binary, home, {**first.settings, **own}, rig.broker_cpus)
            added.append(stack.enter_context(node))
            node.start()
        began = time.time()
        wait_until_still(rig, cluster, "grown", 5)
        spans["growing"] = (began + SETTLING_SECONDS, time.time())
        rig.note("rebalance.grown.seconds.corelog", time.time() - began)
        stay_calm("grown")
        began = time.time()
        for id_ in (4, 5):
            run([rig.binary, "cluster", "drain", str(id_), "-b", cluster.address])
        spans["shrinking"] = (began, time.time())
        wait_until_still(rig, cluster, "shrunk", 3)
        stay_calm("shrunk")
        result = json.loads(load.communicate(timeout=2 * SECONDS)[0])
        if load.returncode != 0 or any(result["check"].values()):
            raise HarnessError(f"records were lost, doubled or reordered: {result['check']}")
        rig.note("rebalance.records_checked.corelog", result["records_consumed"])
        for name, span in spans.items():
            note_p99(rig, result, name, span)
