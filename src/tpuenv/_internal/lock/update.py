"""Bringing one target's lock files up to date, and telling what moved."""

from dataclasses import dataclass, replace

from tpuenv._internal.compat.releases import LIBTPU
from tpuenv._internal.lock import freshness, lockfile, runtimes, stage
from tpuenv._internal.lock.lockfile import Lock
from tpuenv._internal.lock.start import Options
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.model.project import Project
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import ui


@dataclass(frozen=True)
class Update:
    before: Manifest | None
    after: Manifest
    unfetched: list[str]
    """Why each runtime that was to be fetched couldn't be."""

    def moves(self) -> list[tuple[str, str | None, str | None]]:
        """Lists each package whose version changed, with the old version and the new."""
        old, new = _versions(self.before), _versions(self.after)
        names = sorted(old.keys() | new.keys())
        return [(name, old.get(name), new.get(name)) for name in names if old.get(name) != new.get(name)]


def _versions(lock: Manifest | None) -> dict[str, str]:
    if lock is None:
        return {}
    return {pin.name: pin.version for pin in lock.conda} | lock.wanted_versions


def save(
    project: Project, target: Target, lock: Lock, store: Store, options: Options, fetch_runtimes: bool
) -> Update:
    """Makes `lock` the target's. Its files are written only if they change."""
    before = lockfile.read(project, target)
    unfetched: list[str] = []
    if fetch_runtimes:
        pinned, unfetched = runtimes.fetch(lock.manifest, store)
        lock = replace(lock, manifest=pinned)
    if lock != before or freshness.problems(project, target):
        lockfile.write(project, target, lock, options.overwrite)
    for one in lock.behind:
        ui.say(str(one))
    for name in sorted(options.upgrade_packages - _versions(lock.manifest).keys()):
        ui.warn(f"{target.name} has no package {name} to upgrade")
    return Update(before.manifest if before else None, lock.manifest, unfetched)


def current_or_new(project: Project, target: Target, store: Store, options: Options) -> Lock:
    """Gives the lock as it is, unless it is stale or lacks a libtpu that the index might have by now."""
    existing = lockfile.read(project, target)
    lacks_libtpu = existing and any(one.name == LIBTPU for one in existing.manifest.unpinned)
    if existing is None or lacks_libtpu or freshness.problems(project, target):
        return stage.make(project, target, store, options)
    return existing


def renew(project: Project, target: Target, store: Store) -> None:
    """Locks a stale target again, moving as few pins as it can, and says which."""
    for stale in freshness.to_relock(project, target):
        lock = stage.make(project, stale, store)
        for name, before, after in save(project, stale, lock, store, Options(), fetch_runtimes=False).moves():
            ui.say(f"  {name}: {before or 'new'} -> {after or 'removed'}")
