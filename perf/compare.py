"""Measures corelog beside Apache Kafka, prints the table, and writes docs/performance.md.

Both run with their default settings: corelog syncs before every acknowledgement, Kafka never.
The whole table takes about an hour and 60 GB. Run nothing else meanwhile.
"""

import argparse
import html
import json
import os
import sys
from pathlib import Path

import commits
import footprint
import jetstream
import latency
import rebalance
import replication
import report
import scaling
import throughput
import tiers
from brokers import CACHE, ROOT, HarnessError, build_corelog
from rig import Rig, expand_cpus

SCENARIOS = {
    "large": throughput.large,
    "one-partition": throughput.one_partition,
    "tmpfs": throughput.tmpfs,
    "kafka-tools": throughput.kafka_tools,
    "tls": throughput.tls,
    "small": throughput.small,
    "transactions": commits.transactions,
    "partitions": throughput.partitions,
    "sustained": throughput.sustained,
    "10000": footprint.ten_thousand,
    "100000": throughput.hundred_thousand,
    "steady": latency.steady,
    "steady-tmpfs": latency.steady_on_tmpfs,
    "disturbed": latency.disturbed,
    "disturbed-tmpfs": latency.disturbed_on_tmpfs,
    "catch-up": throughput.catch_up,
    "start": footprint.start_empty,
    "budget": footprint.budget,
    "near-budget": throughput.near_budget,
    "growth": footprint.growth,
    "engine": scaling.engine,
    "messages": scaling.messages,
    "idle-cores": scaling.idle_cores,
    "replicated": replication.replicated,
    "fail-over": replication.wide_fail_over,
    "cores": throughput.cores,
}
# These run only when they are named.
OPTIONAL = {
    "nats": jetstream.durable_peer,
    "rebalance": rebalance.grow_and_shrink,
    "tiered-produce": tiers.produce,
    "tiered-catch-up": tiers.catch_up,
    "tiered-replica": tiers.add_replica,
}
KNOWN = SCENARIOS | OPTIONAL
QUICK = ("large", "small", "partitions", "steady")
SAMPLES = CACHE / "perf-samples.json"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="perf/run", description=__doc__)
    add, cpus = parser.add_argument, sorted(os.sched_getaffinity(0))
    add("scenarios", nargs="*", metavar="SCENARIO", help=f"run only these: {', '.join(KNOWN)}")
    add("--quick", action="store_true", help="short runs of the main rows; writes no page")
    add("--repeats", type=int, default=3, metavar="N", help="runs of each workload (default 3)")
    add("--broker-cpus", default=str(cpus[0]), metavar="LIST", help="where the brokers run")
    add("--load-cpus", default=str(cpus[-1]), metavar="LIST", help="where the load runs")
    add("--drive", type=Path, action="append", metavar="DIR", help="a directory on each drive")
    add("--binary", type=Path, help="a corelog to measure instead of a fresh release build")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - set(KNOWN):
        parser.error(f"there is no scenario {min(unknown)}; choose from {', '.join(KNOWN)}")
    if set(expand_cpus(arguments.broker_cpus)) & set(expand_cpus(arguments.load_cpus)):
        parser.error("the brokers and the load need different CPUs")
    if arguments.repeats < 1:
        parser.error("--repeats must be 1 or more")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    binary = (arguments.binary or build_corelog("release")).resolve()
    drives, scale = arguments.drive or [CACHE], 0.25 if arguments.quick else 1
    rig = Rig(binary, arguments.broker_cpus, arguments.load_cpus, drives, arguments.repeats, scale)
    # The rows that this run leaves out stay as they were last measured.
    keeps = not arguments.quick and SAMPLES.exists()
    kept = json.loads(SAMPLES.read_text()) if keeps else {}
    for name in arguments.scenarios or (QUICK if arguments.quick else SCENARIOS):
        print(f"Measuring {name}", file=sys.stderr)
        KNOWN[name](rig)
        if not arguments.quick:
            SAMPLES.write_text(json.dumps(kept | rig.samples))
    print(html.unescape(report.table(rig.samples)))
    rig.samples = kept | rig.samples
    if not arguments.quick and report.has_every_row(rig.samples):
        report.write_page(ROOT / "docs" / "performance.md", rig)


if __name__ == "__main__":
    try:
        main()
    except HarnessError as error:
        sys.exit(f"error: {error}")
