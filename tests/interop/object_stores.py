"""S3 servers on loopback: SeaweedFS, which checks signatures, and moto, with AWS's errors."""

import json
import subprocess
import sys
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from brokers import HERE, Command, HarnessError, free_addresses, pinned, run, scratch_directory
from clients import conda_program, installed
from member import wait_until

KEY_ID, SECRET = "the-key-of-the-tests", "the-secret-of-the-tests"
BUCKET = "tiers"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class ObjectStore:
    address: str
    credentials: Path
    url: str = f"s3://{BUCKET}/some prefix"

    def settings(self) -> Mapping[str, str]:
        return {
            "remote.storage.url": self.url,
            "remote.storage.endpoint": f"http://{self.address}",
            "remote.storage.access.key.id": KEY_ID,
            "remote.storage.secret.access.key": SECRET,
        }

    def flags(self) -> list[str]:
        """For the commands that read the store themselves."""
        endpoint = f"--endpoint=http://{self.address}"
        return [self.url, endpoint, f"--credentials-file={self.credentials}"]

    def request(self, method: str, path: str, body: bytes | None = None) -> bytes:
        """One that is not signed."""
        asked = urllib.request.Request(f"http://{self.address}/{path}", body, method=method)
        with DIRECT.open(asked, timeout=10) as reply:
            return bytes(reply.read())


def seaweedfs_program() -> Path:
    return conda_program("seaweedfs", HERE / "object-stores" / "seaweedfs.txt", "weed")


def moto_program() -> Command:
    pins = HERE / "object-stores" / "moto.txt"

    def install(target: Path) -> None:
        with scratch_directory() as environment:
            run([sys.executable, "-m", "venv", environment])
            run([environment / "bin" / "pip", "install", "--target", target, "-r", pins])

    packages = installed(f"python{sys.version_info.minor}-moto", pins, install)
    return ["env", f"PYTHONPATH={packages}", sys.executable, "-m", "moto.server"]


@contextmanager
def serving(command: Command, directory: Path, address: str, probe: str) -> Iterator[ObjectStore]:
    """Returns once a PUT to `probe` has succeeded."""
    credentials = directory / "credentials"
    keys = f"aws_access_key_id = {KEY_ID}\r\naws_secret_access_key = {SECRET}\r\n"
    credentials.write_text(f"[default]\r\n{keys}")
    store, log = ObjectStore(address, credentials), directory / "store.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=directory)

    def answers() -> bool:
        if process.poll() is not None:
            raise HarnessError(f"the object store has ended:\n{log.read_text()[-2000:]}")
        try:
            store.request("PUT", probe, b"")
        except OSError:
            return False
        return True

    try:
        wait_until("the object store", answers)
        yield store
    finally:
        process.kill()
        process.wait()


@contextmanager
def seaweedfs(directory: Path, cpus: str | None = None) -> Iterator[ObjectStore]:
    """A request that is signed must be signed rightly. Others pass, so that a test can look."""
    keys = [{"accessKey": KEY_ID, "secretKey": SECRET}]
    identities = [
        {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]},
        {"name": "anonymous", "actions": ["Admin"]},
    ]
    (directory / "s3.json").write_text(json.dumps({"identities": identities}))
    (directory / "weed").mkdir()
    parts = ("s3", "master", "volume", "filer")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    addresses = dict(zip(names, free_addresses(len(names)), strict=True))
    command: Command = [
        seaweedfs_program(),
        "server",
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=64"),
        *("-dir=weed", "-s3", "-s3.config=s3.json"),
        *(f"-{name}={address.partition(':')[2]}" for name, address in addresses.items()),
    ]
    with serving(pinned(cpus, command), directory, addresses["s3.port"], BUCKET) as store:
        yield store


@contextmanager
def moto(directory: Path) -> Iterator[ObjectStore]:
    """It has no bucket for the brokers yet."""
    (address,) = free_addresses(1)
    command = [*moto_program(), "-H", "127.0.0.1", "-p", address.partition(":")[2]]
    with serving(command, directory, address, "probe") as store:
        yield store
