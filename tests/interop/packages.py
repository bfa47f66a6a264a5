"""Packs a binary, and tries the tarball, the package, the image, Compose's files and the chart.

Needs root, buildah, crun, dpkg-deb and micromamba. It uses neither Docker nor Kubernetes: crun
starts each container, from what `docker-compose config` or `helm template` gives.
"""

import argparse
import json
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import namespaces
from brokers import HERE, ROOT, HarnessError, build_corelog, run, scratch_directory
from checks import expect, expect_equal, expect_failure
from clients import conda_program
from containers import Container, Image
from keys import EC, Keys
from member import wait_until

PACKAGING = ROOT / "packaging"
DOMAIN = "log.prod.svc"


def tool(name: str) -> Path:
    return conda_program("packaging-tools", HERE / "packaging-tools" / "conda.txt", name)


def round_trip(container: Container, *flags: str) -> None:
    container.run("produce", "t", *flags, stdin="hello\n")
    read = container.run("consume", "t", "--from=start", "--count=1", *flags)
    expect_equal("what was read back", read, "hello\n")


def check_files(release: Path, directory: Path) -> None:
    (tarball,), (package,) = release.glob("*.tar.gz"), release.glob("*.deb")
    run(["dpkg-deb", "--extract", package, directory / "debian"])
    run(["tar", "-xf", tarball, "--strip-components=1", "--one-top-level=tar"], directory=directory)
    for prefix in (directory / "tar", directory / "debian" / "usr"):
        for path in ("man/man1/corelog-serve.1.gz", "zsh/vendor-completions/_corelog"):
            expect((prefix / "share" / path).stat().st_size > 500, f"{path} is empty")
        settings = directory / "debian" / "etc" / "corelog" / "corelog.toml"
        check = ["serve", "--check", "--config", str(settings), f"--data-dir={directory}/data"]
        run([prefix / "bin" / "corelog", *check])


def check_image(image: Image, directory: Path) -> None:
    container = Container(image, directory, {}, {"/etc/hosts": hosts_file(directory, (), ())})
    expect(not container.passes("corelog", "ready"), "it is healthy with no broker")
    with container.serving():
        container.wait_until_healthy()
        round_trip(container)
        container.run(
            "bench", "-b", "localhost:9092", "--duration=1s", "--consumers=1", "--rate=99"
        )
    with container.serving():
        container.wait_until_healthy()
        kept = container.run("consume", "t", "--from=start", "--count=1")
        expect_equal("what the volume has kept", kept, "hello\n")
    try:
        container.run(*image.config["Cmd"], refused="io_uring_setup")
    except HarnessError as error:
        expect("--security-opt seccomp=" in str(error), f"no remedy in: {error}")
    else:
        raise HarnessError("it has run without io_uring")


def check_mounted_settings(image: Image, directory: Path) -> None:
    """Kafka's image takes a file here."""
    (directory / "server.properties").write_text("listeners=SSL://:1\n")
    (directory / "server.properties").chmod(0o644)
    mounts = {"/mnt/shared/config/server.properties": directory / "server.properties"}
    container = Container(image, directory, {}, mounts)
    check = partial(container.run, *image.config["Cmd"], "--check")
    expect_failure("a TLS listener with no key", check, "ssl.keystore")


def hosts_file(directory: Path, addresses: Sequence[str], names: Sequence[str]) -> Path:
    lines = map(" ".join, zip(["127.0.0.1", *addresses], ["localhost", *names], strict=False))
    (directory / "hosts").write_text("\n".join(lines) + "\n")
    return directory / "hosts"


def check_compose(image: Image, directory: Path, switch: namespaces.Switch, name: str) -> None:
    file = PACKAGING / "compose" / f"{name}.yaml"
    read = json.loads(run([tool("docker-compose"), "-f", file, "config", "--format=json"]))
    mounts = {"/etc/hosts": hosts_file(directory, switch.hosts, list(read["services"]))}
    with ExitStack() as stack:
        containers = []
        for index, (host, service) in enumerate(read["services"].items()):
            expect(image.tag.endswith(service["image"]), f"{file.name} names another image")
            variables, launcher = service["environment"], switch.launcher(index)
            container = Container(image, directory / host, variables, mounts, launcher)
            containers.append(stack.enter_context(container.serving()))
        for container in containers:
            container.wait_until_healthy()
        round_trip(containers[0], "-b", f"{host}:19092")


def secrets(directory: Path) -> dict[str, Path]:
    keys = Keys(directory)
    keys.issue("tls", "/CN=log", f"{EC} -addext subjectAltName=DNS:*.{DOMAIN}")
    (directory / "secret").mkdir()
    for name in ("tls.crt", "tls.key", "ca.crt"):
        shutil.copyfile(directory / name, directory / "secret" / name)
    (directory / "secret" / "users").write_text("admin=the-password\n")
    return {f"/secrets/{it}": directory / "secret" for it in ("tls", "peer-tls", "users")}


def pod_arguments(rendered: str, variables: Mapping[str, str]) -> list[str]:
    """The container's arguments, as the kubelet would expand them."""
    block = rendered.partition(" args:\n")[2].partition(" env:\n")[0]
    words = [line.strip().removeprefix("- ").strip('"') for line in block.strip().splitlines()]
    return [re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], it) for it in words]


def check_chart(image: Image, directory: Path, switch: namespaces.Switch) -> None:
    values: dict[str, Any] = {
        **dict.fromkeys(("tlsSecret", "peerTlsSecret", "usersSecret"), "secret"),
        "cores": 1,
        "voters": 1,
        "monitoring": True,
        "storage": {"drives": 2},
        "settings": {
            "memory": 268435456,
            "acl.enable": True,
            "super.users": ["User:other", "User:admin"],
        },
    }
    (directory / "values.json").write_text(json.dumps(values))
    chart = [str(PACKAGING / "helm"), f"--values={directory / 'values.json'}"]
    for flags in (chart[:1], chart):
        run([tool("helm"), "lint", "--strict", *flags])
    rendered = run([tool("helm"), "template", "log", *chart, "--namespace=prod"])
    expect("alert: CorelogDrive" in rendered, "the chart has no alerts")
    names = [f"log-{index}.{DOMAIN}" for index in range(3)]
    shared = {"/etc/hosts": hosts_file(directory, switch.hosts, names), **secrets(directory)}
    with ExitStack() as stack:
        for index, zone in enumerate(("a", "b", "")):
            drives = {f"/drives/{it}": directory / f"drive-{index}-{it}" for it in range(2)}
            run(["install", "-d", "-m2775", "-g1000", *drives.values()])
            own = {"POD": f"log-{index}", "INDEX": str(index), "ZONE": zone}
            variables = {"CORELOG_PASSWORD": "the-password"}
            mounts, launcher = shared | drives, switch.launcher(index)
            pod = Container(image, directory / own["POD"], variables, mounts, launcher)
            stack.enter_context(pod.serving(pod_arguments(rendered, own)))
        login = ["-b", f"{names[2]}:9092", "--tls-ca=/secrets/tls/ca.crt", "--user=admin"]
        wait_until("readiness", lambda: pod.passes("corelog", "ready", "--rolling"))

        def racks() -> list[str | None]:
            nodes = json.loads(pod.run("cluster", "status", "--json", *login))["nodes"]
            return [node["rack"] for node in nodes]

        wait_until("each broker's rack", lambda: racks() == ["a", "b", None])
        pod.run("topic", "create", "t", "--partitions=1", "--replication-factor=3", *login)
        round_trip(pod, *login)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/interop/packages", description=__doc__)
    parser.add_argument("--binary", type=Path, help="the corelog to pack (default: a debug build)")
    binary = (parser.parse_args().binary or build_corelog("dev")).resolve()
    tool("helm")
    namespaces.enter("--binary", str(binary), keeps_users=True)
    # The containers need no cgroup, and crun will not start where both versions are mounted.
    run(["mount", "-t", "tmpfs", "none", "/sys/fs/cgroup"])
    switch = namespaces.Switch(3)
    with scratch_directory() as directory:

        def place(name: str) -> Path:
            (directory / name).mkdir()
            return directory / name

        os.environ["LEVEL"] = "1"
        try:
            run(["strip", "-o", directory / "corelog", binary])
            run([PACKAGING / "build", directory / "release", directory / "corelog"])
            check_files(directory / "release", place("files"))
            (archive,) = (directory / "release").glob("*-image.tar")
            image = Image(archive, place("image"))
            check_image(image, place("alone"))
            check_mounted_settings(image, place("mounted"))
            for name in ("one", "three"):
                check_compose(image, place(name), switch, name)
            check_chart(image, place("chart"), switch)
        except HarnessError as error:
            print(f"FAILED: {error}")
            return 1
    print("ok")
    return 0


if __name__ == "__main__":
    sys.exit(main())
