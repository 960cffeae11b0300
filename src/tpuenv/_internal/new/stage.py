"""From a project's dependencies to a locked target. Either both files are written, or nothing is."""

from collections.abc import Iterable
from copy import deepcopy

import msgspec

from tpuenv._internal.lock import saving
from tpuenv._internal.lock.stage import Lock
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.new import pythons
from tpuenv._internal.new.adoption import Adoption
from tpuenv._internal.new.errors import Unresolved
from tpuenv._internal.new.target_file import TargetDocument
from tpuenv._internal.utils import ui
from tpuenv.errors import FaultError, InputError


def create(adoption: Adoption, document: TargetDocument, store: Store | None, overwrite: bool) -> Adoption:
    """Writes the target, and with a store also its lock. It gives the attempt that was taken."""
    if store is None:
        attempt = _on(adoption, _allowed(adoption)[0])
        attempt.settle_unchecked()
        document.output.write(document.rewritten(attempt.content(), adoption.settings))
        return attempt
    lock_files = saving.claim(adoption.project.folder / "lockfiles" / adoption.path.stem.lower(), overwrite)
    attempt, lock = _best(adoption, store)
    attempt.explain(lock)
    # The target goes last. So after a kill before it, the same command works again.
    along = {document.output: document.rewritten(attempt.content(), adoption.settings)}
    lock_files.write(lock.manifest, lock.body, along)
    return attempt


def _allowed(adoption: Adoption) -> list[str]:
    if named := adoption.settings.python or adoption.declared.python:
        adoption.check_python()
        return [named]
    if found := pythons.allowed(adoption.declared, adoption.parent.python):
        return found
    raise InputError(
        f"The project needs Python {adoption.declared.requires_python}, which no target can have.",
        "Allow 3.9 or later.",
    )


def _on(adoption: Adoption, python: str, may_loosen: bool = True) -> Adoption:
    """Starts afresh on this Python. The target names it only if it would otherwise have another."""
    declared, settings = deepcopy(adoption.declared), adoption.settings
    if python != (settings.python or declared.python or adoption.parent.python):
        settings = msgspec.structs.replace(settings, python=python)
        declared.notes.append(
            f"Python is {python}, which suits the project better than {adoption.parent.python}."
        )
    return Adoption(
        *(adoption.project, adoption.path, adoption.parent, settings, declared, adoption.nearest),
        from_index=adoption.from_index,
        may_loosen=may_loosen,
        sourceless=dict(adoption.sourceless),
    )


def _best(adoption: Adoption, store: Store) -> tuple[Adoption, Lock]:
    """Takes the first Python that has the current release of all that was asked for, if there is one."""
    choices = _allowed(adoption)
    candidates: Iterable[str] = choices
    if len(choices) > 1:
        first = _on(adoption, choices[0])
        candidates = pythons.ranked(first.draft(), choices, first.outlook(store), first.kept)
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
            # Another Python was only a hope, so its failure is not the user's news.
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
