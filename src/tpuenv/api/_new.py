"""`new`."""

import datetime
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import msgspec
from packaging.utils import canonicalize_name

from tpuenv._formats.dependencies import reading
from tpuenv._formats.dependencies.declared import Dependencies, Refusal
from tpuenv._ground.model import target
from tpuenv._ground.model.project import OS_PINS
from tpuenv._ground.model.target import NAME, TargetFile
from tpuenv._ground.util.logins import redact
from tpuenv._means.layers import variants
from tpuenv._stages.lock import following
from tpuenv._tools.compare import sides
from tpuenv._tools.compare.sides import Change
from tpuenv._tools.new import stage
from tpuenv._tools.new.adoption import Adoption
from tpuenv._tools.new.refusing import Refused
from tpuenv.api._call import AnyPath, Paths, Result, Texts, calling, day, texts
from tpuenv.errors import InputError

__all__ = ["NewResult", "Refusal", "Refused", "new"]

_LASTING = (
    *("description", "alias", "torch_source", "checks", "deadlines", "env"),
    *("tests", "files", "package_indexes", "allow_secrets", "compression"),
)


@dataclass(frozen=True, kw_only=True)
class NewResult(Result):
    """The result of `new`."""

    name: str
    path: Path
    """The target's file."""
    parent: str
    notes: list[str]
    """What was decided for the user."""
    changed: list[Refusal]
    """The lines that `nearest` changed or left out."""
    versions: dict[str, str] | None = None
    """Every Python package in its lock. It is None with `no_lock`."""
    stack_changes: list[Change] = field(default_factory=list)
    """How its TPU stack differs from the parent's."""
    python: str = ""
    asked: dict[str, str] = field(default_factory=dict)
    """The version that was chosen for each package that the project asks for."""
    follows: list[str] = field(default_factory=list)
    """The project's files that the target points at. It has a copy of what any others said."""
    packages: list[str] = field(default_factory=list)
    """The project's own packages, which are installed with the rest."""
    not_carried: list[str] = field(default_factory=list)
    """What the project's files ask for, and the target doesn't have."""


def new(
    name: str,
    parent: str,
    *,
    requirements: Paths = (),
    extras: Texts = (),
    freeze: AnyPath | None = None,
    nearest: bool = False,
    without: Texts = (),
    python: str = "",
    accelerator: str = "",
    as_of: datetime.date | str | None = None,
    system_packages: Texts = (),
    no_lock: bool = False,
    overwrite: bool = False,
    copy: bool = False,
    from_index: Texts = (),
    project: AnyPath | None = None,
    cache: AnyPath | None = None,
    log: TextIO | None = None,
) -> NewResult:
    """Writes and locks a target of the project's own. If that fails, nothing is written.

    Args:
        name: The new target's name.
        parent: The target that it extends.
        requirements: The project's folder, or its files of dependencies, of any kind in docs/projects.md.
        extras: The extras and dependency groups to take.
        freeze: The package list of a machine that works.
        nearest: Take the nearest thing in place of a line that can't work.
        without: Packages to keep out, whoever asks for them.
        python: A minor release, like "3.12". The default is the project's, or the one that suits it best.
        accelerator: The default is the parent's.
        as_of: The default is the parent's date, or a later one if a line needs it.
        system_packages: Debian packages to add.
        no_lock: Only write the target, with no network and no checks.
        overwrite: Replace the dependencies of a target of this name. Its other settings stay.
        copy: Write the dependencies into the target, which otherwise points at the project's files.
        from_index: Packages to take from the index, in place of the addresses that the project names.

    Raises:
        Refused: Some lines can't work as they are. Its `refusals` say why.
    """
    with calling(project, cache, log) as call:
        own_name = name.lower()
        if not NAME.fullmatch(own_name) or own_name.endswith("-no-tpu") or own_name == OS_PINS:
            raise InputError(f"{name!r} can't name a target.", "Use letters and digits, with - between.")
        extended = following.followed(call.project, call.project.target(parent))
        if own_name in call.project.files() and (not overwrite or own_name == extended.name):
            raise InputError(
                f"There is a target {own_name} already.", "Choose another name, or add --overwrite."
            )
        listing = None if freeze is None else call.path(freeze)
        paths = call.paths(requirements)
        declared = reading.read(paths, texts(extras), listing, call.folder)
        follows = [] if copy or listing else _to_follow(paths, declared)
        if not follows:
            own = [package.name for package in declared.packages if package.code]
            declared.not_carried += [
                f"the package {name} itself, which a copy of its needs lacks" for name in own
            ]
        settings = msgspec.structs.replace(
            _lasting_settings(call.folder / "images" / f"{own_name}.toml"),
            requirements_from=tuple(follows),
            extras=tuple(texts(extras)) if follows else (),
            python=python,
            accelerator=accelerator,
            as_of=day(as_of),
            without=tuple(texts(without)),
            system_packages=tuple(texts(system_packages)),
        )
        adoption = Adoption(
            *(call.project, own_name, extended, settings, declared, nearest or declared.is_listing),
            from_index=[canonicalize_name(package) for package in texts(from_index)],
        )
        versions, moved = None, []
        if no_lock:
            adoption = stage.create(adoption, None)
        else:
            store = call.store()
            with store.cache.in_use():
                adoption = stage.create(adoption, store)
            lock = call.project.lock(call.project.target(own_name))
            changes = sides.changes(sides.of_lock(call.project.lock(extended)), sides.of_lock(lock))
            variants.warn_if_unpinned(lock)
            versions, moved = lock.versions, [change for change in changes if change.stack]
        declared = adoption.declared
        wanted = [] if declared.is_complete else [line.requirement.name for line in declared.lines]
        return NewResult(
            name=own_name,
            path=adoption.path,
            parent=extended.name,
            notes=list(dict.fromkeys(map(redact, declared.notes))),
            changed=adoption.mended,
            versions=versions,
            stack_changes=moved,
            python=adoption.settings.python or declared.python or extended.python,
            asked={name: versions[name] for name in wanted if versions and name in versions},
            follows=follows,
            packages=[package.name for package in declared.packages if follows and package.code],
            not_carried=list(dict.fromkeys(map(redact, declared.not_carried))),
            warnings=call.warnings,
        )


def _to_follow(paths: list[Path], declared: Dependencies) -> list[str]:
    """Names the files from the project's folder, unless the target must have a copy of what they say."""
    if declared.only_here:
        if not declared.is_listing:
            declared.notes.append(f"The target has a copy of the dependencies, since {declared.only_here}.")
        return []
    return [str(declared.inside(path)) for path in paths]


def _lasting_settings(path: Path) -> TargetFile:
    """Gives what an earlier target of this name says, apart from all that `new` writes."""
    try:
        old = target.read(path) if path.exists() else TargetFile()
    except InputError:
        return TargetFile()
    return TargetFile(**{key: getattr(old, key) for key in _LASTING})
