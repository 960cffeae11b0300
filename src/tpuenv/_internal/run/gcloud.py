"""A slice of TPU VMs, reached by gcloud. Its workers need Docker, and no tpuenv."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tpuenv._internal.network.settings import Settings
from tpuenv._internal.run import host
from tpuenv._internal.utils import process
from tpuenv.errors import OutsideError, UnreachableError

Kind = Literal["tpu-vm", "instance", "group", "regional-group"]
"""The first is a node of the Cloud TPU API. The others are Compute Engine's."""
KINDS: tuple[Kind, ...] = ("tpu-vm", "instance", "group", "regional-group")
SSH_FAILURE = 255
# Without these, ssh takes hours to notice a connection that has gone silent.
_WATCHFUL = "--ssh-flag=-o ServerAliveInterval=20 -o ConnectTimeout=20"


def require(settings: Settings) -> None:
    if settings.index_only:
        raise UnreachableError("TPUENV_INDEX_ONLY forbids reaching a slice.", "Unset it, or use --dry-run.")
    if not shutil.which("gcloud"):
        raise OutsideError("gcloud is not installed.", "Install the Google Cloud CLI, and log in.")


@dataclass(frozen=True)
class Slice:
    name: str
    zone: str = ""
    project: str = ""
    ssh_flags: Sequence[str] = ()
    user: str = ""
    kind: Kind = "tpu-vm"
    iap: bool = False
    members: Sequence["Slice"] = ()
    """A group's instances, once they have been looked up."""

    def _place(self) -> list[str]:
        flags = []
        if self.kind == "regional-group":
            flags.append(f"--region={self.zone.rpartition('-')[0]}")
        elif self.zone:
            flags.append(f"--zone={self.zone}")
        return flags + self._project()

    def _project(self) -> list[str]:
        return [f"--project={self.project}"] if self.project else []

    def query(self, verb: str, fields: str) -> list[str]:
        """Gives a command that asks about the slice. Such a command takes no user's name."""
        if self.kind == "tpu-vm":
            subject = ["tpus", "tpu-vm"]
        elif self.kind == "instance":
            subject = ["instances"]
        else:
            subject = ["instance-groups", "managed"]
        return ["gcloud", "compute", *subject, verb, self.name, *self._place(), f"--format={fields}"]

    def accelerator(self, settings: Settings) -> str:
        """Asks the Cloud TPU API for the slice's type."""
        require(settings)
        return process.run(self.query("describe", "value(acceleratorType)")).stdout.decode().strip()

    def connections(self) -> Sequence["Slice"]:
        """Gives the parts of the slice that need one gcloud each."""
        return self.members or [self]

    def ssh(self, script: str) -> list[str]:
        """Gives the one command that runs a shell script on every worker."""
        login = f"{self.user}@" if self.user else ""
        # Of two values for one option, ssh takes the first, which is the user's.
        flags = [*self.ssh_flags, _WATCHFUL, f"--command={script}"]
        if self.iap:
            flags.insert(0, "--tunnel-through-iap")
        if self.kind == "tpu-vm":
            # Only gcloud's alpha commands reach these VMs through IAP.
            track = ["alpha"] if self.iap else []
            words = ["gcloud", *track, "compute", "tpus", "tpu-vm", "ssh", login + self.name]
            return [*words, *self._place(), "--worker=all", *flags]
        if self.kind == "instance":
            return ["gcloud", "compute", "ssh", login + self.name, *self._place(), *flags]
        # No command of gcloud's reaches a whole group.
        zone = [f"--zone={self.zone}"] if self.zone else []
        names = self.query("list-instances", "value(instance.basename())")
        logins = [["sed", f"s/^/{login}/"]] if login else []
        each = ["xargs", "-n1", "-P0", "gcloud", "compute", "ssh", *zone, *self._project(), *flags]
        return ["sh", "-c", " | ".join(map(host.shell, [names, *logins, each]))]

    def line(self, script: str) -> str:
        """Gives `ssh(script)` as a user would type it."""
        command = self.ssh(script)
        return command[2] if command[0] == "sh" else host.shell(command)
