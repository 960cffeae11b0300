"""What a target declares and a prefix can't hold: system packages, and files for other places."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from tpuenv._internal.lock import requirements_from
from tpuenv._internal.model.certificate import Check
from tpuenv._internal.model.manifest import PREFIX, File, Manifest
from tpuenv._internal.model.project import Project
from tpuenv._internal.utils import files, process

MAX_FILES = 8


def of_prefix(lock: Manifest, project: Project) -> Iterator[Check]:
    """Gives a failed check for each of those that this machine doesn't have by itself."""
    outside = [pin for pin in lock.files if not pin.destination.startswith(f"{PREFIX}/")]
    for pin in [pin for pin in outside if not _is_in_place(pin)][:MAX_FILES]:
        yield _left_out(pin.destination, f"Copy {pin.url} there")
    for name in _system_packages(lock, project):
        if not _is_installed(name):
            yield _left_out(name, f"Run `apt-get install {name}`")


def _left_out(name: str, step: str) -> Check:
    message = f"The target declares {name}, which only its image has. {step}, or certify the image."
    return Check(name=f"left-out:{name}", status="failed", level="simulated", message=message)


def _is_in_place(pin: File) -> bool:
    path = Path(pin.destination)
    return os.path.isfile(path) and os.access(path, os.R_OK) and files.file_hash(path) == pin.sha256


def _system_packages(lock: Manifest, project: Project) -> list[str]:
    """Only the target tells them from their dependencies, so without it all of them count."""
    added = [pin.name for pin in lock.debs if pin.layer != "os"]
    if not added or lock.target not in project.own_names():
        return added
    return list(requirements_from.followed(project, project.target(lock.target)).system_packages)


def _is_installed(name: str) -> bool:
    if not shutil.which("dpkg-query"):
        return False
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}\n", name]
    return b"installed" in process.run(query, check=False).stdout.split()
