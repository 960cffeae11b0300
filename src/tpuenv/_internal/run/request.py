"""All that a user can say about a job, and which of it makes sense where."""

import os
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tpuenv._internal.engines.mounts import Mount, mount, variable
from tpuenv._internal.model.certificate import Level
from tpuenv._internal.run import compile_cache, nodes
from tpuenv._internal.run import job as jobs
from tpuenv._internal.run.docker_line import CREDENTIALS
from tpuenv._internal.run.gcloud import Kind, Slice
from tpuenv._internal.run.host import Host
from tpuenv._internal.run.job import Job
from tpuenv.errors import InputError

_HERE, _SLICE, _JOBSET = "this machine", "--slice", "--jobset"
# These options make sense only in some places. Each is listed with its field, and with those places.
_LIMITED = {
    "--cpu": ("cpu", [_HERE]),
    "--engine": ("engine", [_HERE]),
    "--detach": ("detach", [_HERE, _SLICE]),
    "--root": ("root", [_HERE, _SLICE]),
    "--sudo": ("sudo", [_HERE, _SLICE]),
    "--google-credentials": ("google_credentials", [_HERE, _SLICE]),
    "--zone": ("zone", [_SLICE]),
    "--project": ("cloud_project", [_SLICE]),
    "--folder": ("folder", [_SLICE]),
    "--ssh-flag": ("ssh_flags", [_SLICE]),
    "--internal-ip": ("internal_ip", [_SLICE]),
    "--tunnel-through-iap": ("tunnel_through_iap", [_SLICE]),
    "--slice-kind": ("slice_kind", [_SLICE]),
    "--topology": ("topology", [_JOBSET]),
    "--secret": ("secrets", [_JOBSET]),
    "--service-account": ("service_account", [_JOBSET]),
    "--slices": ("slices", [_JOBSET]),
    "--chips-per-host": ("chips_per_host", [_JOBSET]),
    "--spot": ("spot", [_JOBSET]),
    "--reservation": ("reservation", [_JOBSET]),
    "--placement-policy": ("placement_policy", [_JOBSET]),
    "--node-selector": ("node_selectors", [_JOBSET]),
    "--queue": ("queue", [_JOBSET]),
    "--host-network": ("host_network", [_HERE, _JOBSET]),
    "--restarts": ("restarts", [_JOBSET]),
}
# For these fields, 0 and False are choices too.
_UNSET_IS_NONE = ("host_network", "restarts")
_MOST_RESTARTS = 1_000_000
# gcloud prints a slice's name in full, and its `ssh` commands take only the last part.
_SLICE_NAME = re.compile(
    r"((?P<user>\w[\w.-]*)@)?"
    r"((https://[\w./]+/)?projects/(?P<project>[\w.:-]+)/(locations|zones)/(?P<zone>[\w-]+)/\w+/)?"
    r"(?P<name>\w[\w-]*)"
)


@dataclass(frozen=True, kw_only=True)
class Request:
    """The fields are the arguments of `api.run`, which explains them."""

    target: str
    command: Sequence[str] = ()
    dry_run: bool = False
    engine: str | None = None
    mounts: Sequence[str] = ()
    env: Sequence[str] = ()
    google_credentials: str | None = None
    detach: bool = False
    name: str | None = None
    grace: int | None = None
    root: bool = False
    sudo: bool = False
    privileged: bool = False
    compile_cache: str | None = None
    cpu: bool = False
    accelerator: str | None = None
    require: Level | None = None
    needs_signature: bool = False
    stdout_to_stderr: bool = False
    slice: str | None = None
    zone: str = ""
    cloud_project: str = ""
    folder: str | None = None
    ssh_flags: Sequence[str] = ()
    internal_ip: bool = False
    tunnel_through_iap: bool = False
    slice_kind: Kind | None = None
    jobset: bool = False
    topology: str | None = None
    secrets: Sequence[str] = ()
    service_account: str | None = None
    slices: int | None = None
    chips_per_host: int | None = None
    spot: bool = False
    reservation: str | None = None
    placement_policy: str | None = None
    node_selectors: Sequence[str] = ()
    queue: str | None = None
    host_network: bool | None = None
    restarts: int | None = None

    @property
    def place(self) -> str:
        if self.jobset:
            return _JOBSET
        return _HERE if self.slice is None else _SLICE

    @property
    def is_here(self) -> bool:
        return self.place == _HERE

    def check(self) -> None:
        """Refuses an option that would be ignored."""
        if self.slice and self.jobset:
            raise InputError("--slice and --jobset are two ways to start a job.", "Choose one.")
        for flag, (field, places) in _LIMITED.items():
            value = getattr(self, field)
            is_given = value is not None if field in _UNSET_IS_NONE else bool(value)
            if is_given and self.place not in places:
                raise InputError(f"{flag} is for {' or '.join(places)}, not for {self.place}.", "Drop it.")
        if self.slice is not None:
            self.workers()
        _check_count("--slices", self.slices, 1, nodes.MOST_SLICES)
        _check_count("--chips-per-host", self.chips_per_host, 1, 8)
        _check_count("--restarts", self.restarts, 0, _MOST_RESTARTS)
        if "/" not in self.target and (self.place != _HERE or self.needs_signature):
            what = "A signature" if self.place == _HERE else self.place
            raise InputError(
                f"{what} needs a published image, and {self.target} is a target.",
                f"Run `tpuenv publish {self.target} REPOSITORY`, and name what it prints.",
            )

    def workers(self) -> Slice:
        """Describes the slice as the user named it."""
        match = _SLICE_NAME.fullmatch(self.slice or "")
        if not match:
            raise InputError(
                f"{self.slice!r} is not a TPU's name.",
                "Name a TPU VM, a Compute Engine instance, or a managed instance group.",
            )
        zone, project = self.zone or match["zone"] or "", self.cloud_project or match["project"] or ""
        if match["zone"] and (zone, project) != (match["zone"], match["project"]):
            raise InputError(f"{self.slice} is not in that --zone and --project.", "Drop them.")
        if self.slice_kind == "regional-group" and not zone:
            raise InputError("A regional group needs the zone of its instances.", "Add --zone.")
        if self.internal_ip and self.tunnel_through_iap:
            raise InputError("--internal-ip and --tunnel-through-iap are two ways in.", "Choose one.")
        flags = [f"--ssh-flag={flag}" for flag in self.ssh_flags]
        if self.internal_ip:
            flags.append("--internal-ip")
        return Slice(match["name"], zone, project, flags, match["user"] or "", iap=self.tunnel_through_iap)

    def placement(self) -> nodes.Placement:
        return nodes.Placement(
            slices=self.slices or 1,
            chips_per_host=self.chips_per_host,
            spot=self.spot,
            reservation=self.reservation,
            placement_policy=self.placement_policy,
            node_selectors=self.node_selectors,
            queue=self.queue,
            host_network=self.host_network,
        )

    def job(self) -> Job:
        """Describes the job, with no image yet."""
        # With no command, a shell opens, which needs somebody to type at it.
        is_attended = self.place == _HERE and not self.detach
        if (not self.command and not is_attended) or (self.command and not self.command[0]):
            raise InputError("There is no command to run.", "Put it after --, like `-- python train.py`.")
        job = Job(
            image="",
            command=self.command,
            name=self._job_name(),
            mounts=[mount(text) for text in self.mounts],
            env=dict(map(variable, self.env)),
            detach=self.detach,
            root=self.root,
            grace=self.grace or jobs.DEFAULT_GRACE,
            privileged=self.privileged,
        )
        return job if self.compile_cache is None else compile_cache.kept_in(job, self.compile_cache)

    def _job_name(self) -> str:
        if self.name:
            return jobs.check_name(self.name)
        # A printed line may be run many times, and Docker refuses a name that is taken.
        if self.dry_run and self.place == _HERE:
            return ""
        return f"tpuenv-{secrets.token_hex(4)}"


def _check_count(flag: str, given: int | None, least: int, most: int) -> None:
    if given is not None and (type(given) is not int or not least <= given <= most):
        raise InputError(f"{flag} can't be {given!r}.", f"Give a whole number from {least} to {most}.")


def on_host(job: Job, host: Host, google_credentials: str | None) -> Job:
    """Adds Google's key to the job, and spells its mounts as that host has them."""
    name = "GOOGLE_APPLICATION_CREDENTIALS"
    mounts, env = list(job.mounts), dict(job.env)
    key = google_credentials
    if not key and host.is_here:
        key = os.environ.get(name)
    if key:
        mounts.append(Mount(key, CREDENTIALS, read_only=True))
        env = {name: CREDENTIALS, **env}
    return replace(job, mounts=[host.locate(one) for one in mounts], env=env)
