"""From a project's dependencies to a locked target. Either both files are written, or nothing is."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import replace

import msgspec
from packaging.version import Version

from tpuenv._internal.compat.releases import LIBTPUS, STACK
from tpuenv._internal.index.wheels import Catalogue
from tpuenv._internal.lock import lockfile
from tpuenv._internal.lock.lockfile import Lock
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.new.adoption import Adoption
from tpuenv._internal.new.refusals import Unresolved
from tpuenv._internal.new.target_file import TargetDocument
from tpuenv._internal.requirements.declared import PYTHONS
from tpuenv._internal.resolver import conda, newest
from tpuenv._internal.utils import ui
from tpuenv.errors import FaultError, InputError

MAX_PYTHONS = 3


def create(adoption: Adoption, document: TargetDocument, store: Store | None, overwrite: bool) -> Adoption:
    """Writes the target, and with a store also its lock. It gives the attempt that was taken."""
    if store is None:
        attempt = _on(adoption, _allowed(adoption)[0])
        attempt.settle_unchecked()
        document.output.write(document.rewritten(attempt.content(), adoption.settings))
        return attempt
    lock_files = lockfile.claim(adoption.project.folder / "lockfiles" / adoption.path.stem.lower(), overwrite)
    attempt, lock = _best(adoption, store)
    attempt.explain(lock)
    # The target is written last, so that the same command works again after a kill before that.
    along = {document.output: document.rewritten(attempt.content(), adoption.settings)}
    lock_files.write(lock, along)
    return attempt


def _allowed(adoption: Adoption) -> list[str]:
    """Lists the Pythons that the project allows, nearest to the parent's first, and then older first."""
    declared, usual = adoption.declared, adoption.parent.python
    needs = f"The project needs Python {declared.requires_python}"
    if named := adoption.settings.python or declared.python:
        if not declared.suits(named):
            raise InputError(f"{needs}, and the target has {named}.", "Give another with --python.")
        return [named]
    minors = sorted(Version(python).minor for python in {usual, *PYTHONS} if declared.suits(python))
    if not minors:
        raise InputError(f"{needs}, which no target can have.", "Allow 3.9 or later.")
    return [f"3.{minor}" for minor in sorted(minors, key=lambda minor: abs(minor - Version(usual).minor))]


def _on(adoption: Adoption, python: str, may_loosen: bool = True) -> Adoption:
    """Starts afresh on this Python. The target names it only if it would otherwise have another."""
    declared, settings, usual = deepcopy(adoption.declared), adoption.settings, adoption.parent.python
    if python != (settings.python or declared.python or usual):
        settings = msgspec.structs.replace(settings, python=python)
        declared.notes.append(f"Python is {python}, which suits the project better than {usual}.")
    return replace(adoption, settings=settings, declared=declared, may_loosen=may_loosen)


def _best(adoption: Adoption, store: Store) -> tuple[Adoption, Lock]:
    """Takes the first Python that has the current release of all that was asked for, if there is one."""
    choices = _allowed(adoption)
    candidates = _ranked(_on(adoption, choices[0]), choices, store) if len(choices) > 1 else choices
    results: list[tuple[Adoption, Lock]] = []
    failures: list[tuple[str, Unresolved]] = []
    for python in candidates:
        if results or failures:
            ui.say(f"Trying Python {python}")
        attempt = _on(adoption, python, may_loosen=len(choices) == 1)
        try:
            lock = attempt.resolve(store)
        except Unresolved as error:
            failures.append((python, error))
            if error.is_about_python:
                continue
            break
        except (FaultError, InputError):
            # Only the first Python's failure is reported, since the user didn't ask for the others.
            if results or failures:
                continue
            raise
        results.append((attempt, lock))
        if not any(one.is_about_python for one in lock.behind):
            break
    if results:
        return min(results, key=lambda result: len(result[1].behind))
    python, failure = failures[0]
    if not (adoption.nearest and failure.is_about_python and len(choices) > 1):
        raise failure
    attempt = _on(adoption, python)
    return attempt, attempt.resolve(store)


def _ranked(first: Adoption, choices: list[str], store: Store) -> Iterator[str]:
    """Gives the few `choices` that are worth a try, best first, by what the index has for each."""
    target, latest = first.draft(), first.catalogue(store)

    def lacks(python: str) -> tuple[int, int, int]:
        return _lacks(target, latest.at(f"{python}.99"), first.kept)

    scores = {choices[0]: lacks(choices[0])}
    # As a rule the first one lacks nothing, and the others needn't be looked at.
    is_flawless = not any(scores[choices[0]]) and choices[0] == first.parent.python
    if is_flawless:
        yield choices[0]
    on_conda = conda.Channel(latest.store, latest.platform.as_of).releases("python", "*", choices[0])
    available = {f"{version.major}.{version.minor}" for version in on_conda if not version.is_prerelease}
    scores |= {python: lacks(python) for python in choices[1:] if python in available}
    order = sorted(scores, key=scores.__getitem__)
    best = [python for python in order if scores[python][0] == scores[order[0]][0]][:MAX_PYTHONS]
    yield from best[1:] if is_flawless else best


def _lacks(target: Target, catalogue: Catalogue, kept: Mapping[str, Version]) -> tuple[int, int, int]:
    """Counts what has no release for this Python, what lacks its current one, and the parent's lost pins."""
    lines = catalogue.platform.applying([*target.requirements, *target.constraints])
    listed = [one for one in lines if not one.url and one.name not in LIBTPUS]
    catalogue.prefetch(one.name for one in listed)
    impossible = [one for one in listed if not list(one.specifier.filter(catalogue.usable(one.name)))]
    behind = 0
    for name, bounds in newest.unsettled(target, catalogue, kept).items():
        offered = [version for version, files in catalogue.offered(name).items() if not files[0].is_yanked]
        latest = max(bounds.filter(offered), default=None)
        behind += latest is not None and latest not in catalogue.usable(name)
    pinned = [name for name in STACK if name in kept and name not in LIBTPUS]
    lost = [name for name in pinned if kept[name] not in catalogue.wheels(name)]
    return len(impossible), behind, len(lost)
