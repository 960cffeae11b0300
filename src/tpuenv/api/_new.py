"""`new`."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

from tpuenv._internal.compare import sides
from tpuenv._internal.compare.sides import Change
from tpuenv._internal.layers import variants
from tpuenv._internal.lock import requirements_from
from tpuenv._internal.logs import pasted
from tpuenv._internal.model.project import OS_PINS, Project
from tpuenv._internal.model.target import NAME, Target, TargetFile
from tpuenv._internal.new import refusals, stage, target_file
from tpuenv._internal.new.adoption import Adoption
from tpuenv._internal.new.refusals import Refused
from tpuenv._internal.new.target_file import TargetDocument
from tpuenv._internal.options.targets import NewOptions
from tpuenv._internal.requirements import listing, reading
from tpuenv._internal.requirements.declared import Dependencies, Refusal
from tpuenv._internal.utils import files
from tpuenv._internal.utils.logins import redact
from tpuenv.api._call import Call, Result, day, takes
from tpuenv.errors import FaultError, InputError

__all__ = ["NewResult", "Refusal", "Refused", "new"]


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


@takes(NewOptions)
def new(options: NewOptions, call: Call) -> NewResult:
    """Writes and locks a target of the project's own. If that fails, nothing is written.

    Raises:
        Refused: Some lines can't work as they are. Its `refusals` say why.
    """
    own_name = options.name.lower()
    extended = requirements_from.followed(call.project, call.project.target(options.parent))
    path = _target_path(call.project, own_name, extended, options.overwrite)
    document = TargetDocument(path)
    kept = document.settings
    with _naming_kept_settings(kept, path):
        paths = call.paths(options.requirements)
        extras = list(options.extras or kept.extras)
        frozen = None if options.freeze is None else call.path(options.freeze)
        declared, sourceless = _read(paths, extras, frozen, call.folder)
        follows = [] if options.copy or frozen else _to_follow(paths, declared)
        if not follows:
            if kept.instead or (kept.extras and not options.extras):
                raise InputError(
                    "A copy of the dependencies has no place for `extras` or [instead].",
                    "Remove them from the target first.",
                )
            own = [package.name for package in declared.packages if package.code]
            declared.not_carried += [
                f"the package {name} itself, which a copy of its needs lacks" for name in own
            ]
        settings = msgspec.structs.replace(
            kept,
            extends=extended.name,
            requirements_from=tuple(follows),
            extras=tuple(extras) if follows else (),
            python=options.python or kept.python,
            accelerator=options.accelerator or kept.accelerator,
            as_of=day(options.as_of) or kept.as_of,
            without=(*kept.without, *options.without),
            system_packages=(*kept.system_packages, *options.system_packages),
        )
        adoption = Adoption(
            *(call.project, path, extended, settings, declared, options.nearest or declared.is_listing),
            from_index=[canonicalize_name(package) for package in options.from_index],
            sourceless=sourceless,
        )
        store = None if options.no_lock else call.store()
        with store.cache.in_use() if store else nullcontext():
            adoption = stage.create(adoption, document, store, options.overwrite)
    versions, moved = None, []
    if not options.no_lock:
        lock = call.project.lock(call.project.target(own_name))
        variants.warn_if_unpinned(lock)
        changes = sides.changes(sides.of_lock(call.project.lock(extended)), sides.of_lock(lock))
        versions, moved = lock.versions, [change for change in changes if change.stack]
    declared = adoption.declared
    declared.notes += document.differences(adoption.content())
    wanted = [] if declared.is_complete else [line.requirement.name for line in declared.lines]
    return NewResult(
        name=own_name,
        path=adoption.path,
        parent=extended.name,
        notes=list(dict.fromkeys(map(redact, declared.notes))),
        changed=adoption.changed,
        versions=versions,
        stack_changes=moved,
        python=adoption.settings.python or declared.python or extended.python,
        asked={name: versions[name] for name in wanted if versions and name in versions},
        follows=follows,
        packages=[package.name for package in declared.packages if follows and package.code],
        not_carried=list(dict.fromkeys(map(redact, declared.not_carried))),
    )


def _to_follow(paths: list[Path], declared: Dependencies) -> list[str]:
    """Gives the files that the target will point at, or none if it must have a copy of what they say."""
    if declared.only_here:
        if not declared.is_listing:
            declared.notes.append(f"The target has a copy of the dependencies, since {declared.only_here}.")
        return []
    return [str(declared.inside(path)) for path in paths]


def _target_path(project: Project, name: str, parent: Target, overwrite: bool) -> Path:
    """Gives the file to write. An earlier one may spell its name with capitals."""
    if not NAME.fullmatch(name) or name.endswith("-no-tpu") or name == OS_PINS:
        raise InputError(f"{name!r} can't name a target.", "Use letters and digits, with - between.")
    if name in project.files() and (not overwrite or name == parent.name):
        raise InputError(f"There is a target {name} already.", "Choose another name, or add --overwrite.")
    path = project.files()[name] if name in project.own_names() else project.folder / f"images/{name}.toml"
    ancestor = parent.parent
    while ancestor:
        if ancestor.name == name:
            raise InputError(f"{parent.name} extends {name}, so it can't be its parent.", "Choose another.")
        ancestor = ancestor.parent
    return path


def _read(
    paths: list[Path], extras: list[str], freeze: Path | None, folder: Path
) -> tuple[Dependencies, dict[str, Refusal]]:
    """Reads the dependencies. It also gives the packages that the `freeze` list has from an address."""
    if freeze is None:
        return reading.read(paths, extras, None, folder), {}
    text = files.read_text(freeze, pasted.MAX_DOCUMENT, errors="replace")
    if freeze.is_file():
        declared = reading.read(paths, extras, freeze, folder)
    else:
        # A pipe can't be read again.
        declared = reading.read(paths, extras, None, folder)
        parts = pasted.of_stream(io.StringIO(text), str(freeze))
        listing.add(listing.of_parts(parts, str(freeze)), freeze, declared)
    return declared, dict(refusals.of_machine(str(freeze), text)) if declared.is_listing else {}


@contextmanager
def _naming_kept_settings(kept: TargetFile, path: Path) -> Iterator[None]:
    """Adds the overwritten target's kept settings to a failure's hint, since one of them may be the cause."""
    try:
        yield
    except (FaultError, InputError) as error:
        if names := target_file.keys(kept):
            error.hint = f"{error.hint} These settings of {path} are kept: {', '.join(names)}.".strip()
        raise
