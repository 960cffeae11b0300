"""Turns a script's steps into dependencies. A later command changes earlier ones' packages as pip does."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tpuenv._internal.requirements import conda_environment, conditions, requirements_file
from tpuenv._internal.requirements.commands import unknown
from tpuenv._internal.requirements.commands.flow import MAX_COMMANDS
from tpuenv._internal.requirements.commands.state import TooLong
from tpuenv._internal.requirements.commands.steps import Change, Remark, Step
from tpuenv._internal.requirements.declared import UNNAMED, Dependencies, Line, Refusal, public
from tpuenv._internal.requirements.projects import uv
from tpuenv._internal.requirements.requirements_file import MAX_LINES, Reader
from tpuenv.errors import InputError

# A target has an interpreter and Python packages of its own, and no use for a GPU's libraries.
_NOT_FROM_DEBIAN = re.compile(r"(lib)?python[\d.]*(-.*)?|(nvidia|cuda|libcudnn|libnccl).*")
_UVS_OWN_SETTINGS = (
    *("/etc/uv/uv.toml", "/root/.config/uv/uv.toml"),
    f"/{unknown.variable('HOME')}/.config/uv/uv.toml",
)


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
    if len(readings) == 1:
        return [0]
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
        elif step.action == "apt-remove":
            for name in step.lines:
                declared.system_packages.pop(name, None)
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
        # A constraint holds only for its own command, so a later one that contradicts it takes its place.
        bounds = _after(bounds, declared.constraints[self._first_constraint :], ())
        bounds = [line for line in _after(bounds, later, change.upgrades) if line.requirement.specifier]
        earlier = _after(earlier, later, change.upgrades)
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
    paths = [x / name for x in (named, *named.parents) for name in ("uv.toml", "pyproject.toml")]
    for path in [*map(Path, _UVS_OWN_SETTINGS), *paths]:
        found = change.disk.find(os.path.normpath(path))
        if isinstance(found, Path) and found.name == path.name and path in paths:
            return found.parent if path.parent == named or declared.inside(found) else None
        if found is not None and path.name == "uv.toml":
            raise InputError(
                f"{change.origin}: uv obeys a uv.toml that the file puts in place.",
                "Keep that in the project's folder, or give its indexes as options.",
            )
    return None


def _by_name(lines: Sequence[Line]) -> dict[str, list[Line]]:
    found: dict[str, list[Line]] = {}
    for line in lines:
        found.setdefault(line.requirement.name, []).append(line)
    return found


def _after(earlier: Sequence[Line], later: Sequence[Line], upgrades: Sequence[str]) -> list[Line]:
    """Gives the earlier lines, each without its version or address if a later line replaces that."""
    upgraded, by_name, left = set(map(canonicalize_name, upgrades)), _by_name(later), []
    for line in earlier:
        name = line.requirement.name
        is_upgraded = "*" in upgraded or name in upgraded
        if any(_replaces(one.requirement, line.requirement, is_upgraded) for one in by_name.get(name, ())):
            # The line stays, since the packages that its extras brought in stay installed.
            bare = copy(line.requirement)
            bare.specifier, bare.url = SpecifierSet(), None
            line = replace(line, requirement=bare)
        left.append(line)
    return left


def _replaces(later: Requirement, earlier: Requirement, is_upgraded: bool) -> bool:
    """pip keeps an installed version that meets the later line."""
    if later.name == UNNAMED or not conditions.pythons(later.marker):
        return False
    if later.url or earlier.url:
        # The version at an address is unknown here, so that stays unless the command asks for another.
        return bool(later.url or (later.specifier and is_upgraded))
    return is_upgraded or (earlier.specifier & later.specifier).is_unsatisfiable()


def _without_repeats(earlier: Sequence[Line], later: Sequence[Line]) -> list[Line]:
    """Leaves out each line that adds nothing to one of another command."""

    def left(lines: Sequence[Line], others: Sequence[Line]) -> list[Line]:
        by_name = _by_name(others)
        return [x for x in lines if not any(_covers(y, x) for y in by_name.get(x.requirement.name, ()))]

    later = left(later, earlier)
    return [*left(earlier, later), *later]


def _covers(line: Line, other: Line) -> bool:
    ours, theirs = line.requirement, other.requirement
    if theirs.name == UNNAMED or theirs.url or not theirs.extras <= ours.extras:
        return False
    if ours.marker not in (None, theirs.marker) or other.sole_index not in ("", line.sole_index):
        return False
    pins = [one.version for one in ours.specifier if one.operator == "==" and "*" not in one.version]
    return theirs.specifier.contains(pins[0], True) if pins else {*theirs.specifier} <= {*ours.specifier}
