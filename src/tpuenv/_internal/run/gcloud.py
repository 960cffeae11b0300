"""Finds and reaches a slice of TPU VMs through gcloud. Its workers need Docker, and no tpuenv."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar, get_args

import msgspec

from tpuenv._internal.model import accelerators
from tpuenv._internal.model.detection import CHIPS_PER_HOST
from tpuenv._internal.network.settings import Settings
from tpuenv._internal.options.run import SliceKind
from tpuenv._internal.run import host
from tpuenv._internal.utils import process, ui
from tpuenv.errors import OutsideError, UnreachableError

T = TypeVar("T")
_MACHINE_TYPE = re.compile(r"(?P<family>[a-z0-9]+)-[a-z]+-(?P<chips>[0-9])t(-tpu)?")
_GENERATIONS = {
    "ct3": "v3",
    "ct3p": "v3",
    "ct4p": "v4",
    "ct5l": "v5litepod",
    "ct5lp": "v5litepod",
    "ct5p": "v5p",
    "ct6e": "v6e",
    "tpu7x": "tpu7x",
}
SSH_FAILURE = 255
# Without these, ssh takes hours to notice a connection that has gone silent.
_KEEP_ALIVE = "--ssh-flag=-o ServerAliveInterval=20 -o ConnectTimeout=20"


@dataclass(frozen=True)
class Slice:
    name: str
    zone: str = ""
    project: str = ""
    ssh_flags: Sequence[str] = ()
    user: str = ""
    kind: SliceKind = "tpu-vm"
    """A `tpu-vm` is a node of the Cloud TPU API. The other kinds are Compute Engine's."""
    iap: bool = False
    members: Sequence["Slice"] = ()
    """These are a group's instances, once they have been looked up."""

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

    def connections(self) -> Sequence["Slice"]:
        """Gives the parts of the slice that need one gcloud each."""
        return self.members or [self]

    def ssh(self, script: str) -> list[str]:
        """Gives the one command that runs a shell script on every worker."""
        login = f"{self.user}@" if self.user else ""
        # Of two values for one option, ssh takes the first, which is the user's.
        flags = [*self.ssh_flags, _KEEP_ALIVE, f"--command={script}"]
        if self.iap:
            flags.insert(0, "--tunnel-through-iap")
        if self.kind == "tpu-vm":
            # Only gcloud's alpha commands reach these VMs through IAP.
            track = ["alpha"] if self.iap else []
            ssh = ["gcloud", *track, "compute", "tpus", "tpu-vm", "ssh", login + self.name]
            return [*ssh, *self._place(), "--worker=all", *flags]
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


class _Instance(msgspec.Struct, rename="camel"):
    machine_type: str
    status: str


class _Member(msgspec.Struct, rename="camel"):
    instance: str = ""
    """This is the instance's URL, which ends in `zones/ZONE/instances/NAME`."""
    instance_status: str = "not created yet"


class _Group(msgspec.Struct, rename="camel"):
    target_size: int = 0
    resource_policies: dict[str, str] = {}


class _Refused(OutsideError):
    """gcloud has no answer about a slice of this name and kind."""


def find(named: Slice, kind: SliceKind | None, declared: str | None) -> tuple[Slice, str]:
    """Gives the slice with its workers, and its type. `declared` is the type that the user gave."""
    if Settings().index_only:
        raise UnreachableError("TPUENV_INDEX_ONLY forbids reaching a slice.", "Unset it, or use --dry-run.")
    if not shutil.which("gcloud"):
        raise OutsideError("gcloud is not installed.", "Install the Google Cloud CLI, and log in.")
    kinds = [kind] if kind else list(get_args(SliceKind))
    if not named.zone and "regional-group" in kinds:
        kinds.remove("regional-group")
    refusals = []
    for one in kinds:
        try:
            workers, accelerator = _describe(replace(named, kind=one), declared)
        except _Refused as refusal:
            refusals.append(f"{one}: {refusal.message}")
            continue
        if declared and declared != accelerator:
            ui.warn(f"{named.name} is a {accelerator}, so --accelerator {declared} is ignored")
        return workers, accelerator
    raise OutsideError(
        f"gcloud finds no slice {named.name}:{ui.indented(refusals)}",
        "Check the name, --zone, --project and `gcloud auth list`.",
    )


def likely_kind(accelerator: str) -> SliceKind:
    """Guesses the kind for a dry run, which doesn't call gcloud. The Cloud TPU API has no TPU7x."""
    if accelerators.split(accelerator)[0] != "tpu7x":
        return "tpu-vm"
    return "group" if accelerators.chips(accelerator) > CHIPS_PER_HOST else "instance"


def _describe(workers: Slice, declared: str | None) -> tuple[Slice, str]:
    if workers.kind == "tpu-vm":
        accelerator = _ask(workers.query("describe", "value(acceleratorType)")).decode().strip()
        return workers, accelerator or _declared(declared, f"gcloud gives no type for {workers.name}.")
    if workers.kind == "instance":
        return workers, _type_of(workers, 1, declared)
    group = _read(workers.query("describe", "json"), _Group)
    members = _members(workers, group.target_size)
    # Without a workload policy, no links join the instances, and each is a slice of its own.
    hosts = len(members) if "workloadPolicy" in group.resource_policies else 1
    return replace(workers, members=members), _type_of(members[0], hosts, declared)


def _members(group: Slice, size: int) -> list[Slice]:
    listed = _read(group.query("list-instances", "json"), list[_Member])
    running = [member for member in listed if member.instance_status == "RUNNING"]
    wanted = max(size, len(listed))
    if not running or len(running) < wanted:
        raise OutsideError(
            f"{len(running)} of the {wanted} instances of {group.name} are running, so nothing was started.",
            "See `gcloud compute instance-groups managed list-instances`, and try again when all are.",
        )
    members = []
    for member in running:
        *_, zone, _, name = member.instance.split("/")
        members.append(replace(group, name=name, zone=zone, kind="instance"))
    return members


def _type_of(instance: Slice, hosts: int, declared: str | None) -> str:
    """Names the slice that `hosts` instances like this one make."""
    found = _read(instance.query("describe", "json"), _Instance)
    if found.status != "RUNNING":
        raise OutsideError(f"{instance.name} is {found.status}.", "Try again when it is running.")
    machine_type = found.machine_type.rpartition("/")[2]
    match = _MACHINE_TYPE.fullmatch(machine_type)
    if not match or match["family"] not in _GENERATIONS:
        return _declared(declared, f"{instance.name} is a {machine_type}, which is not a known TPU machine.")
    return accelerators.named(_GENERATIONS[match["family"]], int(match["chips"]) * hosts)


def _declared(accelerator: str | None, otherwise: str) -> str:
    if accelerator is None:
        raise OutsideError(otherwise, "If it has TPU chips, name their type with --accelerator.")
    return accelerator


def _ask(command: list[str]) -> bytes:
    done = process.run(command, check=False)
    if done.returncode:
        raise _Refused(ui.brief(" ".join(process.tail(done.stderr).split())))
    return done.stdout


def _read(command: list[str], shape: type[T]) -> T:
    try:
        return msgspec.json.decode(_ask(command), type=shape)
    except msgspec.DecodeError as error:
        raise _Refused(f"Its answer can't be read: {error}") from None
