"""What the user wants to run, whichever engine starts it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tpuenv._internal.engines.mounts import WORK, Mount
from tpuenv._internal.options.run import DEFAULT_GRACE
from tpuenv.errors import InputError


@dataclass(frozen=True)
class Job:
    image: str
    command: Sequence[str]
    name: str = ""
    mounts: Sequence[Mount] = ()
    env: Mapping[str, str | None] = field(default_factory=dict)
    """A value of None passes on the host's value, which then appears on no command line."""
    detach: bool = False
    root: bool = False
    grace: int = DEFAULT_GRACE
    """The job has this many seconds between SIGTERM and SIGKILL."""
    privileged: bool = False
    environment: str = ""
    """What a job installs is kept under this name, which all images of one lock share."""
    folder: str = WORK
    """The job starts here. The project is mounted both here and as /work."""


def check_name(text: str) -> str:
    """Accepts a name that suits Docker and Kubernetes both, even with the suffixes of a JobSet's pods."""
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,38}[a-z0-9]", text):
        raise InputError(f"{text!r} can't name a job.", "Use 2 to 40 lower-case letters, digits and dashes.")
    return text


@dataclass(frozen=True, kw_only=True)
class Launch:
    """What was started, or would be."""

    status: int | None = None
    """The command's exit status. It is None if nothing was started, or if it was detached."""
    command: list[str] = field(default_factory=list)
    """The `docker`, `podman` or `gcloud` command that starts the job. The sandbox has none."""
    prepare: list[str] = field(default_factory=list)
    """After a dry run, the command that comes first. A slice has one, and so has `root` under Docker."""
    manifest: dict[str, Any] | None = None
    """The JobSet."""
    script: str = ""
    """A dry run's commands as shell lines, or the JobSet as YAML."""
    follow: str = ""
    """The shell line that shows a detached job's output."""
    stop: str = ""
    """The shell line that stops a detached job."""
