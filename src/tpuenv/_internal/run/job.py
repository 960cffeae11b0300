"""What the user wants to run, whichever engine starts it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tpuenv._internal.engines.mounts import Mount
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


def check_name(text: str) -> str:
    """Accepts a name that suits Docker and Kubernetes both, even with the suffixes of a JobSet's pods."""
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,38}[a-z0-9]", text):
        raise InputError(f"{text!r} can't name a job.", "Use 2 to 40 lower-case letters, digits and dashes.")
    return text
