"""What the user wants to run, whichever engine starts it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tpuenv._internal.engines.mounts import Mount
from tpuenv.errors import InputError

DEFAULT_GRACE = 120


@dataclass(frozen=True)
class Job:
    image: str
    command: Sequence[str]
    name: str = ""
    mounts: Sequence[Mount] = ()
    env: Mapping[str, str | None] = field(default_factory=dict)
    """None takes the host's value, which then stands on no command line."""
    detach: bool = False
    root: bool = False
    grace: int = DEFAULT_GRACE
    """Seconds from SIGTERM to SIGKILL."""
    privileged: bool = False
    environment: str = ""
    """A name that the images of one lock share, under which what a job installs is kept."""


def check_name(text: str) -> str:
    """Accepts a name that suits Docker and Kubernetes both, with room for the suffixes of a JobSet's pods."""
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,38}[a-z0-9]", text):
        raise InputError(f"{text!r} can't name a job.", "Use 2 to 40 lower-case letters, digits and dashes.")
    return text
