"""Network namespaces of our own, so that a test can take fixed ports and drop packets."""

import os
import subprocess
import sys
from collections.abc import Iterable, Sequence

from brokers import Command, run
from member import wait_until

INSIDE = "CORELOG_TESTS_INSIDE_NAMESPACE"
CLIENTS_HOST = "10.77.0.254"


def enter(*more_arguments: str, keeps_users: bool = False) -> None:
    """Starts this program again in a namespace that has only loopback, unless it is in one.

    With `keeps_users` it must be root, and can then become any user. Its mounts are its own.
    """
    if INSIDE not in os.environ:
        other = "--mount" if keeps_users else "--map-root-user"
        command = ["unshare", other, "--net", sys.executable, *sys.argv]
        os.execvpe("unshare", [*command, *more_arguments], {**os.environ, INSIDE: "1"})
    run(["ip", "link", "set", "lo", "up"])


class Switch:
    """A namespace for each of some hosts, joined to this one by a bridge. Call `enter` first."""

    def __init__(self, count: int) -> None:
        assert INSIDE in os.environ
        self.hosts = [f"10.77.0.{number}" for number in range(1, count + 1)]
        # Each lasts until its input is closed.
        self._holders = [
            subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE) for _ in self.hosts
        ]
        ip(["link add name switch up type bridge", f"address add {CLIENTS_HOST}/24 dev switch"])
        for index in range(count):
            self._plug(index)

    def _plug(self, index: int) -> None:
        holder, own = self._holders[index].pid, os.readlink("/proc/self/ns/net")
        wait_until("a namespace", lambda: os.readlink(f"/proc/{holder}/ns/net") != own)
        port = f"port{index}"
        ip(
            [
                f"link add name {port} type veth peer name cable netns {holder}",
                f"link set dev {port} master switch up",
            ]
        )
        inner = [
            f"address add {self.hosts[index]}/24 dev cable",
            "link set dev cable up",
            "link set dev lo up",
        ]
        ip(inner, self.launcher(index))

    def launcher(self, index: int) -> Command:
        return ["nsenter", f"--target={self._holders[index].pid}", "--net"]

    def deafen(self, index: int, senders: Iterable[str]) -> None:
        """Has a host drop every packet from these, and from no others."""
        rules = "".join(f"ip saddr {sender} drop\n" for sender in senders)
        chain = f"chain input {{\ntype filter hook input priority 0\n{rules}}}"
        run(
            [*self.launcher(index), "nft", "-f", "-"],
            stdin=f"flush ruleset\ntable inet chaos {{\n{chain}\n}}\n",
        )

    def heal(self) -> None:
        for index in range(len(self.hosts)):
            self.deafen(index, [])


def ip(commands: Sequence[str], launcher: Command = ()) -> None:
    run([*launcher, "ip", "-batch", "-"], stdin="\n".join(commands) + "\n")
