"""Turns a script's steps into dependencies. A later command changes earlier ones' packages as pip does."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tpuenv._internal.requirements import conda_environment, requirements_file
from tpuenv._internal.requirements.commands.flow import MAX_COMMANDS
from tpuenv._internal.requirements.commands.state import TooLong
from tpuenv._internal.requirements.commands.steps import Change, Remark, Step
from tpuenv._internal.requirements.declared import UNNAMED, Dependencies, Line, Refusal, may_apply, public
from tpuenv._internal.requirements.projects import uv
from tpuenv._internal.requirements.requirements_file import MAX_LINES, Reader
from tpuenv.errors import InputError

# A target has an interpreter and Python packages of its own, and no use for a GPU's libraries.
_NOT_FROM_DEBIAN = re.compile(r"(lib)?python[\d.]*(-.*)?|(nvidia|cuda|libcudnn|libnccl).*")


@contextmanager
def limited(path: Path) -> Iterator[None]:
    try:
        yield
    except (TooLong, RecursionError):
        raise InputError(
            f"{path} can't be followed: it nests too deeply, runs over {MAX_COMMANDS:,} commands, or makes a "
            "text of over 1 MB.",
            "Copy its installs into a requirements file.",
        ) from None


def best(readings: Sequence[Sequence[Step]], declared: Dependencies) -> list[int]:
    """Gives the readings that find the most of the files which they name. Several remain if those differ."""
    scores, results = [], []
    for steps in readings:
        trial = Dependencies(project_folder=declared.project_folder)
        try:
            apply(steps, trial, lambda: None)
            scores.append((True, -len(trial.refusals), bool(trial.lines or trial.folders)))
        except InputError:
            scores.append((False, 0, False))
            trial = Dependencies()
        folders = [replace(one, folder=Path(os.path.realpath(one.folder))) for one in trial.folders]
        results.append(([line.text for line in trial.lines + trial.constraints], folders))
    leading = [index for index, score in enumerate(scores) if score == max(scores)]
    return [index for index in leading if index == leading[0] or results[index] != results[leading[0]]]


def apply(steps: Sequence[Step], declared: Dependencies, read_folders: Callable[[], None]) -> None:
    """`read_folders` reads the packages that `declared.folders` names."""
    environment = _Environment(declared, read_folders)
    refusals: dict[tuple[str, str], Refusal] = {}
    # An index that is only set up comes after those that a command really asks.
    for step in sorted(steps, key=lambda one: isinstance(one, Change) and one.action == "index"):
        if isinstance(step, Refusal):
            refusals.setdefault((step.origin, step.text), step)
        elif isinstance(step, Remark):
            _remark(step, declared)
        elif step.action == "apt":
            _apt(step, declared)
        else:
            environment.change(step)
    declared.refusals += refusals.values()
    for name, origin in environment.removed.items():
        declared.not_carried.append(f"{origin}: the removal of {name}; --without keeps a dependency out")
    declared.not_carried[:] = dict.fromkeys(declared.not_carried)


def _remark(remark: Remark, declared: Dependencies) -> None:
    if remark.kind == "stop":
        raise InputError(f"{remark.origin}: {remark.text}")
    if remark.kind == "python":
        declared.state_python(remark.origin, remark.text)
    else:
        said = declared.notes if remark.kind == "note" else declared.not_carried
        said.append(f"{remark.origin}: {remark.text}")


def _apt(change: Change, declared: Dependencies) -> None:
    for word in change.lines:
        name = re.sub(r"(?<=\w)(:amd64)?([=/].*)?$", "", word)
        if _NOT_FROM_DEBIAN.fullmatch(name) or not re.fullmatch(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]", name):
            declared.not_carried.append(f"{change.origin}: the system package {public(word)[:60]}")
        else:
            declared.system_packages[name] = change.origin


class _Environment:
    def __init__(self, declared: Dependencies, read_folders: Callable[[], None]) -> None:
        self._declared, self._read_folders = declared, read_folders
        self._first_line, self._first_constraint = len(declared.lines), len(declared.constraints)
        self.removed: dict[str, str] = {}

    def change(self, change: Change) -> None:
        declared = self._declared
        earlier, bounds = declared.lines[self._first_line :], declared.constraints[self._first_constraint :]
        del declared.lines[self._first_line :], declared.constraints[self._first_constraint :]
        if change.action == "conda":
            self._read_conda(change)
        else:
            self._read(change)
        later = declared.lines[self._first_line :]
        names = {line.requirement.name for line in later}
        if change.action == "uninstall":
            self.removed |= dict.fromkeys(sorted(names), change.origin)
            later, earlier = [], [line for line in earlier if line.requirement.name not in names]
        else:
            self.removed = {name: origin for name, origin in self.removed.items() if name not in names}
        if change.action == "sync":
            earlier = [line for line in earlier if line.requirement.name in names]
        for line in declared.constraints[self._first_constraint :]:
            # A constraint moves an installed package only if that is a dependency, which is then unknown.
            bounds = [x for x in bounds if x.requirement.name != line.requirement.name or _agree(x, line)]
        for line in later:
            is_upgraded = {"*", line.requirement.name} & set(map(canonicalize_name, change.upgrades))
            earlier = _after(earlier, line, bool(is_upgraded))
            bounds = [x for x in _after(bounds, line, bool(is_upgraded)) if x.requirement.specifier]
        declared.lines[self._first_line :] = _without_repeats(earlier, later)
        declared.constraints[self._first_constraint : self._first_constraint] = bounds
        if len(declared.lines) - self._first_line > MAX_LINES:
            raise InputError(
                f"{change.origin}: that makes over {MAX_LINES} packages.", "Is it the right file?"
            )

    def _read(self, change: Change) -> None:
        declared, folder = self._declared, Path(change.folder)
        reader, waiting = Reader(declared, change.disk.locate, folder), len(declared.folders)
        start = len(declared.lines)
        for line in change.lines:
            reader.line(change.origin, line, folder)
        if not change.has_dependencies:
            declared.folders[waiting:] = [replace(x, dependencies=False) for x in declared.folders[waiting:]]
        try:
            for one in change.projects:
                declared.folders.append(replace(one, folder=_project_at(change, one.folder)))
            self._read_folders()
        except InputError as error:
            raise InputError(f"{change.origin}: {error.message}", error.hint) from None
        reader.finish()
        if change.has_uvs_settings and (configured := _uvs_folder(change, declared)):
            uv.read_for_pip(configured, declared, start)

    def _read_conda(self, change: Change) -> None:
        declared = self._declared
        for line in change.lines:
            option, _, value = line.partition(" ")
            if option == "--channel":
                conda_environment.check_channel(declared, change.origin, value)
            elif option == "--file":
                try:
                    self._read_conda_file(change, Path(value))
                except InputError as error:
                    declared.refuse(change.origin, line, error.message)
            else:
                conda_environment.add(declared, change.origin, line)

    def _read_conda_file(self, change: Change, named: Path) -> None:
        found = change.disk.locate(named)
        if isinstance(found, str):
            raise InputError("The script writes this file itself: save it, and give it with -r.")
        if found.suffix in (".yml", ".yaml"):
            conda_environment.read(found, self._declared)
            self._read_folders()
            return
        for number, line in requirements_file.logical_lines(requirements_file.text_of(found)):
            conda_environment.add(self._declared, f"{found}:{number}", line)


def _project_at(change: Change, named: Path) -> Path:
    """uv and Poetry look for the project in the folders above too."""
    for folder in (named, *named.parents):
        if change.disk.find(os.path.normpath(folder / "pyproject.toml")) is not None:
            named = folder
            break
    found = change.disk.locate(named)
    if isinstance(found, str) or not requirements_file.is_package(found):
        raise InputError("There is no pyproject.toml where this command runs.")
    return found


def _uvs_folder(change: Change, declared: Dependencies) -> Path | None:
    """Finds the project's folder whose settings uv sees where the command runs."""
    named = Path(change.folder)
    for path in (x / name for x in (named, *named.parents) for name in ("uv.toml", "pyproject.toml")):
        found = change.disk.find(os.path.normpath(path))
        if isinstance(found, Path) and found.name == path.name:
            return found.parent if path.parent == named or declared.inside(found) else None
        if found is not None and path.name == "uv.toml":
            raise InputError(
                f"{change.origin}: uv obeys a uv.toml that the script makes.",
                "Keep that file in the project under that name, or give its indexes as options.",
            )
    return None


def _agree(earlier: Line, later: Line) -> bool:
    """Says whether some version meets both lines."""
    return not (earlier.requirement.specifier & later.requirement.specifier).is_unsatisfiable()


def _after(earlier: Sequence[Line], later: Line, is_upgraded: bool) -> list[Line]:
    """Gives what is left of the earlier lines. pip keeps an installed version that meets the later line."""
    wanted, left = later.requirement, []
    is_for_here = wanted.name != UNNAMED and may_apply(str(wanted.marker or ""))
    for line in earlier:
        if (
            line.requirement.name != wanted.name
            or not is_for_here
            or (line.requirement.url and not (wanted.url or wanted.specifier))
        ):
            left.append(line)
        elif wanted.url or is_upgraded or line.requirement.url or not _agree(line, later):
            # The packages that an extra brought in stay installed.
            bare = copy(line.requirement)
            bare.specifier, bare.url = SpecifierSet(), None
            left.append(replace(line, requirement=bare, sole_index=""))
        else:
            left.append(line)
    return left


def _without_repeats(earlier: Sequence[Line], later: Sequence[Line]) -> list[Line]:
    """Leaves out each line that adds nothing to one of another command."""

    def covers(line: Line, other: Line) -> bool:
        ours, theirs = line.requirement, other.requirement
        if theirs.name == UNNAMED or theirs.url or ours.marker not in (None, theirs.marker):
            return False
        pins = [one.version for one in ours.specifier if one.operator == "==" and "*" not in one.version]
        is_met = (
            theirs.specifier.contains(pins[0], True) if pins else {*theirs.specifier} <= {*ours.specifier}
        )
        return is_met and theirs.extras <= ours.extras

    def left(lines: Sequence[Line], others: Sequence[Line]) -> list[Line]:
        by_name: dict[str, list[Line]] = {}
        for other in others:
            by_name.setdefault(other.requirement.name, []).append(other)
        return [x for x in lines if not any(covers(y, x) for y in by_name.get(x.requirement.name, ()))]

    later = left(later, earlier)
    return [*left(earlier, later), *later]
