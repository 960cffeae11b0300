"""`lock`."""

import datetime
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from packaging.utils import canonicalize_name

from tpuenv._internal.compare.sides import Held
from tpuenv._internal.context.project_files import LeftOut, report_left_out
from tpuenv._internal.lock import freshness, requirements_from
from tpuenv._internal.model.manifest import Runtime
from tpuenv._internal.model.project import Project
from tpuenv._internal.model.target import Target
from tpuenv._internal.options.targets import LockOptions
from tpuenv._internal.utils import ui
from tpuenv.api._call import Call, Result, day, takes
from tpuenv.errors import FaultError, InputError, UnreachableError

if TYPE_CHECKING:
    from tpuenv._internal.lock.start import Options
    from tpuenv._internal.network.downloads import Store

__all__ = ["Held", "LeftOut", "LockResult", "Move", "Runtime", "TargetLock", "lock"]


class Move(msgspec.Struct, frozen=True):
    """A package whose version changed. None stands for a package that is new, or gone."""

    name: str
    before: str | None = msgspec.field(name="from")
    after: str | None = msgspec.field(name="to")


@dataclass(frozen=True, kw_only=True)
class TargetLock:
    """One target's lock. After a check, only `name`, `path` and `problems` are filled in."""

    name: str
    path: Path
    """The folder with its `manifest.json` and `requirements.txt`."""
    problems: list[str] = field(default_factory=list)
    """Why it is stale."""
    digest: str = ""
    as_of: datetime.date | None = None
    is_new: bool = False
    changed: bool = False
    versions: dict[str, str] = field(default_factory=dict)
    """Every Python package in it."""
    runtimes: tuple[Runtime, ...] = ()
    forced: tuple[str, ...] = ()
    """The compatibility rules that `force` overrode."""
    changes: list[Move] = field(default_factory=list)
    held_back: list[Held] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    """What lies in the folders of `[files]` and `tests`, and stays out of the image."""


@dataclass(frozen=True, kw_only=True)
class LockResult(Result):
    """The result of `lock`. It isn't `ok` if a checked lock is stale, or a runtime couldn't be fetched."""

    targets: list[TargetLock]
    """A parent comes before its children."""


@takes(LockOptions)
def lock(options: LockOptions, call: Call) -> LockResult:
    """Resolves targets, and writes their locks. A pin that need not move stays where it is."""
    names = list(options.targets) or call.project.own_names()
    if not names and not options.upgrade_os:
        raise InputError("There is no target in ./images.", "Name one from `tpuenv list`.")
    chosen = sorted(map(call.project.target, names), key=_ancestors)
    upgrading = frozenset(map(canonicalize_name, options.upgrade_packages))
    as_of = day(options.as_of)
    moves_pins = bool(as_of or options.upgrade or upgrading or options.upgrade_os)
    if options.check:
        if moves_pins or options.fetch_runtimes or options.certify:
            raise InputError(
                "--check changes nothing, so it takes no option that moves pins.", "Drop one of them."
            )
        return _check(call.project, chosen)

    # The resolvers take long to import, and a check doesn't need them.
    from tpuenv._internal.lock import lockfile, start

    for target in chosen:
        lockfile.claim(call.project.own_lock_folder(target), options.overwrite)
    resolving = start.Options(
        as_of, options.upgrade, upgrading, options.resolver, options.force, overwrite=options.overwrite
    )
    store = call.store(find_links=options.find_links)
    locks, unfetched = [], []
    with store.cache.in_use():
        if options.upgrade_os:
            lockfile.upgrade_os(call.project, store, options.overwrite)
        for target in chosen:
            one, failures = _update(call.project, target, store, options, resolving, moves_pins)
            locks.append(one)
            unfetched += failures
    error = None
    if unfetched:
        error = UnreachableError(
            f"These runtimes can't be had:{ui.indented(unfetched)}",
            "Run this where they can be had, or with their wheels in --find-links DIR.",
        )
    return LockResult(targets=locks, error=error)


def _ancestors(target: Target) -> int:
    return 1 + _ancestors(target.parent) if target.parent else 0


def _check(project: Project, targets: list[Target]) -> LockResult:
    locks = [
        TargetLock(
            name=target.name, path=project.lock_folder(target), problems=freshness.problems(project, target)
        )
        for target in targets
    ]
    if stale := [one.name for one in locks if one.problems]:
        error = FaultError(f"Stale: {', '.join(stale)}.", f"Run `tpuenv lock {' '.join(stale)}`.")
        return LockResult(targets=locks, error=error)
    return LockResult(targets=locks)


def _update(
    project: Project,
    target: Target,
    store: "Store",
    options: LockOptions,
    resolving: "Options",
    moves_pins: bool,
) -> tuple[TargetLock, list[str]]:
    """Locks one target. It also says why each runtime that was to be fetched couldn't be."""
    from tpuenv._internal.lock import stage

    held: list[Held] = []
    if options.certify:
        from tpuenv._internal.compare import upgrade

        made, held = upgrade.upgrade(project, target, store, resolving)
    elif options.fetch_runtimes and not moves_pins:
        made = stage.current_or_new(project, target, store, resolving)
    else:
        made = stage.make(project, target, store, resolving)
    done = stage.save(project, target, made, store, resolving, options.fetch_runtimes)
    summary = TargetLock(
        name=target.name,
        path=project.lock_folder(target),
        digest=done.after.digest,
        as_of=done.after.as_of,
        is_new=done.before is None,
        changed=done.after != done.before,
        versions=done.after.versions,
        runtimes=done.after.runtimes,
        forced=done.after.forced,
        changes=[Move(*move) for move in done.moves()],
        held_back=held,
        left_out=report_left_out(requirements_from.followed(project, target), project.folder),
    )
    return summary, done.unfetched
