"""Checks that the options of `run` make sense together, and describes the job that they ask for."""

import os
import re
import secrets
from dataclasses import replace
from typing import TYPE_CHECKING

from tpuenv._internal.engines.mounts import Mount, mount, variable
from tpuenv._internal.options.declaring import declarations
from tpuenv._internal.options.run import DEFAULT_GRACE, GkeOptions, RunOptions, SliceOptions
from tpuenv._internal.run import storage
from tpuenv._internal.run.container import CREDENTIALS
from tpuenv._internal.run.host import Host
from tpuenv._internal.run.job import Job, check_name
from tpuenv.errors import InputError

if TYPE_CHECKING:
    from tpuenv._internal.run.gcloud import Slice

_HERE, _SLICE, _JOBSET = "this machine", "--slice", "--jobset"
# These options make sense only in the listed places.
_LIMITED = {
    **{declared.name: [_SLICE] for declared in declarations(SliceOptions)},
    **{declared.name: [_JOBSET] for declared in declarations(GkeOptions)},
    "cpu": [_HERE],
    "engine": [_HERE],
    "detach": [_HERE, _SLICE],
    "root": [_HERE, _SLICE],
    "sudo": [_HERE, _SLICE],
    "google_credentials": [_HERE, _SLICE],
    "host_network": [_HERE, _JOBSET],
}
# gcloud prints a slice's name in full, and its `ssh` commands take only the last part.
_SLICE_NAME = re.compile(
    r"((?P<user>\w[\w.-]*)@)?"
    r"((https://[\w./]+/)?projects/(?P<project>[\w.:-]+)/(locations|zones)/(?P<zone>[\w-]+)/\w+/)?"
    r"(?P<name>\w[\w-]*)"
)


class Request(RunOptions):
    """The arguments of `api.run`, and what follows from them."""

    @property
    def place(self) -> str:
        if self.jobset:
            return _JOBSET
        return _HERE if self.slice is None else _SLICE

    @property
    def is_here(self) -> bool:
        return self.place == _HERE

    @property
    def is_live(self) -> bool:
        """Says whether the job may take the code from its folder. A certificate is about a built wheel."""
        return self.is_here and not ("/" in self.target or self.wheel or self.require or self.dry_run)

    def unsupported(self, engine: str) -> str:
        """Names what this engine can't do of the request, if anything."""
        if engine != "docker" and self.sudo:
            return "--sudo"
        if engine != "sandbox":
            return ""
        needs_container = {
            "a published image": "/" in self.target,
            "--detach": self.detach,
            "--dry-run": self.dry_run,
            "--privileged": self.privileged,
        }
        return next((what for what, is_given in needs_container.items() if is_given), "")

    def check(self) -> None:
        """Refuses an option that would be ignored."""
        if self.slice and self.jobset:
            raise InputError("--slice and --jobset are two ways to start a job.", "Choose one.")
        for declared in declarations(RunOptions):
            places = _LIMITED.get(declared.name)
            is_given = getattr(self, declared.name) not in (declared.field.default, None, "", [])
            if is_given and places and self.place not in places:
                flag = declared.flags[0]
                raise InputError(f"{flag} is for {' or '.join(places)}, not for {self.place}.", "Drop it.")
        if self.slice is not None:
            self.workers()
        if "/" not in self.target and (self.place != _HERE or self.key or self.identity):
            what = "A signature" if self.place == _HERE else self.place
            raise InputError(
                f"{what} needs a published image, and {self.target} is a target.",
                f"Run `tpuenv publish {self.target} REPOSITORY`, and name what it prints.",
            )

    def workers(self) -> "Slice":
        """Describes the slice as the user named it."""
        from tpuenv._internal.run.gcloud import Slice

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

    def job(self) -> Job:
        """Describes the job, with no image yet."""
        # With no command, a shell opens, which needs somebody to type at it.
        is_attended = self.place == _HERE and not self.detach
        command = list(self.command)
        if (not command and not is_attended) or (command and not command[0]):
            raise InputError("There is no command to run.", "Put it after --, like `-- python train.py`.")
        job = Job(
            image="",
            command=command,
            name=self._job_name(),
            mounts=[mount(text) for text in self.mounts],
            env=dict(map(variable, self.env)),
            detach=self.detach,
            root=self.root,
            grace=self.grace or DEFAULT_GRACE,
            privileged=self.privileged,
        )
        return job if self.compile_cache is None else storage.with_compile_cache(job, self.compile_cache)

    def _job_name(self) -> str:
        if self.name:
            return check_name(self.name)
        # A printed line may be run many times, and Docker refuses a name that is taken.
        if self.dry_run and self.place == _HERE:
            return ""
        return f"tpuenv-{secrets.token_hex(4)}"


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
