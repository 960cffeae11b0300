"""Whether a lock still belongs to its target. This needs no network."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from tpuenv._internal.context import project_files
from tpuenv._internal.lock import project_packages, requirements_from, requirements_txt
from tpuenv._internal.model import markers, os_pins
from tpuenv._internal.model.manifest import CODE_LAYER, File, Manifest, OwnPackage, Pin
from tpuenv._internal.model.project import REQUIREMENTS, Project
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import files, ui
from tpuenv.errors import FaultError, InputError

MAX_REQUIREMENTS = 32 << 20
_SUBJECTS = {
    "parent": "its parent's lock",
    "os": "the shared OS pins",
    "files": "its own files",
    "packages": "its own packages",
}
# These inputs change with a release of tpuenv, which must not stop a stored lock from being certified.
_INHERITED = ("parent", "os")


def inputs(
    target: Target, parent: Manifest | None, os_digest: str, own: Sequence[File] = ()
) -> dict[str, str]:
    """Gives a checksum of each input that is set, so that a stale lock can say which one moved."""
    values = {
        "python": target.python,
        "accelerator": target.accelerator,
        "as-of": target.as_of,
        "requirements": sorted(set(map(str, target.requirements))),
        "system-packages": target.system_packages,
        "torch-source": target.torch_source != "auto" and target.torch_source,
        "checks": target.checks,
        "deadlines": target.deadlines,
        "rehearsals": target.rehearsals,
        "env": target.env,
        "compression": target.compression != "gzip" and target.compression,
        "constraints": sorted(set(map(str, target.constraints))),
        "without": target.without,
        "overrides": sorted(set(map(str, target.overrides))),
        "extra-indexes": target.extra_indexes,
        "find-links": target.find_links,
        "package-indexes": target.package_indexes,
        "pre": target.pre,
        # The empty name makes `imports = []` count as set.
        "imports": target.imports is not None and ["", *target.imports],
        "files": own,
        "packages": sorted(package.name for package in target.packages),
        "parent": parent and parent.digest,
        "os": os_digest,
    }
    digests = {name: files.digest(files.canonical(value)) for name, value in values.items() if value}
    return {name: digest.removeprefix("sha256:")[:16] for name, digest in digests.items()}


def requirements_text(project: Project, target: Target) -> str:
    path = project.lock_folder(target) / REQUIREMENTS
    return files.read_text(path, MAX_REQUIREMENTS) if path.exists() else ""


def _own_wheels(lock: Manifest) -> list[Pin]:
    """Lists the wheels and source archives that are files of the project."""
    return [wheel.download for wheel in lock.wheels if wheel.download.url.startswith("./")]


def _is_as_pinned(path: Path, sha256: str) -> bool:
    return path.is_file() and files.file_hash(path) == sha256


class StaleLock(FaultError):
    """The target asks for something that its lock doesn't have."""


@dataclass(frozen=True)
class _Change:
    text: str
    is_of_content: bool = True
    """Whether the lock lacks something that the target now has. Otherwise only newer pins are on offer."""


def problems(project: Project, target: Target) -> list[str]:
    """Lists why the lock is stale. The list is empty when it is current."""
    return [change.text for change in _changes(project, target)]


def _meets_constraints(lock: Manifest, target: Target) -> bool:
    versions = lock.wanted_versions
    bounds = markers.applying(target.constraints, lock.interpreter.version)
    return all(one.specifier.contains(versions[one.name], True) for one in bounds if one.name in versions)


def _changes(project: Project, target: Target) -> list[_Change]:
    if (lock := project.find_lock(target)) is None:
        return [_Change("it has no lock")]
    try:
        target = requirements_from.followed(project, target)
    except InputError as error:
        return [_Change(error.message.removesuffix("."))]
    parent = project.find_lock(target.parent) if target.parent else None
    now = inputs(
        target, parent, os_pins.read(project.os_path).digest, project_files.pins(target, project.folder)
    )
    found = []
    for name in now | lock.inputs:
        # Another tool's lock file gives hundreds of constraints, whose spelling varies with that tool.
        if name == "constraints" and target.follows and _meets_constraints(lock, target):
            continue
        if now.get(name) != lock.inputs.get(name):
            found.append(_Change(_SUBJECTS.get(name, f"`{name}`") + " changed", name not in _INHERITED))
    for pin in _own_wheels(lock):
        if not _is_as_pinned(project.folder / pin.url, pin.sha256):
            found.append(_Change(f"{pin.url} changed"))
    # A lock with no tools for a package isn't stale, since they are then chosen when the lock is used.
    pinned = {tools.package: tools.asked for tools in lock.build_tools}
    built = [package for package in target.packages if package.code and package.name in pinned]
    if any(requirements_from.build_requirements(one, project.folder) != pinned[one.name] for one in built):
        found.append(_Change("the [build-system] of its own package changed"))
    if lock.target != target.name:
        found.append(_Change(f"the lock was written for {lock.target}"))
    if target.parent and (above := _changes(project, target.parent)):
        is_of_content = any(change.is_of_content for change in above)
        found.append(_Change(f"its parent {target.parent.name} is stale ({above[0].text})", is_of_content))
    if requirements_txt.digest(requirements_text(project, target)) != lock.requirements_digest:
        found.append(_Change(f"{REQUIREMENTS} was edited or removed"))
    return found


def digest_in_use(project: Project, target: Target, lock: Manifest) -> str:
    """Gives the lock's digest with today's code, as a certificate has it. It is empty if not yet built."""
    try:
        found = project_packages.as_last_built(
            lock, requirements_from.followed(project, target), project.folder
        )
    except InputError:
        return ""
    return found.digest if found else ""


def pins_digest(lock: Manifest) -> str:
    """Gives a digest that is the same before and after today's code is added to the lock."""
    bare = replace(lock, packages=(), named=(), left_out={}, has_tests_at_top=False, test_patterns={})
    return bare.digest


def current_lock(project: Project, target: Target, store: Store, rebuild: bool = False) -> Manifest:
    """Reads the lock to put it to use, with the project's own packages built."""
    lock, target = checked_lock(project, target), requirements_from.followed(project, target)
    return project_packages.added(lock, target, project.folder, store, rebuild)


def checked_lock(project: Project, target: Target) -> Manifest:
    """Reads the lock, and fails if it isn't what the project asks for now."""
    lock, target = project.lock(target), requirements_from.followed(project, target)
    changes = _changes(project, target)
    stale = "; ".join(change.text for change in changes)
    if any(change.is_of_content for change in changes):
        raise StaleLock(
            f"The lock of {target.name} is stale ({stale}), so the result would have old content.",
            f"Run `tpuenv lock {' '.join(one.name for one in to_relock(project, target))}`.",
        )
    if stale:
        ui.warn(f"the lock of {target.name} is stale ({stale}); `tpuenv lock {target.name}` renews it")
    return lock


def require_installed(project: Project, installed: Manifest, prefix: Path, store: Store) -> None:
    """Fails if the project has the target that a prefix was installed from, and that has changed since."""
    if installed.target not in project.own_names():
        return
    lock = current_lock(project, project.target(installed.target), store)
    # The prefix is also stale if the target has come to leave more out, such as a test that is now ignored.
    lacks_more = not lock.left_out.keys() <= installed.left_out.keys()
    is_same = _of_content(lock) == _of_content(installed) and not lacks_more
    if not (is_same and _has_same_packages(installed, lock, project.folder)):
        raise FaultError(
            f"{lock.target} has changed since it was installed in {prefix}.",
            f"Run `tpuenv install {lock.target} --prefix {shlex.quote(str(prefix))}`.",
        )


def _of_content(lock: Manifest) -> tuple[object, ...]:
    asked = {name: checksum for name, checksum in lock.inputs.items() if name not in _INHERITED}
    return asked, [pin.sha256 for pin in _own_wheels(lock)], [package.name for package in lock.packages]


def _has_same_packages(installed: Manifest, lock: Manifest, root: Path) -> bool:
    # A bundle whose packages have no wheels lists their files instead.
    copied = {pin.url.removeprefix("./"): pin.sha256 for pin in installed.files if pin.layer == CODE_LAYER}
    if not all(_is_as_pinned(root / path, sha256) for path, sha256 in copied.items()):
        return False
    for old, new in zip(installed.packages, lock.packages, strict=True):
        if old.is_editable:
            is_same = _of_editable(old) == _of_editable(new)
        elif old.wheel:
            is_same = old.wheel == new.wheel
        else:
            modules = [path for path in new.sources.values() if path.endswith(".py")]
            is_same = not copied or copied.keys() >= set(modules)
        if not is_same:
            return False
    return True


def _of_editable(package: OwnPackage) -> tuple[object, ...]:
    """Gives what no edit changes in an editable install: the scripts, and where the top modules are."""
    from tpuenv._internal.wheel import editable

    places = editable.places(package)
    tops = {name: path for name, path in places.items() if not places.get(name.rpartition(".")[0])}
    return package.scripts, tops


def to_relock(project: Project, target: Target) -> list[Target]:
    """Lists the targets to lock again, with stale ancestors first, since a child starts from their locks."""
    if target.parent and problems(project, target.parent):
        return [*to_relock(project, target.parent), target]
    return [target]
