"""The folders and variables that a user gives to a container."""

import posixpath
import re
from dataclasses import dataclass

from tpuenv.errors import InputError

WORK = "/work"
HUGGING_FACE = "/cache/huggingface"


@dataclass(frozen=True)
class Mount:
    source: str
    target: str
    read_only: bool = False
    discarded: bool = False
    """The container may write to the folder, but only it sees what it wrote."""


def mount(text: str) -> Mount:
    """Reads `SOURCE[:TARGET][:ro]`. With no target, a path appears where it is on the host."""
    source, *rest = text.split(":")
    mode = rest.pop().lower() if rest and rest[-1].lower() in ("ro", "rw") else "rw"
    if not source or len(rest) > 1 or (rest and not rest[0].startswith("/")):
        raise InputError(f"{text!r} is not a mount.", "Write it like data:/data or /mnt/disk:/data:ro.")
    return Mount(source, posixpath.normpath(rest[0]) if rest else "", mode == "ro")


def variable(text: str) -> tuple[str, str | None]:
    name, given, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise InputError(f"{name!r} is not a variable's name.", "Write NAME=VALUE, or NAME to pass yours on.")
    return name, value if given else None
