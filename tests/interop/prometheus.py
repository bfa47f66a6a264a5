"""A real Prometheus scrapes a known load, and promtool checks the page."""

import json
import re
import subprocess
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from brokers import Broker, Corelog, HarnessError, run, scratch_directory
from checks import expect_equal
from kcat import kcat

PATIENCE_SECONDS = 90
GROUP = 'odd "group" \\ name'
# Everything here is on loopback, whatever proxy the environment names.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))

T = TypeVar("T")


def get(url: str) -> str:
    with OPENER.open(url, timeout=PATIENCE_SECONDS) as reply:
        return str(reply.read().decode())


def wait_for(what: str, attempt: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        if (value := attempt()) is not None:
            return value
        time.sleep(0.1)
    raise HarnessError(f"gave up waiting for {what}")


def logged_address(log: Path, pattern: str) -> str | None:
    """The last address that follows `pattern` in a log."""
    found = re.findall(pattern + r" address=(127\.0\.0\.1:[1-9]\d*)\s", log.read_text())
    return str(found[-1]) if found else None


def query(server: str, expression: str) -> float | None:
    try:
        reply = get(f"http://{server}/api/v1/query?{urllib.parse.urlencode({'query': expression})}")
    except OSError:
        return None  # It answers 503 until it is ready.
    results = json.loads(reply)["data"]["result"]
    return float(results[0]["value"][1]) if results else None


def check(shared: Broker) -> None:
    if not isinstance(shared, Corelog):
        raise HarnessError("only corelog serves Prometheus metrics")
    settings = {"metrics": "127.0.0.1:0", "group.initial.rebalance.delay.ms": "0"}
    with scratch_directory() as directory:
        broker = Corelog(shared.binary, directory, settings)
        with broker:
            broker.start()
            target = wait_for(
                "metrics", lambda: logged_address(directory / "broker.log", "serving metrics")
            )
            kcat(broker, "-P", "-t", "scraped", stdin="record\n" * 1000)
            kcat(broker, "-G", GROUP, "-X", "auto.offset.reset=earliest", "-e", "scraped")
            kcat(broker, "-P", "-t", "scraped", stdin="record\n" * 234)
            page = get(f"http://{target}/metrics?partitions=*")
            run(["promtool", "check", "metrics"], stdin=page)
            scraped = scrape(directory, target)
            broker.stop()
        size = sum(log.stat().st_size for log in broker.segment_directory.glob("scraped-*/*.log"))
        expect_equal("records, lag and bytes", scraped, [1234, 234, size])


@contextmanager
def scraping(directory: Path, jobs: Mapping[str, Sequence[str]], *rules: Path) -> Iterator[str]:
    """Runs Prometheus, and gives its address once it has scraped something."""
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": list(map(str, rules)),
        "scrape_configs": [
            {"job_name": job, "static_configs": [{"targets": targets}]}
            for job, targets in jobs.items()
        ],
    }
    config, log = directory / "prometheus.yml", directory / "prometheus.log"
    config.write_text(json.dumps(settings))
    command = ["prometheus", f"--config.file={config}", "--web.listen-address=127.0.0.1:0"]
    command.append(f"--storage.tsdb.path={directory / 'tsdb'}")
    with log.open("w") as output, subprocess.Popen(command, stderr=output) as process:
        try:
            server = wait_for("Prometheus", lambda: logged_address(log, '"Listening on"'))
            wait_for("a scrape", lambda: query(server, "up == 1"))
            yield server
        finally:
            process.kill()


def scrape(directory: Path, target: str) -> list[float | None]:
    expressions = [
        'corelog_topic_appended_records_total{topic="scraped"}',
        f"corelog_group_lag_records{{group={json.dumps(GROUP)}}}",
        'corelog_topic_appended_bytes_total{topic="scraped"}',
    ]
    with scraping(directory, {"corelog": [target]}) as server:
        return [query(server, expression) for expression in expressions]
