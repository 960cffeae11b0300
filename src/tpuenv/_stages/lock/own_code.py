"""The code of the project's own packages.

It is pinned when a lock is put to use, and not in the lockfile, which would change with every commit.
"""

import dataclasses
import posixpath
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from tpuenv._ground.model.manifest import CODE_LAYER, Manifest, site_packages
from tpuenv._ground.model.target import Target
from tpuenv._stages.lock import own_files, own_tests
from tpuenv._stages.lock.own_files import LeftOut


def _as_files(target: Target, python: str) -> Iterator[Target]:
    """Gives a target for each folder of code, since two packages may share one namespace."""
    for package in target.packages:
        for path in package.code:
            destination = f"{site_packages(python)}/{posixpath.basename(path)}"
            yield dataclasses.replace(target, tests=(), files={destination: path})


def added(lock: Manifest, target: Target, root: Path) -> Manifest:
    """Adds the packages of a followed target to its lock, with their code as it is now."""
    lock = own_tests.added(lock, target, root)
    packages = tuple(package for package in target.packages if package.code)
    if not packages:
        return lock
    pins = {
        pin.destination: pin for one in _as_files(target, lock.python) for pin in own_files.pins(one, root)
    }
    code = tuple(replace(pin, layer=CODE_LAYER) for pin in pins.values())
    own_files.check(code, root)
    imported = [one.name for one in packages if target.imports is None or one.name in target.imports]
    return replace(
        lock, packages=packages, files=lock.files + code, named=tuple(sorted({*lock.named, *imported}))
    )


def report_left_out(target: Target, root: Path) -> list[LeftOut]:
    """Tells the user what stays out of the target's files and of its packages."""
    parts = [target, *_as_files(target, target.python)]
    return [left_out for part in parts for left_out in own_files.report_left_out(part, root)]
