"""Upgrades three nodes of a release to this code, one at a time and under load.

One cluster runs the clients and then the faults of tests/interop/chaos. Another makes its clients
log in over TLS, and its nodes disagree on their settings.
"""

import argparse
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from brokers import (
    CACHE,
    HERE,
    ROOT,
    Corelog,
    HarnessError,
    build_corelog,
    free_addresses,
    run,
    scratch_directory,
)
from checks import expect, expect_equal
from cluster import corelog_cluster
from keys import EC, Keys
from member import wait_until

# The commit that released format 1.
RELEASE = "ddef15b5e781ec8c65e786a0003806f5bbd2a31d"
# It must outlast the upgrade.
LOAD = "bench --json --idempotent --consumers=1 --replication-factor=3 --rate=500 --duration=45s"


def build_release() -> Path:
    source = CACHE / f"release-{RELEASE[:7]}"
    source.mkdir(parents=True, exist_ok=True)
    run(["git", "archive", "--output", source / "source.tar", RELEASE], directory=ROOT)
    run(["tar", "-xf", "source.tar"], directory=source)
    run(
        ["cargo", "build", "--locked", "--target-dir=target"],
        directory=source,
        timeout_seconds=3600,
    )
    return source / "target" / "debug" / "corelog"


def check_closed_cluster(old: Path, new: Path, directory: Path) -> None:
    (directory / "users").write_text("admin=secret\n")
    (directory / "password").write_text("secret\n")
    Keys(directory).issue("broker", "/CN=broker", f"{EC} -addext subjectAltName=IP:127.0.0.1")
    closed = {
        "security.protocol": "SASL_SSL",
        "sasl.users.file": str(directory / "users"),
        "ssl.certificate.file": str(directory / "broker.crt"),
        "ssl.key.file": str(directory / "broker.key"),
    }
    careful = {"retention.ms": "-1", "acl.enable": "true", "super.users": "User:admin"}
    with (
        ThreadPoolExecutor() as pool,
        corelog_cluster(old, directory, {**closed, "cores": "1"}) as cluster,
    ):

        def corelog(words: str, stdin: str = "") -> str:
            login = ["--user=admin", f"--password-file={directory / 'password'}"]
            login.append(f"--tls-ca={directory / 'ca.crt'}")
            return run([new, *words.split(), "-b", cluster.address, *login], stdin=stdin)

        def is_whole() -> bool:
            status = json.loads(corelog("cluster status --json"))
            voters = sum(bool(node["active"] and node["voter"]) for node in status["nodes"])
            return voters == len(cluster.nodes) and not status["under_replicated"]

        cluster.nodes[1].settings = {**cluster.nodes[1].settings, **careful}
        cluster.start()
        wait_until("the cluster to form", is_whole)
        load = pool.submit(corelog, LOAD)
        wait_until("the load's topic", lambda: load.done() or "bench" in corelog("topic list"))
        time.sleep(3)
        written = []
        for node in cluster.nodes:
            assert isinstance(node, Corelog)
            node.stop()
            written.append(f"while {node.directory.name} was away")
            corelog("produce t", written[-1] + "\n")
            node.binary = new
            node.start()
            wait_until("the node to be in sync", is_whole)
        was_loaded, result = not load.done(), json.loads(load.result())
        expect(was_loaded, "the load ended before the upgrade")
        faults = {kind: result["check"][kind] for kind in ("lost", "duplicated", "reordered")}
        expect(not any(faults.values()), f"the load found {faults}")
        print(f"{result['records_acked']:,} records over TLS during the upgrade: {faults}")
        for id_, node in enumerate(cluster.nodes, 1):
            wait_until("the join token", (node.directory / "data" / "join.token").exists)
            shown = json.loads(corelog(f"cluster config --node {id_} --json"))
            values = {each["name"]: each["value"] for each in shown}
            in_force = [values.get(it) for it in ("log.retention.ms", "acl.enable", "super.users")]
            expect_equal(f"the settings of node {id_}", in_force, list(careful.values()))

        # The links from before the key are closed, and those that replace them must work.
        cluster.nodes[0].kill()
        cluster.start()
        wait_until("the node to be in sync", is_whole)
        read = corelog(f"consume t --from start --count {len(written)}").splitlines()
        expect_equal("the records", read, written)
        (directory / "stranger").mkdir()
        own = {"node.id": "4", "peer.listen": free_addresses(1)[0]}
        settings = {**own, "voters": cluster.nodes[0].settings["voters"]}
        with Corelog(new, directory / "stranger", settings) as stranger:
            try:
                stranger.start()
            except HarnessError:
                expect("--join-token-file" in stranger.log(), stranger.log_tail())
            else:
                raise HarnessError("a node has joined without the token")
    print("nodes that disagreed took the safest settings, and now log in to each other")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/interop/upgrade", description=__doc__)
    parser.add_argument("--release", type=Path, help="the release's corelog (default: build it)")
    parser.add_argument("--binary", type=Path, help="the corelog to test (default: a debug build)")
    arguments = parser.parse_args()
    old = (arguments.release or build_release()).resolve()
    new = (arguments.binary or build_corelog("dev")).resolve()
    with scratch_directory() as directory:
        check_closed_cluster(old, new, directory)
    print(run([HERE / "chaos", "--binary", new, "--upgrade-from", old]), end="")


if __name__ == "__main__":
    try:
        main()
    except (HarnessError, OSError) as error:
        sys.exit(f"error: {error}")
