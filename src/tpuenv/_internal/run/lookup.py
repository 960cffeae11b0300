"""Finding a slice by its name, in the Cloud TPU API or in Compute Engine."""

import re
from dataclasses import replace
from typing import TypeVar

import msgspec

from tpuenv._internal.model import accelerators
from tpuenv._internal.model.detection import CHIPS_PER_HOST
from tpuenv._internal.network.settings import Settings
from tpuenv._internal.run import gcloud
from tpuenv._internal.run.gcloud import Kind, Slice
from tpuenv._internal.utils import process, ui
from tpuenv.errors import OutsideError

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


class _Instance(msgspec.Struct, rename="camel"):
    machine_type: str
    status: str


class _Member(msgspec.Struct, rename="camel"):
    instance: str = ""
    """Its address, which ends in `zones/ZONE/instances/NAME`."""
    instance_status: str = "not created yet"


class _Group(msgspec.Struct, rename="camel"):
    target_size: int = 0
    resource_policies: dict[str, str] = {}


class _Refused(OutsideError):
    """gcloud has no answer about a slice of this name and kind."""


def find(named: Slice, kind: Kind | None, declared: str | None) -> tuple[Slice, str]:
    """Gives the slice with its workers, and its type. `declared` is the type that the user gave."""
    gcloud.require(Settings())
    kinds = [kind] if kind else list(gcloud.KINDS)
    if not named.zone and "regional-group" in kinds:
        kinds.remove("regional-group")
    refusals = []
    for one in kinds:
        try:
            workers, accelerator = _look(replace(named, kind=one), declared)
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


def likely_kind(accelerator: str) -> Kind:
    """Guesses for a dry run, which asks nobody. The Cloud TPU API has no TPU7x."""
    if accelerators.split(accelerator)[0] != "tpu7x":
        return "tpu-vm"
    return "group" if accelerators.chips(accelerator) > CHIPS_PER_HOST else "instance"


def _look(workers: Slice, declared: str | None) -> tuple[Slice, str]:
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
