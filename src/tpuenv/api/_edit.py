"""`add` and `remove`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tpuenv._internal.edit import stage
from tpuenv._internal.edit.changes import Edit
from tpuenv._internal.options.targets import AddOptions, RemoveOptions
from tpuenv.api._call import Call, Result, takes
from tpuenv.api._lock import Move

__all__ = ["Edit", "EditResult", "add", "remove"]


@dataclass(frozen=True, kw_only=True)
class EditResult(Result):
    """The result of `add` and `remove`."""

    name: str
    edits: list[Edit]
    changes: list[Move]
    """Every pin that moved."""
    lock_folder: Path
    digest: str
    """The lock's."""
    is_new: bool
    """Whether the target had no lock before."""
    versions: dict[str, str]
    """Every Python package in the lock."""
    notes: list[str]
    """What is left to do, or isn't as the edit suggests."""


@takes(AddOptions)
def add(options: AddOptions, call: Call) -> EditResult:
    """Adds requirements to the file that a target takes them from, and locks. A failure changes no file."""
    return _edit(options, call, list(options.requirements), is_removal=False)


@takes(RemoveOptions)
def remove(options: RemoveOptions, call: Call) -> EditResult:
    """Takes packages out of the files that ask for them, and locks. A failure changes no file."""
    return _edit(options, call, list(options.packages), is_removal=True)


def _edit(
    options: AddOptions | RemoveOptions, call: Call, lines: Sequence[str], is_removal: bool
) -> EditResult:
    file = None if options.file is None else call.path(options.file)
    request = stage.Request(options.target, lines, is_removal, file, options.extra)
    store = call.store(find_links=options.find_links)
    with store.cache.in_use():
        done = stage.apply(call.project, request, store)
    return EditResult(
        name=done.target.name,
        edits=done.edits,
        changes=[Move(*move) for move in done.update.moves()],
        lock_folder=call.project.lock_folder(done.target),
        digest=done.update.after.digest,
        is_new=done.update.before is None,
        versions=done.update.after.versions,
        notes=done.notes,
    )
