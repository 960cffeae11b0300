"""Locks a target with a draft of its files, and writes the draft and the lock together or not at all."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tpuenv._internal.edit.changes import Edit, Editor
from tpuenv._internal.edit.draft import Draft
from tpuenv._internal.lock import freshness, lockfile, requirements_from, stage
from tpuenv._internal.lock.lockfile import Lock
from tpuenv._internal.lock.start import Options
from tpuenv._internal.model.project import Project
from tpuenv._internal.model.target import Target, parse_requirement
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import files, ui, user_files
from tpuenv._internal.utils.user_files import Output
from tpuenv.errors import InputError, ResolutionError, TpuenvError

_RELOCK = {"uv.lock": "uv lock", "poetry.lock": "poetry lock"}


@dataclass(frozen=True)
class Request:
    target: str
    lines: Sequence[str]
    is_removal: bool
    file: Path | None
    extra: str


@dataclass(frozen=True)
class Outcome:
    target: Target
    edits: list[Edit]
    update: stage.Update
    notes: list[str]


def apply(project: Project, request: Request, store: Store) -> Outcome:
    target = _own_target(project, request.target)
    lines = _checked(request.lines)
    draft = Draft(project, target)
    editor = Editor(draft, _as_read(project, target), project.folder, request.file, request.extra)
    if request.is_removal:
        edits = [edit for line in lines for edit in editor.remove(line)]
    else:
        edits = [editor.add(line) for line in lines]
    outputs = {_claim(path, draft.originals[path].data): data for path, data in draft.contents.items()}
    lock_files = lockfile.claim(project.own_lock_folder(target), overwrite=False)
    before, current = project.find_lock(target), _current_targets(project)
    try:
        with files.drafted(draft.contents):
            target = project.target(target.name)
            lock = _lock(project, target, store, current, outputs)
    except TpuenvError as error:
        _explain(error, draft, request.is_removal)
        raise
    if outputs or lock != lockfile.read(project, target) or target.name not in current:
        lock_files.write(lock, outputs)
    notes = [*map(str, lock.behind), *_about_packages(target, edits, lock)]
    if outputs:
        notes += _about_other_files(project, draft, current)
    return Outcome(target, edits, stage.Update(before, lock.manifest, []), notes)


def _own_target(project: Project, name: str) -> Target:
    target = project.target(name)
    if target.name not in project.own_names():
        raise InputError(
            f"{target.name} is shipped with tpuenv, and can't be edited.",
            f"Make a target of your own from it: `tpuenv new NAME --from {target.name}`.",
        )
    return target


def _checked(lines: Sequence[str]) -> list[str]:
    if not lines:
        raise InputError("No package is named.", 'Name one, like "flax>=0.8".')
    names = []
    for line in lines:
        names.append(parse_requirement(line).name)
        if not line.strip().isprintable() or re.search(r"\s#|\\$", line.strip()):
            raise InputError(f"{ui.brief(line)!r} is not one plain line.", "Give each requirement by itself.")
        if names.count(names[-1]) > 1:
            raise InputError(f"{names[-1]} is named twice.", 'Join its bounds, like "flax>=0.8,<0.9".')
    return [line.strip() for line in lines]


def _as_read(project: Project, target: Target) -> Target:
    """The project's files may have a fault that this very edit fixes, and the lock reports any that stays."""
    try:
        return requirements_from.followed(project, target)
    except InputError:
        return target


def _claim(path: Path, original: bytes) -> Output:
    hint = "Let tpuenv write to it, leave it alone while the command runs, and run that again."
    return user_files.claim(path, lambda data: data == original, False, hint)


def _current_targets(project: Project) -> set[str]:
    """Names the project's targets whose locks are current."""
    found = set()
    for name in project.own_names():
        with suppress(InputError):
            if not freshness.problems(project, project.target(name)):
                found.add(name)
    return found


def _lock(
    project: Project, target: Target, store: Store, current: set[str], outputs: dict[Output, bytes]
) -> Lock:
    """Makes the lock. An ancestor that reads the edited file is locked first, and is added to `outputs`."""
    locks: dict[Path, bytes] = {}
    options = Options(keeps_build_tools=True)
    for ancestor in freshness.to_relock(project, target)[:-1]:
        if ancestor.name in current:
            with files.drafted(locks):
                lock = stage.make(project, ancestor, store, options)
            contents = lockfile.claim(project.own_lock_folder(ancestor), overwrite=False).contents(lock)
            outputs |= contents
            locks |= {output.path: data for output, data in contents.items()}
    with files.drafted(locks):
        return stage.make(project, target, store, options)


def _explain(error: TpuenvError, draft: Draft, is_removal: bool) -> None:
    if isinstance(error, ResolutionError) and (held := sorted(error.packages & draft.held)):
        error.hint += f" {draft.other_locks[0].name} holds {', '.join(held)}: update that file first."
    if is_removal and isinstance(error, InputError) and not draft.counts():
        error.hint = "If no requirement is to be left, drop `requirements-from` from the target."
    error.hint = f"{error.hint} No file was changed.".strip()


def _about_packages(target: Target, edits: Sequence[Edit], lock: Lock) -> list[str]:
    """Says where a package's presence in the lock isn't what the edit suggests."""
    notes, versions = [], lock.manifest.wanted_versions
    for name, edit in {edit.name: edit for edit in edits}.items():
        if edit.after is None and name in versions:
            notes.append(
                f"{name} stays in the lock, as something else needs it. To keep it out, use `without`."
            )
        elif edit.after and name not in versions and parse_requirement(edit.after).marker:
            notes.append(f"{name} is not in the lock, since its marker doesn't hold in {target.name}.")
    return notes


def _about_other_files(project: Project, draft: Draft, current: set[str]) -> list[str]:
    """Names the locks that the edit has left behind: other tools', and other targets'."""
    notes = []
    if any(path.name == "pyproject.toml" for path in draft.contents):
        for path in draft.other_locks:
            step = f"run `{_RELOCK[path.name]}`" if path.name in _RELOCK else "make it again"
            notes.append(f"{path.name} was not changed: {step}, and then `tpuenv lock` to take its versions.")
    if stale := sorted(current - _current_targets(project)):
        notes.append(f"That makes other locks stale: run `tpuenv lock {' '.join(stale)}`.")
    return notes
