"""A real Prometheus runs the dashboard's queries, and real faults make each alert fire."""

import functools
import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

from brokers import ANY_PORT, ROOT, Broker, Corelog, HarnessError, run, scratch_directory
from checks import expect_equal
from cluster import corelog_cluster
from prometheus import logged_address, query, scraping, wait_for


def metrics_address(broker: Broker) -> str:
    return wait_for(
        "metrics", lambda: logged_address(broker.directory / "broker.log", "serving metrics")
    )


def ask(binary: Path, address: str, words: str, stdin: str = "") -> str:
    return run([binary, *words.split(), "-b", address], stdin=stdin)


def start_broken(broker: Corelog) -> None:
    """It has a damaged segment, a missing drive and a full one."""
    broker.start()
    ask(broker.binary, broker.address, "produce t", "record\n")
    broker.stop()
    broker.more_data_directories = [broker.directory / "second"]
    broker.start()
    ask(broker.binary, broker.address, "produce other", "record\n")
    broker.stop()
    shutil.rmtree(broker.directory / "second")
    (segment,) = broker.segment_directory.glob("t-0/*.log")
    segment.write_bytes(segment.read_bytes().replace(b"record", b"rotten"))
    broker.more_data_directories = []
    broker.settings = {**broker.settings, "disk.reserve.bytes": "1000TiB"}
    broker.start()
    with suppress(HarnessError):
        ask(broker.binary, broker.address, "consume t --from start --count 1 --timeout 1s")


def expect_firing(server: str, names: set[str]) -> None:
    for name in sorted(names):
        wait_for(
            name,
            functools.partial(query, server, f'ALERTS{{alertname="{name}",alertstate="firing"}}'),
        )


def check_dashboard(server: str) -> None:
    for panel in json.loads((ROOT / "config" / "dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            expression = target["expr"].replace("$job", "cluster").replace("$__rate_interval", "1m")
            wait_for(expression, functools.partial(query, server, expression))


def check(shared: Broker) -> None:
    assert isinstance(shared, Corelog)
    rules = (ROOT / "config" / "alerts.yml").read_text()
    settings = {"metrics": ANY_PORT, "cores": "1", "offsets.topic.num.partitions": "1"}
    with (
        scratch_directory() as directory,
        corelog_cluster(shared.binary, directory, settings) as cluster,
        Corelog(shared.binary, directory, settings) as broken,
        scratch_directory() as other,
        Corelog(
            shared.binary, other, {**settings, "remote.storage.url": f"file://{other}/absent"}
        ) as tiered,
    ):
        at_once = re.sub(r"for: \w+", "for: 0s", rules).replace(
            "lag_seconds) > 300", "lag_seconds) > 1"
        )
        (directory / "alerts.yml").write_text(at_once)
        start_broken(broken)
        tiered.start()
        topic = "t --set remote.storage.enable=true --set segment.ms=1"
        ask(shared.binary, tiered.address, f"topic create {topic} --partitions 4")
        for partition in range(4):
            ask(shared.binary, tiered.address, f"produce t --partition {partition}", "record\n")
        cluster.start()
        command = functools.partial(ask, shared.binary, cluster.address)
        command("topic create single --partitions 3 --replication-factor 1")
        command("produce single", "record\n")
        command("group seek readers --topic single --to start")
        jobs = {
            "cluster": [metrics_address(it) for it in cluster.nodes],
            "broken": [metrics_address(broken), metrics_address(tiered)],
        }
        with scraping(directory, jobs, directory / "alerts.yml") as server:
            check_dashboard(server)
            expect_equal("alerts on a sound cluster", query(server, 'ALERTS{job="cluster"}'), None)
            command("topic alter single --set retention.ms=30min")
            early = {"CorelogGroupNearRetention"}
            expect_firing(server, early)
            cluster.nodes[2].kill()
            late = {"CorelogNoController"}
            expect_firing(server, set(re.findall(r"alert: (\w+)", rules)) - early - late)
            cluster.nodes[1].kill()
            expect_firing(server, late)
