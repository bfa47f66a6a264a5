"""Runs the release's image under crun, with the shipped seccomp profile, as an engine would."""

import json
import os
import subprocess
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from brokers import ROOT, Command, HarnessError, run
from member import wait_until

SECCOMP = ROOT / "packaging" / "seccomp.json"


class Image:
    def __init__(self, archive: Path, directory: Path) -> None:
        self.root = directory / "root"
        self.root.mkdir()
        with tarfile.open(archive) as contents:
            contents.extractall(directory)
        (manifest,) = json.loads((directory / "manifest.json").read_text())
        for layer in manifest["Layers"]:
            run(["tar", "--numeric-owner", "-xpf", directory / layer, "-C", self.root])
        self.tag: str = manifest["RepoTags"][0]
        self.config: Mapping[str, Any] = json.loads((directory / manifest["Config"]).read_text())[
            "config"
        ]


@dataclass
class Container:
    """What is not given is the image's. Its root is read-only, and it has no capability."""

    image: Image
    directory: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    mounts: Mapping[str, Path] = field(default_factory=dict)
    launcher: Command = ()

    def _command(self, name: str, arguments: Sequence[str], refused: str = "") -> Command:
        config, bundle = self.image.config, self.directory / name
        bundle.mkdir(parents=True, exist_ok=True)
        user, group = map(int, config["User"].split(":"))
        mounts = dict(self.mounts)
        for path in config["Volumes"]:
            volume = mounts.setdefault(path, self.directory / "volume")
            if not volume.exists():
                run(["cp", "-a", self.image.root / path.lstrip("/"), volume])
        seccomp = json.loads(SECCOMP.read_text())
        for rule in seccomp["syscalls"]:
            rule["names"] = [it for it in rule["names"] if it != refused]
        spec = {
            "ociVersion": "1.0.2",
            "root": {"path": str(self.image.root), "readonly": True},
            "process": {
                "user": {"uid": user, "gid": group},
                "args": arguments,
                "env": [*config["Env"], *map("=".join, self.variables.items())],
                "cwd": config["WorkingDir"],
                "noNewPrivileges": True,
            },
            "mounts": [
                *({"destination": f"/{it}", "type": "tmpfs"} for it in ("dev", "tmp")),
                {"destination": "/proc", "type": "proc"},
                {"destination": "/sys", "source": "/sys", "options": ["rbind", "ro"]},
                *(
                    {"destination": path, "source": str(source), "options": ["bind"]}
                    for path, source in mounts.items()
                ),
            ],
            "linux": {"namespaces": [{"type": "pid"}, {"type": "mount"}], "seccomp": seccomp},
        }
        (bundle / "config.json").write_text(json.dumps(spec))
        crun = ["crun", "--cgroup-manager=disabled", f"--root={self.directory / 'state'}"]
        return [*self.launcher, *crun, "run", f"--bundle={bundle}", name]

    def run(self, *arguments: str, stdin: str = "", refused: str = "") -> str:
        """A command beside the broker, with its network and files. `refused` is a system call."""
        command = self._command("command", [*self.image.config["Entrypoint"], *arguments], refused)
        return run(command, stdin=stdin, timeout_seconds=120)

    def passes(self, *arguments: str) -> bool:
        return (
            subprocess.run(self._command("check", arguments), capture_output=True).returncode == 0
        )

    def wait_until_healthy(self) -> None:
        kind, *check = self.image.config["Healthcheck"]["Test"]
        wait_until("the health check", lambda: kind == "CMD" and self.passes(*check))

    @contextmanager
    def serving(self, arguments: Sequence[str] = ()) -> Iterator["Container"]:
        """It must end cleanly on SIGTERM, though it is process 1."""
        config, log = self.image.config, self.directory / "log"
        command = self._command("broker", [*config["Entrypoint"], *(arguments or config["Cmd"])])
        with log.open("w") as output:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        try:
            yield self
        except HarnessError as error:
            raise HarnessError(f"{error}\n{log.read_text()[-2000:]}") from None
        finally:
            process.terminate()
            status = process.wait(timeout=120)
        if status != os.EX_OK:
            raise HarnessError(f"the container has ended with {status}\n{log.read_text()[-2000:]}")
