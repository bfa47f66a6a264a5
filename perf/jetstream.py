"""NATS JetStream, which can also sync before every acknowledgement, driven by its own client."""

import socket
import time
from collections.abc import Mapping
from pathlib import Path

from brokers import CACHE, Broker, Corelog, free_addresses, pinned, run, scratch_directory
from rig import Rig
from throughput import LARGE, SMALL

MODULE = Path(__file__).resolve().parent / "nats"
SERVER, DRIVER = CACHE / "nats-server", CACHE / "nats-driver"
# As many bytes in flight as corelog is given. A message stands for a whole batch, which spares NATS
# the work for each record.
SHAPES: Mapping[str, tuple[str, ...]] = {
    "small": ("--size=100", "--connections=64", "--in-flight=5"),
    "large": ("--size=65536", "--connections=4", "--in-flight=60"),
}


class Nats(Broker):
    name = "NATS"
    clean_exit_code = 0

    def start(self) -> None:
        (self.address,) = free_addresses(1)
        config = self.directory / "nats.conf"
        config.write_text(f'listen: "{self.address}"\njetstream {{ sync_interval: always }}\n')
        self._spawn([SERVER, "-c", config, "--store_dir", self.directory], pipe_stdout=False)
        host, _, port = self.address.partition(":")
        while self.running and time.monotonic() - self.spawned_at < 60:
            with socket.socket() as attempt:
                if attempt.connect_ex((host, int(port))) == 0:
                    return
            time.sleep(0.05)
        raise self.failure("did not start")


def durable_peer(rig: Rig) -> None:
    run(["go", "build", "-o", SERVER, "github.com/nats-io/nats-server/v2"], directory=MODULE)
    run(["go", "build", "-o", DRIVER, "."], directory=MODULE)
    duration = f"--duration={rig.seconds(3)}"
    with (
        rig.broker(Corelog.name) as ours,
        scratch_directory(rig.drives[0]) as directory,
        Nats(directory, {}, rig.broker_cpus) as theirs,
    ):
        ours.start()
        theirs.start()

        def messages_per_second(shape: str) -> float:
            command = [str(DRIVER), f"--address={theirs.address}", duration, *SHAPES[shape]]
            return float(run(pinned(rig.load_cpus, command)))

        for _ in range(rig.repeats):
            small = rig.bench(ours, "small", *SMALL, duration).result
            rig.note("nats.small.corelog", small["requests_per_s"])
            rig.note("nats.small.NATS", messages_per_second("small"))
            large = rig.bench(ours, "large", *LARGE, duration).result
            rig.note("nats.large.corelog", large["mb_per_s"])
            rig.empty_topic(ours, "large")
            rig.note("nats.large.NATS", messages_per_second("large") * 65536 / 1e6)
