"""Reading the sides of a comparison, and listing how they differ. A side is a lock, a prefix or a list."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from tpuenv._internal.compat.releases import STACK
from tpuenv._internal.model import manifest
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.model.project import MANIFEST, Project
from tpuenv._internal.prefix.place import LOCK
from tpuenv._internal.utils import files, ui
from tpuenv.errors import InputError

if TYPE_CHECKING:
    from tpuenv._internal.prefix.drift import Drift

_XLA_RUNTIME = "libtpu for torch_xla"
_FIRST = ("python", *STACK, _XLA_RUNTIME)


@dataclass(frozen=True)
class Side:
    versions: dict[str, str]
    """Each package's version, and Python's where that is known."""
    lock: Manifest | None = None
    inexact: dict[str, str] = field(default_factory=dict)
    """The packages for which a list gives an address or a range, with that text."""
    drifts: Sequence["Drift"] = ()
    """What an installed environment holds in place of its lock's files."""


class Change(msgspec.Struct, frozen=True):
    name: str
    before: str | None = msgspec.field(name="from")
    after: str | None = msgspec.field(name="to")
    stack: bool = False


class Held(msgspec.Struct, frozen=True):
    """A package that an upgrade keeps below its newest release, and why."""

    name: str
    version: str | None
    newest: str | None
    why: str


@dataclass(frozen=True)
class Verdict:
    """The changes that a bisection has found at fault."""

    culprits: list[Change]
    needed: list[Change]
    """What had to move with the culprits, for their own requirements."""
    failure: str
    """How the environment fails with them."""
    trials: int


def of_lock(lock: Manifest) -> Side:
    return Side({"python": lock.interpreter.version} | lock.wanted_versions, lock)


def _of_prefix(prefix: Path) -> Side:
    from tpuenv._internal.prefix import drift, tree

    lock = tree.installed(prefix)
    if lock.unpinned:
        ui.warn(f"{prefix} has no libtpu, and is compared by the one that its lock asks for")
    drifts = drift.of(prefix, lock)
    moved = {one.name for one in drifts}
    versions = {name: version for name, version in of_lock(lock).versions.items() if name not in moved}
    versions |= {one.name: one.version for one in drifts if one.version and not one.text}
    inexact = {one.name: f"{one.version or ''} {one.text}".strip() for one in drifts if one.text}
    return Side(versions, lock, inexact, drifts)


def load(text: str, project: Project) -> Side:
    """Reads one side. A path is taken from the project's folder, and `-` is standard input."""
    path = project.folder / text
    if (path / LOCK).is_file():
        return _of_prefix(Path(os.path.realpath(path)))
    if (path / MANIFEST).is_file():
        return of_lock(manifest.read(path / MANIFEST))
    if text == files.STDIN:
        return _of_file(Path(text))
    # A pipe, as from the shell's `<(pip freeze)`, is no regular file.
    if path.exists() and not path.is_dir():
        return _of_file(path)
    if "/" in text or path.suffix in (".txt", ".json", ".toml"):
        raise InputError(f"{text} is no lock and no list of packages.", "Check the path.")
    return of_lock(project.lock(project.target(text)))


def _of_file(path: Path) -> Side:
    """Reads a manifest or a list. The file is opened once, since it may be a pipe."""
    # The readers take long to import, and `lock --check` needs only this module's types.
    from tpuenv._internal.logs import pasted
    from tpuenv._internal.requirements import listing

    parts = pasted.of_file(str(path))
    first = next(parts, "")
    if isinstance(first, str) and all(key in first for key in ('"requirements_digest"', '"as_of"')):
        text = first
        while len(text) <= files.MAX_JSON and isinstance(more := next(parts, None), str):
            text += more
        hint = "Restore it, or run `tpuenv lock` again."
        return of_lock(files.decode_json(text, path, Manifest, manifest.FORMAT, hint))
    listed = listing.of_parts(chain([first], parts), str(path))
    return Side({name: str(version) for name, version in listed.versions.items()}, inexact=listed.inexact)


def _detailed(lock: Manifest) -> dict[str, str]:
    """Gives what only a lock knows: system packages, commits and each framework's runtime."""
    found = {f"{pin.name} (Debian)": pin.version for pin in lock.debs}
    for pin in lock.conda:
        if not pin.provides and pin.name != "python":
            found[f"{pin.name} (conda-forge)"] = pin.version
    for wheel in lock.wheels:
        if wheel.source and wheel.source.commit:
            found[wheel.name] = f"{wheel.version} at {wheel.source.commit[:12]}"
    for runtime in lock.runtimes:
        found[_XLA_RUNTIME if runtime.framework == "torch_xla" else runtime.name] = runtime.version
    return found


def _contents(side: Side, other: Side) -> dict[str, str]:
    found = side.inexact | side.versions
    if side.lock and other.lock:
        moved = {one.name for one in side.drifts}
        found |= {name: text for name, text in _detailed(side.lock).items() if name not in moved}
        # A lockfile has the project's own packages too, though it can't know their versions.
        if not other.lock.packages and other.lock.inputs.get("packages") == side.lock.inputs.get("packages"):
            for name in {package.name for package in side.lock.packages} - moved:
                found.pop(name)
    if other.lock and side.lock and not side.lock.packages:
        # Otherwise an own package that was uninstalled from the other side would be absent from both.
        gone = {one.name for one in other.drifts} & {package.name for package in other.lock.packages}
        found |= dict.fromkeys(gone - found.keys(), "the project's")
    return found


def changes(first: Side, second: Side) -> list[Change]:
    """Lists what differs, with the TPU stack first and the system's packages last."""
    old, new = _contents(first, second), _contents(second, first)
    names = {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
    if "python" not in old or "python" not in new:
        # A list that doesn't name its Python still has one.
        names.discard("python")
    order = [name for name in _FIRST if name in names]
    # Only the system's packages have their origin in brackets.
    order += sorted(names - set(_FIRST), key=lambda name: ("(" in name, name))
    return [Change(name, old.get(name), new.get(name), name in _FIRST) for name in order]
